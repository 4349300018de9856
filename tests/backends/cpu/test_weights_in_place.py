"""Matmuls read a model's weights where they lie, in 32 or 16 bits, and nothing else holds a copy."""

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, np, npx
from glueball.gluon import nn
from glueball.pyx import memory


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_products_of_whole_numbers_are_exact_in_every_layout(dtype, instruction_set, set_threads):
    rng = numpy.random.default_rng(0)
    sizes = [rng.integers((1, 64, 64), (40, 150, 200)).tolist() for _ in range(12)]
    for rows, columns, depth in [*sizes, (1, 67, 2100), (4, 600, 70), (9, 65, 1601), (191, 70, 801), (300, 270, 67)]:
        x, weight = (rng.integers(-9, 10, (size, depth)).astype("float32") for size in (rows, columns))
        expected = x @ weight.T
        # NaN on all sides shows any read beyond the matrix.
        framed = np.full((columns + 2, depth + 3), numpy.nan, dtype)
        framed[1:-1, 1:-2] = weight
        set_threads(rng.integers(1, 5))
        for a in (np.array(x), np.array(x.T).T):
            for b in (framed[1:-1, 1:-2].T, framed.T.copy()[1:-2, 1:-1]):
                assert_array_equal((a @ b).asnumpy(), expected, strict=True)
                assert_array_equal((b.T @ a.T).asnumpy(), expected.T, strict=True)


def test_the_bits_depend_neither_on_threads_nor_on_the_epilogue(instruction_set, set_threads):
    class Residual(nn.Dense):
        def forward(self, x):
            return npx.relu(super().forward(x) + x[..., :530])

    layer, x = Residual(530, flatten=False, bias_initializer="uniform"), np.random.normal(size=(3, 23, 900))
    layer.initialize()
    set_threads(1)
    expected = layer(x).asnumpy()
    layer.hybridize()
    for threads in (1, 2, 5):
        set_threads(threads)
        assert_array_equal(layer(x).asnumpy(), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_frozen_layer_holds_its_weight_once(dtype, tmp_path):
    layer = nn.Dense(512, in_units=512, dtype=dtype)
    layer.initialize()
    layer.save_parameters(tmp_path / "layer.npz")
    layer.load_parameters(tmp_path / "layer.npz")
    weight = layer.weight.data()
    assert memory.cached_bytes() < weight.nbytes
    layer.hybridize()
    for rows in (1, 8, 20):
        layer(np.ones((rows, 512), dtype))
    assert not weight._storage.packed
    assert memory.cached_bytes() < weight.nbytes  # so it was never widened
    with pytest.raises(AttributeError):
        object.__getattribute__(weight._leaf, "gradient")
    assert not layer.weight.grad().any()
    with autograd.record():
        y = layer(np.ones((3, 512), dtype))
    y.backward()
    assert (layer.weight.grad() == 3).all()
