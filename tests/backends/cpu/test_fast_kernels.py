"""What only graphs do for speed: Winograd's convolution, epilogues and kept weights. The reference is float64."""

import random

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.backends.cpu import winograd
from glueball.gluon import nn
from glueball.graph.passes.epilogues import with_epilogues
from glueball.graph.passes.pipeline import simplified
from glueball.pyx import kernels
from helpers import Counted, assert_near, normals, outcome


@pytest.fixture
def winograd_modes(monkeypatch):
    """Makes it pay at any size, and lists the kernels that are planned."""
    modes, kernel = [], kernels.Winograd
    monkeypatch.setattr(winograd, "_WORTHWHILE_SHARE", 1e9)
    monkeypatch.setattr(kernels, "Winograd", lambda mode, *a, **k: modes.append(mode) or kernel(mode, *a, **k))
    return modes


@pytest.mark.parametrize("seed", range(24))
def test_winograd_on_random_shapes(seed, instruction_set, winograd_modes):
    rng = random.Random(seed)
    channels, filters = (rng.choice([1, 3, 8, 17, 32, 65, 131, 150]) for _ in range(2))
    space, pad = [rng.randint(3, 19) for _ in range(2)], (rng.randint(0, 2), rng.randint(0, 2))
    layout, batch = rng.choice(["NCHW", "NHWC"]), rng.choice([1, 2, 13])
    image, window = ((channels, *sizes) if layout == "NCHW" else (*sizes, channels) for sizes in (space, (3, 3)))
    inputs = normals((batch, *image), (filters, *window), (filters,))

    def convolve(*operands):
        return npx.convolution(*operands, pad=pad, layout=layout)

    assert_near(outcome(Counted(convolve), inputs), outcome(convolve, inputs, "float64"))
    assert sum(mode not in ("survey", "weights") for mode in winograd_modes) == 3


@pytest.mark.parametrize(("batch", "mode"), [(1, "few_tiles"), (9, "convolve")])
@pytest.mark.parametrize(
    "view", [lambda w: w[::-1, :, ::-1], lambda w: w.transpose(1, 0, 3, 2), lambda w: w[..., ::-1, ::-1]]
)
def test_winograd_reads_weights_of_any_layout(view, batch, mode, instruction_set, winograd_modes):
    def convolve(x, weight):
        return padded_convolution(x, view(weight))

    inputs = normals((batch, 21, 7, 6), (21, 21, 3, 3))
    assert_near(outcome(Counted(convolve), inputs), outcome(convolve, inputs, "float64"))
    assert winograd_modes.count(mode) == 2


def padded_convolution(x, weight):
    return npx.convolution(x, weight, pad=1)


@pytest.mark.parametrize("channels", [(32, 48), (530, 20), (1024, 70)])
def test_winograd_has_the_same_bits_on_any_number_of_threads(channels, set_threads, winograd_modes):
    inputs = normals((900 // channels[0] + 2, channels[0], 14, 13), (channels[1], channels[0], 3, 3))
    block, found = Counted(padded_convolution), set()
    for count in (1, 2, 3, 7):
        set_threads(count)
        results = outcome(block, inputs)
        found.add(b"".join(x.tobytes() for x in results))
    assert len(found) == 1
    assert_near(results, outcome(padded_convolution, inputs, "float64"))


@pytest.mark.parametrize("odd", [numpy.nan, numpy.inf, 1e38])
@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("side", [5, 9])
def test_winograd_gives_way_to_a_value_that_it_would_spread(odd, operand, side, winograd_modes):
    inputs, block = (
        normals((2, 8, side, side), (8, 8, 3, 3), (2, 8, side, side)),
        Counted(lambda x, weight, other: npx.relu(padded_convolution(x, weight) + other)),
    )
    ordinary = outcome(block, inputs)
    changed = [x.copy() for x in inputs]
    changed[operand][1, 2, 2, 2] = odd
    assert_near(outcome(block, changed), outcome(block.function, changed))
    assert_near(outcome(block, inputs), ordinary, 0)


def test_an_exact_graph_has_the_bits_of_imperative_mode():
    inputs, block = normals((4, 32, 16, 16), (32, 32, 3, 3)), Counted(padded_convolution)
    imperative = outcome(padded_convolution, inputs)
    assert not numpy.array_equal(outcome(block, inputs)[0], imperative[0])
    block.hybridize(exact=True)
    assert_near(outcome(block, inputs), imperative, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:2, ::-1] @ x[2:].T,
        lambda x: x[:2, ::-1] @ x[2, :, None],
        lambda x: npx.convolution((y := x.reshape(300, 3, 1, 1).transpose(2, 0, 3, 1)[..., ::-1]), y[..., :1]),
    ],
)
def test_an_exact_graph_has_those_bits_after_a_view_with_an_axis_of_length_one(function):
    inputs, block = normals((3, 300)), Counted(function)
    block.hybridize(exact=True)
    assert_near(outcome(block, inputs), outcome(function, inputs), 0)


