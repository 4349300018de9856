"""What the operator table cannot say about einsum, `linalg` and `fft`: complex inputs and awkward matrices."""

import itertools

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np
from glueball.np import linalg
from helpers import Counted


def draw(rng, shape, is_complex=False):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def gradient(function, values):
    x = np.asarray(numpy.asarray(values))
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


def conj(a):
    return np.conjugate(a) if isinstance(a, np.ndarray) else a.conj()


def adjoint(a):
    return conj(a).swapaxes(-1, -2)


def projectors(values, vectors):
    """Free of the vectors' phases."""
    return [values, vectors[..., :, None, :] * conj(vectors)[..., None, :, :]]


def rank_one_terms(u, s, vh):
    count = s.shape[-1]
    return [s, u[..., :count, None] * vh[..., None, :count, :], abs(u[..., :count]) ** 2]


def sorted_eig(xp, a):
    values, vectors = xp.linalg.eig(a)
    order = numpy.argsort([z.real + 1e-3 * z.imag for z in values.tolist()])
    return projectors(values[order], vectors[:, order])


CASES = {
    "einsum": ((3, 3), lambda xp, a: xp.einsum("ij,kk,jl->li", a, conj(a), a)),
    "vectors": ((3, 3), lambda xp, a: [xp.vdot(a, a.T), xp.vecdot(a, a[0]), xp.inner(a, a), xp.cross(a, a.T)]),
    "sliding": ((7,), lambda xp, a: [xp.correlate(a[:2], a, "same"), xp.convolve(a, a[1:4], "valid")]),
    "solve": ((3, 4), lambda xp, a: [xp.linalg.solve(a[:, :3], a[:, 3]), xp.linalg.inv(a[:, 1:])]),
    "det": ((2, 3, 3), lambda xp, a: [xp.linalg.det(a), *xp.linalg.slogdet(a)]),
    "cholesky": ((3, 3), lambda xp, a: [xp.linalg.cholesky(a + 9 * numpy.eye(3), upper=x) for x in (False, True)]),
    "qr": ((4, 3), lambda xp, a: [*xp.linalg.qr(a), *xp.linalg.qr(a.T), xp.linalg.qr(a, "r")]),
    "eigh": ((3, 3), lambda xp, a: [*projectors(*xp.linalg.eigh(a)), *projectors(*xp.linalg.eigh(a, "U"))]),
    "eigvalsh": ((3, 3), lambda xp, a: xp.linalg.eigvalsh(a)),
    "eig": ((4, 4), sorted_eig),
    "eigvals": ((4, 4), lambda xp, a: xp.exp(xp.linalg.eigvals(a)).sum()),
    "svd": ((4, 3), lambda xp, a: [*rank_one_terms(*xp.linalg.svd(a)), *rank_one_terms(*xp.linalg.svd(a.T))]),
    "svdvals": ((3, 3), lambda xp, a: [xp.linalg.svdvals(a), xp.linalg.cond(a, "fro")]),
    "pinv": ((4, 3), lambda xp, a: [xp.linalg.pinv(a), xp.linalg.pinv(a.T), xp.linalg.pinv(a, 0.6)]),
    "pinv_of_low_rank": ((4, 2), lambda xp, a: xp.linalg.pinv(a @ adjoint(a[1:]), rtol=1e-9)),
    "lstsq": ((5, 4), lambda xp, a: [xp.linalg.lstsq(a[:, :2], a[:, 2:])[i] for i in (0, 1, 3)]),
    "norm": ((3, 2), lambda xp, a: [xp.linalg.norm(a, p, 0) for p in (None, 1, 3, -2, numpy.inf)]),
    "fft": (
        (3, 4),
        lambda xp, a: [xp.fft.fft2(a, (4, 3)), xp.fft.irfft(a), xp.fft.hfft(a, 5), xp.fft.rfft(xp.real(a))],
    ),
}