class Unit(gluon.HybridBlock):
    def __init__(self, first, axis, ending):
        super().__init__()
        self.first, self.norm, self.ending = first, nn.BatchNorm(axis), ending

    def forward(self, x, other):
        return self.ending(self.norm(self.first(x)), other)


def randomised(block, *inputs):
    block.initialize()
    block(*inputs)
    for seed, parameter in enumerate(block.collect_params().values()):
        (values,) = normals(parameter.shape, seed=seed)
        parameter.set_data(values / values[0].size ** 0.5 if values.ndim > 1 else 0.5 + abs(values))
    return block


def steps_of(block):
    (executable,) = (entry.executable for entries in block.__glueball_graphs__.entries.values() for entry in entries)
    return [node.name for node in with_epilogues(simplified(executable.graph)).nodes if " + " in node.name]


FIRSTS = {
    "winograd": (lambda: nn.Conv2D(33, 3, padding=1), (2, 32, 15, 14), 1),
    "strided": (lambda: nn.Conv2D(21, 3, 2), (2, 5, 9, 9), 1),
    "groups": (lambda: nn.Conv2D(18, 2, groups=2, layout="NHWC"), (2, 5, 5, 6), -1),
    "depthwise": (lambda: nn.Conv2D(19, 3, padding=1, groups=19), (2, 19, 7, 5), 1),
    "chunked": (lambda: nn.Conv1D(9, 3), (1, 900, 9), 1),
    "one pixel": (lambda: nn.Conv2D(70, 1), (1, 40, 1, 1), 1),
    "dense": (lambda: nn.Dense(37), (11, 600), 1),
    "one row": (lambda: nn.Dense(37, use_bias=False), (1, 50), 1),
    "one column": (lambda: nn.Dense(1), (50, 9), 1),
}


def with_residual(y, other):
    """Without the comparison, a trace would allow for one column that broadcasts."""
    return npx.relu(other + y) if other.shape == y.shape else None


ENDINGS = {
    "": lambda y, other: y,
    " + add + relu": with_residual,
    " + maximum + minimum": lambda y, other: np.clip(y, -0.5, 2),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("first", FIRSTS)
def test_an_epilogue(first, ending, instruction_set):
    layer, shape, axis = FIRSTS[first]
    x, block = np.array(normals(shape)[0]), Unit(layer(), axis, ENDINGS[ending])
    block.first.initialize()
    other = np.array(normals(block.first(x).shape)[0])
    block = randomised(Unit(layer(), axis, ENDINGS[ending]), x, other)
    spoilt = x.copy()
    spoilt.reshape(-1)[7] = numpy.nan
    expected = [block(each, other).asnumpy() for each in (x, spoilt)]
    block.hybridize()
    assert_near([block(each, other).asnumpy() for each in (x, spoilt)], expected)
    assert [name.split(" + ", 1)[1] for name in steps_of(block)] == [f"batch_norm{ending}"]


@pytest.mark.parametrize("bounds", [(0.0, 6), (-1, 0.0), (-1, 1), (-0.0, 1), (-1, -0.0), (0.0, 0.0), (1, 0.0)])
def test_bounds_in_an_epilogue_give_zeros_their_sign(bounds, instruction_set):
    def unbounded(x):
        y = npx.fully_connected(x, weight, flatten=False)
        return npx.batch_norm(y, gamma, minus_zeros, minus_zeros, ones, eps=0, fix_gamma=False)

    def bounded(y):
        return np.minimum(np.maximum(y, bounds[0]), bounds[1])

    weight, x = np.ones((40, 1)), np.array([[0], [0.5], [-0.5], [9], [-9], [numpy.nan], [0]])
    gamma, minus_zeros, ones = np.array([1.0, -1.0] * 20), np.array([-0.0] * 40), np.ones(40)
    folded, block = Counted(unbounded)(x), Counted(lambda x: bounded(unbounded(x)))
    assert numpy.signbit(folded.asnumpy()[0, :2]).tolist() == [False, True]
    expected, found = bounded(folded).asnumpy(), block(x).asnumpy()
    assert steps_of(block)[0].endswith("minimum") == ("-0.0" not in str(bounds))
    assert_array_equal(found, expected)
    assert_array_equal(numpy.signbit(found)[expected == 0], numpy.signbit(expected)[expected == 0])


def test_in_training_batch_norm_takes_the_epilogue():
    def unit(x, gamma, beta, other):
        y = npx.batch_norm(x, gamma, beta, np.zeros(5), np.ones(5), fix_gamma=False)
        return npx.relu(y + other)

    inputs, block = normals((3, 5, 6, 7), (5,), (5,), (3, 5, 6, 7)), Counted(unit)
    assert_near(outcome(block, inputs), outcome(unit, inputs), 0)
    assert steps_of(block) == ["batch_norm + add + relu"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (y := a @ b) + npx.relu(y),
        lambda a, b: (y := a @ b) + y,
        lambda a, b: a @ b + a * 2,
        lambda a, b: a @ b + a[0],
        lambda a, b: np.maximum(a @ b, numpy.nan),
        lambda a, b: np.maximum(0, a @ b),
    ],
)
def test_what_is_no_epilogue(function):
    a, b = map(np.array, normals((6, 6), (6, 6)))
    block = Counted(function)
    assert_array_equal(block(a, b), function(a, b))
    assert steps_of(block) == []


def small_net():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3), nn.BatchNorm(), nn.Conv2D(9, 1), nn.Dense(20, flatten=False))
    x = np.array(normals((2, 32, 30, 18))[0])
    return randomised(net, x), x


def load_halved(net, path):
    npx.savez(path / "halved.npz", **{name: each.data() / 2 for name, each in net.collect_params().items()})
    net.load_parameters(path / "halved.npz")


def take_a_step(net, path):
    with autograd.record():
        y = net(np.ones((1, 32, 5, 18)))
    y.backward()
    gluon.Trainer(net.collect_params(), "sgd").step(1)


def for_each_weight(change):
    return lambda net, path: [change(each) for each in net.collect_params(".*weight").values()]


def write_through_dlpack(weight):
    numpy.from_dlpack(weight.data())[0] *= 2


CHANGES = {
    "set_data": for_each_weight(lambda weight: weight.set_data(weight.data() * 2)),
    "a view": for_each_weight(lambda weight: weight.data()[1:3].__iadd__(0.25)),
    "out=": for_each_weight(lambda weight: np.negative(weight.data(), out=weight.data())),
    "DLPack": for_each_weight(write_through_dlpack),
    "cast": lambda net, path: (net.cast("float16"), net.cast("float32")),
    "initialize": lambda net, path: net.initialize(mx.init.Xavier(), force_reinit=True),
    "load": load_halved,
    "step": take_a_step,
}