def results(xp, case, x):
    result = case(xp, x)
    return result if isinstance(result, list) else [result]


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, is_complex, device):
    shape, case = CASES[name]
    a = draw(numpy.random.default_rng(0), shape, is_complex)
    for actual, expected in zip(results(np, case, np.asarray(a)), results(numpy, case, a), strict=True):
        assert_allclose(actual.asnumpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", CASES)
def test_two_derivatives(name, is_complex):
    shape, case = CASES[name]
    rng, step = numpy.random.default_rng(0), 1e-6
    a, first, second = (draw(rng, shape, is_complex) for _ in range(3))
    if name in ("cholesky", "eigh", "eigvalsh"):  # their derivatives are taken among Hermitian matrices
        first, second = first + adjoint(first), second + adjoint(second)
    targets = [draw(rng, y.shape, True) for y in results(numpy, case, a)]

    def loss(xp, x):
        errors = [y - target for y, target in zip(results(xp, case, x), targets, strict=True)]
        return sum(xp.real(error * conj(error)).sum() for error in errors)

    def derivative(x):
        return np.real(autograd.grad(loss(np, x), [x], create_graph=True)[0] * first.conj()).sum()

    def ours(x):
        return numpy.vdot(gradient(lambda x: loss(np, x), x), first).real

    assert_allclose(ours(a), (loss(numpy, a + step * first) - loss(numpy, a - step * first)) / (2 * step), rtol=1e-6)
    curvature = (ours(a + step * second) - ours(a - step * second)) / (2 * step)
    assert_allclose(numpy.vdot(gradient(derivative, a), second).real, curvature, rtol=1e-6)


def leibniz(a):
    total = 0
    for order in itertools.permutations(range(len(a))):
        term = (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
        for row, column in enumerate(order):
            term = term * a[row, column]
        total = total + term
    return total


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("rank", range(5))
def test_det_has_every_derivative_at_any_rank(rank, is_complex, device):
    rng = numpy.random.default_rng(rank)
    a = numpy.round(2 * draw(rng, (4, rank), is_complex)) @ numpy.round(2 * draw(rng, (rank, 4), is_complex))
    directions, found = draw(rng, (5, 4, 4), is_complex), []
    for function in (linalg.det, leibniz):
        x = np.asarray(a)
        x.attach_grad()
        with autograd.record():
            y = np.real(function(x))
            for direction in directions[:4]:
                (g,) = autograd.grad(y, [x], create_graph=True)
                found.append(g.asnumpy())
                y = np.real(g * direction).sum()
    assert_allclose(found[:4], found[4:], atol=1e-8)


def test_repeated_values_have_gradients_if_their_vectors_are_not_used():
    for function in (
        linalg.svdvals,
        linalg.eigvalsh,
        linalg.eigvals,
        lambda a: linalg.svd(a).S,
        lambda a: linalg.eigh(a)[0],
    ):
        assert_allclose(gradient(function, numpy.eye(3)), numpy.eye(3))
    a = numpy.diag([0.0, 0, 2])
    assert_allclose(abs(gradient(lambda a: linalg.eigh(a)[1][0, -1], a)), [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]])
    assert_allclose(abs(gradient(lambda a: linalg.svd(a).U[0, 0], a)), [[0, 0, 0.5], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(("function", "position"), [(linalg.eigh, 0), (linalg.svd, 1)])
def test_vectors_that_a_hybridized_block_returns_need_not_be_used(function, position):
    class Decomposition(gluon.HybridBlock):
        def forward(self, a):
            return function(a)

    block = Decomposition()
    block.hybridize()
    assert_allclose(gradient(lambda a: block(a)[position], numpy.eye(3)), numpy.eye(3))
    a = numpy.diag([0.0, 0, 2])
    assert_array_equal(
        *(gradient(lambda a, f=f: f(a)[1 - position][0, 2 - 2 * position], a) for f in (block, function))
    )


def test_a_use_of_repeated_vectors_that_zeros_hide_gives_no_finite_gradient():
    def rebuilt(a):
        values, vectors = linalg.eigh(a)
        return (vectors * values) @ vectors.T

    assert numpy.isnan(gradient(rebuilt, numpy.diag([0.0, 0, 2]))).any()


@pytest.mark.parametrize("order", [None, 0.5, 1, 3, -1, numpy.inf])
def test_norm_at_zero_has_a_zero_gradient(order):
    assert linalg.norm(np.zeros(3), order) == 0
    assert_array_equal(gradient(lambda x: linalg.norm(x, order), numpy.zeros(3)), 0)


@pytest.mark.parametrize(("dtype", "power"), [("float16", 3), ("float32", 30), ("float64", 300), ("complex128", 300)])
def test_norm_neither_overflows_nor_underflows(dtype, power, device):
    scales = 10.0 ** numpy.array([power, 0, -power])
    x, tolerance = numpy.outer(scales, [3, 4]).astype(dtype), 4 * float(numpy.finfo(dtype).eps)
    for order, length in ((2, 5), (3, 91 ** (1 / 3))):
        assert_allclose(linalg.norm(np.asarray(x), order, 1).asnumpy(), length * scales, rtol=tolerance)
    assert_allclose(gradient(lambda x: linalg.norm(x, axis=1), x), [[0.6, 0.8]] * 3, rtol=tolerance)


def test_eig_is_real_where_it_can_be_also_in_a_hybridized_block(device):
    class Spectrum(gluon.HybridBlock):
        def forward(self, a):
            return linalg.eigvals(a).prod()

    block = Spectrum()
    block.hybridize()
    with pytest.warns(Warning, match="eigvals .* depends on its values"):
        real = block(np.array([[2, 1], [0, 3]]))
    turning = block(np.array([[0, -2], [2, 0]]))
    assert (real.dtype, real.item(), turning.dtype, turning.item()) == ("float32", 6, "complex64", 4)


def test_lstsq_has_residuals_only_at_full_rank(device):
    class Fit(gluon.HybridBlock):
        def forward(self, a, b):
            return linalg.lstsq(a, b)

    block, b = Fit(), numpy.array([1.0, 2, 4])
    block.hybridize()
    for a in (numpy.vander([1.0, 2, 3], 2), numpy.ones((3, 2))):
        for actual, expected in zip(block(np.asarray(a), np.asarray(b)), numpy.linalg.lstsq(a, b), strict=True):
            assert_allclose(actual.asnumpy(), expected, atol=1e-14, strict=True)


def test_mxnet_spellings():
    a = np.array([[2, 9], [1, 3]])
    for result in (linalg.eigvalsh(a, True), linalg.eigvalsh(a, upper=True), linalg.eigh(a, upper=True).eigenvalues):
        assert_allclose(result.asnumpy(), numpy.linalg.eigvalsh(a.asnumpy(), "U"), rtol=1e-6)
    assert (linalg.matrix_rank(M=a), linalg.vecdot(a, a, None)) == (2, 95)
    out = np.zeros(())
    assert np.trace(a, 0, 0, 1, out) is out
    assert out == 5


def test_random_einsums_agree_with_numpy():
    rng = numpy.random.default_rng(0)
    for _ in range(300):
        lengths, arguments, used = rng.choice([0, 1, 2, 3], 5, p=[0.04, 0.16, 0.4, 0.4]), [], set()
        for _ in range(rng.integers(1, 5)):
            labels, own = rng.integers(0, 5, rng.integers(4)).tolist(), numpy.where(rng.random(5) < 0.15, 1, lengths)
            stack, cut = [(), (2,), (1,), (3, 2), (3, 1)][rng.integers(5)], rng.integers(len(labels) + 1)
            shape = (*own[labels[:cut]], *stack, *own[labels[cut:]])
            arguments += [rng.integers(-3, 4, shape).astype("float32"), [*labels[:cut], ..., *labels[cut:]]]
            used.update(labels)
        if rng.random() < 0.7:
            arguments.append([*rng.permutation(sorted(used)).tolist()[: rng.integers(4)], ...])
        assert_array_equal(np.einsum(*arguments).asnumpy(), numpy.einsum(*arguments), strict=True)


def test_einsum_chooses_an_order_that_fits_in_memory():
    column = np.ones((1_000_000, 1))
    assert np.einsum("ia,ja,ib,jb", column, column, column, column) == numpy.float32(1e12)


def test_einsum_takes_out_dtype_and_a_path():
    a, out = np.full((2, 2), 100, "int8"), np.zeros((2, 2), "int64")
    assert np.einsum("ij,jk,kl", a, a, a, out=out, optimize=["einsum_path", (1, 2), (0, 1)]) is out
    assert out.tolist() == [[4_000_000] * 2] * 2
    assert np.einsum("ij->", a, dtype="int32").item() == 400


@pytest.mark.parametrize("bad", [numpy.nan, numpy.inf])
@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("triangle", "LU")
def test_a_matrix_that_is_not_finite_has_no_eigenvalues(bad, size, triangle, device):
    stack = numpy.stack([numpy.eye(size) + 1] * 3)
    expected = numpy.linalg.eigvalsh(stack)
    stack[0, 0, 0] = stack[1, 0, 1] = stack[2, 1, 0] = bad
    is_read = numpy.array([True, triangle == "U", triangle == "L"])
    expected[is_read] = numpy.nan
    values, vectors = linalg.eigh(np.asarray(stack), triangle)
    assert_allclose(values.asnumpy(), expected)
    assert_allclose(linalg.eigvalsh(np.asarray(stack), triangle).asnumpy(), expected)
    assert_array_equal(numpy.isnan(vectors.asnumpy()).all((1, 2)), is_read)


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize(
    "log_det",
    [
        lambda a: 2 * np.log(np.real(linalg.cholesky(a).diagonal())).sum(),
        lambda a: 2 * np.log(np.real(linalg.cholesky(a, upper=True).diagonal())).sum(),
        lambda a: np.log(linalg.eigvalsh(a)).sum(),
        lambda a: np.log(linalg.eigh(a, "U").eigenvalues).sum(),
        lambda a: np.log(linalg.svd(a, hermitian=True).S).sum(),
        lambda a: -linalg.slogdet(linalg.pinv(a, hermitian=True))[1],
    ],
)
@pytest.mark.parametrize("hybridize", [False, True])
def test_reading_one_triangle_gives_a_hermitian_gradient(log_det, is_complex, hybridize):
    root, direction = draw(numpy.random.default_rng(0), (2, 3, 3), is_complex)
    a, block = root @ adjoint(root) + numpy.eye(3), Counted(log_det, hybridize)
    inverse = numpy.linalg.inv(a)
    assert_allclose(gradient(block, a), inverse, atol=1e-12)

    def derivative(x):
        return np.real(autograd.grad(block(x), [x], create_graph=True)[0] * direction.conj()).sum()

    assert_allclose(gradient(derivative, a), -inverse @ (direction + adjoint(direction)) / 2 @ inverse, atol=1e-12)