@pytest.mark.parametrize("change", CHANGES)
def test_kept_weights_follow_every_change(change, tmp_path):
    net, x = small_net()
    net.hybridize()
    for _ in range(2):
        before = net(x).asnumpy()
        assert change == "DLPack" or all(w.data()._storage.packed for w in net.collect_params(".*weight").values())
        CHANGES[change](net, tmp_path)
        expected = x
        for layer in net:
            expected = layer.forward(expected)
        assert_near([net(x).asnumpy()], [expected.asnumpy()])
        assert change == "cast" or not numpy.array_equal(before, net(x).asnumpy())


@pytest.mark.parametrize("change", ["set_data", "a view", "DLPack"])
@pytest.mark.parametrize("name", ["gamma", "beta", "running_mean", "running_var"])
def test_a_folded_batch_norm_follows_each_of_its_vectors(name, change):
    net, x = small_net()
    net.hybridize()
    vector, before = getattr(net[1], name), net(x).asnumpy()
    assert net[1].gamma.data()._storage.packed
    target = numpy.from_dlpack(vector.data()) if change == "DLPack" else vector.data()
    for _ in range(2):
        if change == "set_data":
            vector.set_data(target + 1)
        else:
            target[3:] += 1
        expected = x
        for layer in net:
            expected = layer.forward(expected)
        assert_near([net(x).asnumpy()], [expected.asnumpy()])
        assert not numpy.array_equal(before, before := net(x).asnumpy())


def test_batch_norms_that_share_gamma_are_kept_apart():
    x, weight, gamma, means = map(np.array, normals((8, 9), (16, 9), (16,), (2, 16)))
    ones = np.ones(16)

    def with_mean(mean):
        return lambda x: npx.batch_norm(npx.fully_connected(x, weight), gamma, ones, mean, ones, fix_gamma=False)

    functions = [with_mean(mean) for mean in (means[0], means[1], means[0] + 1, means[0] + 2)]
    for function, block in [(function, Counted(function)) for function in functions] * 2:
        assert_near([block(x).asnumpy()], [function(x).asnumpy()])
    assert gamma._storage.packed


def test_a_weight_written_through_dlpack_after_a_call():
    net, x = small_net()
    net.hybridize()
    shared = numpy.from_dlpack(net[3].weight.data())
    before = net(x).asnumpy()
    shared[...] = 0
    assert_array_equal(net(x).asnumpy(), numpy.broadcast_to(net[3].bias.data().asnumpy(), before.shape))


def test_graphs_for_other_sizes_share_the_kept_weights():
    net, x = small_net()
    net.hybridize()
    for batch in (x, np.concatenate([x, x])):
        net(batch)
    kept = [len(weight.data()._storage.packed) for weight in net.collect_params(".*weight").values()]
    assert kept == [2, 1, 1]  # Winograd's filters have a survey beside their transforms


def test_two_parts_of_one_array_are_kept_apart():
    whole, x = map(np.array, normals((2, 9, 16), (8, 9)))
    first, second = whole
    block = Counted(lambda x: [x @ first, x @ second, x @ whole[1]])
    for actual, wanted in zip(block(x), block.function(x), strict=True):
        assert_array_equal(actual, wanted)


@pytest.mark.parametrize("seed", range(40))
def test_narrow_matmuls(seed, instruction_set, set_threads):
    rng = random.Random(seed)
    rows, columns = rng.choice([(rng.randint(1, 4), rng.choice([1, 7, 9, 300, 2100])), (rng.choice([5, 70, 2100]), 1)])
    stack, depth = rng.choice([(), (), (3,)]), rng.choice([1, 5, 33, 259, 2500])
    hosts = normals((*stack, rows, depth), (*stack, depth, columns))
    a, b = (np.array(x) if rng.random() < 0.5 else np.array(x.mT.copy()).mT for x in hosts)
    found = set()
    for count in (1, 3):
        set_threads(count)
        found.add((a @ b).asnumpy().tobytes())
    assert len(found) == 1
    assert_allclose(a @ b, hosts[0].astype(float) @ hosts[1], rtol=0, atol=3e-6 * depth**0.5)
