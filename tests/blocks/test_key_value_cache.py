import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from block_checks import randomized
from exportable import Model, flat, ready, session_for
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball.nd.ops.nn.key_value_cache import contents
from helpers import Counted, Counter

UNITS, HEADS, WIDTH = 6, 2, 3
X = numpy.random.default_rng(0).normal(size=(2, 12, UNITS))
MODES = ["imperative", "layers", "proved", "retraced", "checked", "graph break", "recording"]


def attention():
    return randomized(nn.MultiHeadAttention(UNITS, HEADS, causal=True), X)


def tokens(start, stop=None):
    return np.array(X[:, start : start + 1 if stop is None else stop], "float64")


def after(layer, count, capacity=8, **options):
    return layer(tokens(0, count), cache=layer.begin_cache(2, capacity, **options))[1]


def assert_continues(layer, cache, position):
    """That the cache holds the tokens before this position."""
    expected = layer(tokens(0, position + 1))[:, -1:].asnumpy()
    assert_allclose(layer(tokens(position), cache=cache)[0].asnumpy(), expected, 0, 1e-12)


def address(cache):
    return contents(cache)[0]._address


class Decoder(gluon.HybridBlock):
    def __init__(self, mode="imperative"):
        super().__init__()
        self.layers, self.counter, self.breaks = [attention(), attention()], Counter(), mode == "graph break"
        self.layers[1].key.weight.set_data(-self.layers[1].key.weight.data())
        self.unproved = iter(()) if mode == "retraced" else None
        if mode == "layers":
            for layer in self.layers:
                layer.hybridize(strict=True)
        elif mode != "imperative":
            self.hybridize(strict=True, check=mode == "checked")

    def forward(self, x, caches, valid_length=None):
        self.counter.add()
        _, new = self.unproved, []
        if self.breaks:
            x = x + 0 * x[x > 0].sum()
        for layer, cache in zip(self.layers, caches, strict=True):
            x, cache = layer(x, valid_length=valid_length, cache=cache)
            new.append(cache)
        return x, new


class Modelled(NamedTuple):
    """A cache in NumPy, which every step copies."""

    keys: numpy.ndarray
    values: numpy.ndarray
    length: numpy.ndarray

    def step(self, layer, x, valid_length):
        weights = {name: parameter.data().asnumpy() for name, parameter in layer.collect_params().items()}
        batch, count, _ = x.shape
        q, k, v = (
            (x @ weights[f"{role}.weight"].T + weights[f"{role}.bias"]).reshape(batch, count, HEADS, WIDTH)
            for role in ("query", "key", "value")
        )
        keys, values = self.keys.copy(), self.values.copy()
        while keys.shape[2] < self.length.max() + count:
            keys, values = (numpy.concatenate([each, 0 * each], 2) for each in (keys, values))
        mixed, limits = numpy.zeros(q.shape), numpy.full(batch, 99) if valid_length is None else valid_length
        for sample, start in enumerate(numpy.broadcast_to(self.length, batch)):
            keys[sample, :, start : start + count] = k[sample].swapaxes(0, 1)
            values[sample, :, start : start + count] = v[sample].swapaxes(0, 1)
            for token, head in numpy.ndindex(count, HEADS):
                seen = sample, head, slice(min(start + token + 1, limits[sample]))
                shares = numpy.exp(keys[seen] @ q[sample, token, head] / WIDTH**0.5)
                mixed[sample, token, head] = shares / shares.sum() @ values[seen]
        length = numpy.minimum(self.length + count, limits) if self.length.ndim else self.length + count
        is_used = numpy.arange(keys.shape[2])[:, None] < numpy.reshape(length, (-1, 1, 1, 1))
        output = mixed.reshape(x.shape) @ weights["output.weight"].T + weights["output.bias"]
        return output, Modelled(keys * is_used, values * is_used, numpy.asarray(length))

    def picked(self, order):
        return Modelled(self.keys[order], self.values[order], self.length[order] if self.length.ndim else self.length)


def leave_nan_in_free_memory(batch):
    [np.full((batch, HEADS, capacity, WIDTH), numpy.nan, "float64") for capacity in (3, 6, 12, 24) for _ in range(8)]


def assert_alike(caches, models):
    for cache, model in zip(caches, models, strict=True):
        assert (type(cache), cache.capacity) == (nn.KeyValueCache, model.keys.shape[2])
        for field, expected in zip(cache, model, strict=True):
            assert_allclose(field.asnumpy(), expected, 0, 1e-12, strict=True)


def varied(rng, caches, models):
    """Whatever a program may do to caches between steps. A write changes these very ones."""
    batch, choice = len(models[0].keys), rng.integers(10)
    order = rng.integers(batch, size=rng.integers(2, 4))
    if choice == 0:
        return [cache.reorder(order) for cache in caches], [model.picked(order) for model in models]
    if choice == 1:
        picked = [nn.KeyValueCache(k[order], v[order], n[order] if n.ndim else n) for k, v, n in caches]
        return picked, [model.picked(order) for model in models]
    if choice == 2:
        shorter = [cache._replace(length=cache.length // 2) for cache in caches]
        return shorter, [Modelled(m.keys.copy(), m.values.copy(), numpy.asarray(m.length // 2)) for m in models]
    if choice == 3:
        assert_alike(caches, models)
    if choice == 4:
        caches[0].values[0, 1, 0] += 1
        models[0].values[0, 1, 0] += 1
    return caches, models


def check_tree(net, per_sample, rng, steps, is_recording=False):
    leave_nan_in_free_memory(2)
    caches = [layer.begin_cache(2, 3, per_sample=per_sample) for layer in net.layers]
    models = [Modelled(*numpy.zeros((2, 2, HEADS, 3, WIDTH)), numpy.zeros((2,) * per_sample, int)) for _ in caches]
    versions = [(caches, models)]
    for _ in range(steps):
        caches, models = varied(rng, *versions[-1 if rng.random() < 0.7 else rng.integers(len(versions))])
        batch = len(models[0].keys)
        expected = x = rng.normal(size=(batch, rng.choice([2, 3]) if steps < 20 else rng.choice([1, 1, 3]), UNITS))
        valid = numpy.maximum(models[0].length + rng.integers(-1, 6, batch), 0) if per_sample else None
        leave_nan_in_free_memory(batch)
        with autograd.record() if is_recording else autograd.pause():
            output, new = net(np.array(x, "float64"), caches, None if valid is None else np.array(valid))
        versions.append((new, []))
        for layer, model in zip(net.layers, models, strict=True):
            expected, model = model.step(layer, expected, valid)
            versions[-1][1].append(model)
        assert_allclose(output.asnumpy(), expected, 0, 1e-12)
    for version in versions:
        assert_alike(*version)


@pytest.mark.parametrize("per_sample", [False, True], ids=["one length", "per sample"])
@pytest.mark.parametrize("mode", MODES)
def test_trees_of_continuations_agree_with_numpy(mode, per_sample):
    rng = numpy.random.default_rng(MODES.index(mode))
    check_tree(Decoder(mode), per_sample, rng, 60 if mode == "imperative" else 8, mode == "recording")


@pytest.mark.gpu
def test_a_tree_of_continuations_on_a_gpu(gpu):
    check_tree(Decoder("layers"), True, numpy.random.default_rng(0), 3)


@pytest.mark.parametrize("mode", ["imperative", "layers", "proved", "retraced", "graph break"])
def test_only_the_newest_cache_is_continued_in_place_even_if_it_was_looked_at(mode):
    net = Decoder(mode)
    caches = first = [layer.begin_cache(2, 16) for layer in net.layers]
    for position in range(6):
        _, caches = net(tokens(position), caches)
        assert (int(caches[0].length), caches[0].keys.shape) == (position + 1, (2, HEADS, 16, WIDTH))
        assert caches[1].values[:, :, position].all()
        assert list(map(address, caches)) == list(map(address, first))
    assert not caches[0].keys._has_data
    branches = [net(tokens(6), caches)[1] for _ in range(3)]
    assert [address(branch[0]) == address(first[0]) for branch in branches] == [True, False, False]
    assert address(net(tokens(7), branches[2])[1][0]) == address(branches[2][0])


def test_growth_needs_no_new_trace():
    net = Decoder("proved")
    caches = [layer.begin_cache(2, 1) for layer in net.layers]
    caches, capacities = [cache.reserve(2) for cache in caches], []
    for position in range(12):
        output, caches = net(tokens(position), caches)
        capacities.append(caches[1].capacity)
    assert (capacities, net.counter.count) == ([2, 2, 4, 4, 8, 8, 8, 8, 16, 16, 16, 16], 1)
    assert_allclose(output.asnumpy(), net.layers[1](net.layers[0](tokens(0, 12)))[:, -1:].asnumpy(), 0, 1e-12)


def test_a_first_call_that_outgrows_the_cache_leaves_a_proved_graph():
    net = Decoder("proved")
    for count in (5, 6, 7):
        _, caches = net(tokens(0, count), [layer.begin_cache(2, 2) for layer in net.layers])
    assert (caches[1].capacity, net.counter.count) == (8, 2)


def rebuilt(layer, x, cache):
    return layer(x, cache=nn.KeyValueCache(cache.keys[[0, 1]], cache.values[[0, 1]], cache.length))


def twice(layer, x, cache):
    return layer(x[:, 1:], cache=layer(x[:, :1], cache=cache)[1])


def with_a_read(layer, x, cache):
    output, cache = layer(x, cache=cache)
    return output * (float(output.sum()) < 1e9), cache


def through_a_mask(layer, x, cache):
    return layer(x[:, x[0, :, 0] < 1e9], cache=cache)


STEPS = {
    "rebuilt": rebuilt,
    "reordered": lambda layer, x, cache: layer(x, cache=cache.reorder([1, 0]).reorder(np.array([-1, 0], "int32"))),
    "reserved": lambda layer, x, cache: layer(x, cache=cache.reserve(2)),
    "twice": twice,
    "with a read": with_a_read,
    "through a mask": through_a_mask,
}


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@pytest.mark.parametrize(("capacity", "is_retraced"), [(1, False), (4, False), (4, True)])
@pytest.mark.parametrize("name", STEPS)
def test_a_cache_grows_whatever_forward_does_with_it(name, capacity, is_retraced):
    layer, function, unproved = attention(), STEPS[name], iter(()) if is_retraced else None
    inner = Counted(lambda x, cache: function(layer, x, cache))
    step, cache = Counted(lambda x, cache: (inner(x, cache), unproved)[0]), layer.begin_cache(2, capacity)
    for start in range(0, 8, 2):
        output, cache = step(tokens(start, start + 2), cache)
        assert_allclose(output[:, -1].asnumpy(), layer(tokens(0, start + 2))[:, -1].asnumpy(), 0, 1e-12)
    assert (int(cache.length), cache.capacity) == (8, 8)


def test_a_count_of_tokens_that_depends_on_values_is_appended_in_place():
    layer = attention()

    def step(x, cache):
        cache = through_a_mask(layer, x, cache)[1]
        return cache, cache.keys.sum() + cache.length

    net, cache = Counted(step), layer.begin_cache(2, 16)
    first = address(cache)
    for start in range(0, 8, 2):
        cache, total = net(tokens(start, start + 2), cache)
        assert float(total) == pytest.approx(after(layer, start + 2).keys.asnumpy().sum() + start + 2, abs=1e-12)
    assert (address(cache), net.runs) == (first, 1)


def test_a_cache_grows_if_it_is_begun_in_forward_or_comes_as_loose_arrays():
    layer = attention()
    begun = Counted(lambda x: layer(x, cache=layer.begin_cache(2, 2))[1])
    loose = Counted(lambda x, *fields: tuple(layer(x, cache=nn.KeyValueCache(*fields))[1]))
    for count, capacity in [(2, 2), (3, 4), (4, 4), (7, 8), (2, 2)]:
        cache = begun(tokens(0, count))
        assert cache.capacity == capacity
        for _ in range(2):
            assert_continues(layer, nn.KeyValueCache(*loose(tokens(count), *cache)), count + 1)


@pytest.mark.parametrize("is_retraced", [False, True], ids=["proved", "retraced"])
def test_writes_into_the_fields_count_in_forward_and_in_a_cache_that_it_captured(is_retraced):
    layer, unproved = attention(), iter(()) if is_retraced else None
    prefix, expected = after(layer, 2), copy.deepcopy(after(layer, 2))

    def doubling(x, cache):
        cache.values[:, :, :2] *= 2
        return layer(x, cache=cache)[0]

    inner = Counted(lambda x: layer(x, cache=prefix)[0])
    capturing, writing = Counted(lambda x: (inner(x), unproved)[0]), Counted(lambda *x: (doubling(*x), unproved)[0])
    for _ in range(3):
        for _ in range(3):
            assert_allclose(capturing(tokens(2)).asnumpy(), layer(tokens(2), cache=expected)[0].asnumpy(), 0, 1e-12)
        assert_allclose(writing(tokens(2), prefix).asnumpy(), doubling(tokens(2), expected).asnumpy(), 0, 1e-12)
        assert_array_equal(prefix.values.asnumpy(), expected.values.asnumpy())


def written_beside(layer, block, cache):
    def forward(cache, first):
        first *= 2
        return layer(tokens(2), cache=cache)[0]

    net = block(forward)
    return net(cache, cache.values[:, :, 0])


def written_beside_in_a_later_call(layer, block, cache):
    def forward(cache, values):
        values *= 2
        return layer(tokens(2), cache=cache)[0]

    net = block(forward)
    net(cache, np.ones_like(cache.values))
    return net(cache, cache.values)


def written_as_captured(layer, block, cache):
    values = cache.values

    def forward(cache):
        values[:, :, 0] *= 2
        return layer(tokens(2), cache=cache)[0]

    return block(forward)(cache)


def read_beside(layer, block, cache):
    def forward(cache, values):
        cache.values[...] *= 2
        return values + 0

    return block(forward)(cache, cache.values)


def passed_through(layer, block, cache):
    block(lambda cache: cache)(cache).values[...] *= 2
    return cache.values


def returned_as_captured(layer, block, cache):
    block(lambda x: cache)(tokens(2)).values[...] *= 2
    return cache.values


def returned_as_view(layer, block, cache):
    block(lambda cache: cache.values[0])(cache)[...] *= 2
    return cache.values


def returned_beside(layer, block, cache):
    new, length = block(lambda x, cache: (new := layer(x, cache=cache)[1], new.length))(tokens(2), cache)
    length -= 1
    return new.length


def returned_twice(layer, block, cache):
    new, same = block(lambda x, cache: (layer(x, cache=cache)[1],) * 2)(tokens(2), cache)
    same.values[...] *= 2
    return new.values


def written_while_growing(layer, block, cache):
    def forward(x, cache):
        cache.values[...] *= 2
        return layer(x, cache=cache)[0]

    net, plain = block(forward), copy.deepcopy(cache)
    for count in (7, 2, 7):  # the first and the last do not fit
        net(tokens(2, 2 + count), plain)
    return plain.values


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@pytest.mark.parametrize(
    "program",
    [
        *(written_beside, written_beside_in_a_later_call, written_as_captured, read_beside, written_while_growing),
        *(passed_through, returned_as_captured, returned_as_view, returned_beside, returned_twice),
    ],
)
def test_a_field_is_one_array_under_all_its_names_in_a_hybridized_block(program):
    layer = attention()
    found = program(layer, Counted, after(layer, 2))
    expected = program(layer, lambda forward: forward, copy.deepcopy(after(layer, 2)))
    assert_allclose(found.asnumpy(), expected.asnumpy(), 0, 1e-12)


def test_a_field_that_is_only_read_beside_its_cache_leaves_the_step_proved_and_in_place():
    layer, log = attention(), np.zeros((), "int64")

    def forward(x, cache, position, log):
        log += position
        return layer(x, cache=cache)[1]

    net, cache = Counted(forward), after(layer, 2)
    first = address(cache)
    for position in range(2, 6):
        cache = net(tokens(position), cache, cache.length, log)
    assert (address(cache), net.runs, int(log)) == (first, 1, 2 + 3 + 4 + 5)


def test_a_graph_with_a_break_can_be_listed():
    layer = attention()
    net = Counted(lambda x, cache: through_a_mask(layer, x, cache))
    assert "extended" in str(net.graph(tokens(2), after(layer, 2)))


def test_a_search_may_drop_all_its_samples():
    assert after(attention(), 2, per_sample=True).reorder([]).keys.shape == (0, HEADS, 8, WIDTH)


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 255), ("bfloat16", 256)])
def test_a_narrow_length_does_not_lose_count(dtype, most, hybridize):
    layer = attention()
    layer.hybridize(hybridize, strict=True)
    _, cache = layer(tokens(0), cache=layer.begin_cache(2, 300)._replace(length=np.array(most - 1, dtype)))
    assert (int(cache.length), cache.length.dtype) == (most, dtype)
    with pytest.raises(ValueError, match=f"length of {dtype} cannot hold {most + 1}"):
        layer(tokens(1), cache=cache)


def test_a_mask_that_the_cache_has_outgrown_is_explained():
    layer = attention()
    with pytest.raises(ValueError, match=r"shape is \(1, 1, 2\); .* call cache.reserve\(tokens\) before"):
        layer(tokens(2), mask=np.ones((1, 1, 2), "bool"), cache=after(layer, 2, capacity=2))


def test_a_child_that_reads_the_fields_sees_those_of_each_call():
    layer, unproved = attention(), iter(())
    inner = Counted(lambda cache: cache.keys.sum() + cache.length)
    outer = Counted(lambda cache: (inner(cache), unproved)[0])
    for count in (1, 2, 3, 4):
        cache = after(layer, count)
        assert float(outer(cache)) == pytest.approx(after(layer, count).keys.asnumpy().sum() + count, abs=1e-12)


def test_a_length_that_is_raised_in_place_shows_zeros(hybridize):
    layer = attention()
    layer.hybridize(hybridize, strict=True)
    cache = after(layer, 2)
    layer(tokens(2, 6), cache=cache)
    cache.length[...] = 4
    _, new = layer(tokens(4), cache=cache)
    assert (int(new.length), new.keys.any((0, 1, 3)).tolist()) == (5, [1, 1, 0, 0, 1, 0, 0, 0])


def test_it_is_a_named_tuple_that_can_be_copied_and_pickled():
    layer = attention()
    cache = after(layer, 3)
    keys, values, length = cache
    assert (cache._fields, cache[0] is keys is cache.keys, cache[1:] == (values, length)) == (Modelled._fields, 1, 1)
    twins = [copy.copy(cache), copy.deepcopy(cache), pickle.loads(pickle.dumps(cache)), cache._make(cache)]
    layer(-tokens(3), cache=cache)
    for twin in (*twins, cache._replace(length=np.array(3, "int32")), cache._replace(length=np.array(3.0))):
        assert_continues(layer, twin, 3)
    assert b"buffers" not in pickle.dumps(cache)
    earlier = pickle.dumps(cache, 2).replace(b"nn.key_value_cache\n", b"nn.attention\n")
    assert b"nn.attention\nKeyValueCache" in earlier
    assert_continues(layer, pickle.loads(earlier), 3)


def test_threads_continue_one_cache_each_in_its_own_way(hybridize):
    layer, barrier = attention(), threading.Barrier(4)
    layer.hybridize(hybridize, strict=True)
    shared = [after(layer, 2, capacity=4096) for _ in range(5)]  # so large that a step lets go of the GIL

    def continued(factor):
        found = []
        for cache in shared:
            barrier.wait(20)
            found.append(layer(tokens(3), cache=layer(tokens(2) * factor, cache=cache)[1])[0].asnumpy())
            assert not cache.keys[:, :, 2:4].any()
        return found

    with ThreadPoolExecutor(4) as pool:
        for factor, found in enumerate(list(pool.map(continued, range(4)))):
            expected = layer(np.concatenate([tokens(0, 2), tokens(2) * factor, tokens(3)], 1))[:, -1:].asnumpy()
            assert_allclose(found, [expected] * len(shared), 0, 1e-12)


def test_gradients_reach_the_fields_of_a_cache_that_was_filled_without_recording(hybridize):
    layer, gradients = attention(), []
    layer.hybridize(hybridize, strict=True)
    for cache in (after(layer, 3, capacity=4), copy.deepcopy(after(layer, 3, capacity=4))):
        cache.values.attach_grad()
        with autograd.record():
            output, _ = layer(tokens(4), cache=layer(tokens(3), cache=cache)[1].reorder([0, 0]))
        output.backward()
        gradients.append(cache.values.grad.asnumpy())
    assert_array_equal(*gradients)
    assert gradients[0].any((1, 3)).tolist() == [[1, 1, 1, 0], [0, 0, 0, 0]]


def test_a_search_for_nan_does_not_see_unused_places():
    layer = attention()
    leave_nan_in_free_memory(2)
    cache = after(layer, 2, capacity=6)
    with autograd.detect_anomaly():
        assert_continues(layer, layer(tokens(2), cache=cache.reorder([0, 1]))[1], 3)


@pytest.mark.parametrize("loop", ["foreach", "while_loop"])
def test_loops_carry_a_cache_that_does_not_grow_in_a_graph(loop, hybridize):
    layer = attention()

    def decoded(x, cache):
        if loop == "foreach":
            return npx.foreach(lambda row, cache: layer(row[:, None], cache=cache), x.swapaxes(0, 1), cache)

        def body(step, cache):
            output, cache = layer(x[:, step][:, None], cache=cache)
            return output, (step + 1, cache)

        outputs, (_, last) = npx.while_loop(lambda step, _: step < 4, body, (np.array(0, "int64"), cache), 4)
        return outputs, last

    net = Counted(decoded, hybridize)
    for _ in range(2):
        outputs, cache = net(tokens(2, 6), after(layer, 2))
        assert_allclose(outputs[:, :, 0].swapaxes(0, 1).asnumpy(), layer(tokens(0, 6))[:, 2:].asnumpy(), 0, 1e-12)
        assert_continues(layer, cache, 6)
    if hybridize:
        assert (net.runs, f"{loop} at" in net.explain()) == (1, True)
        with pytest.raises(ValueError, match="capacity of 5 tokens, but would need 6; it cannot grow here"):
            net(tokens(2, 6), after(layer, 2, capacity=5))
        assert_continues(layer, net(tokens(2, 6), after(layer, 2, capacity=5).reserve(4))[1], 6)


@pytest.mark.parametrize("per_sample", [False, True])
def test_an_exported_block_takes_a_cache_that_does_not_grow(per_sample, tmp_path):
    layer = attention()
    net, cache = Counted(lambda x, cache: layer(x, cache=cache)), after(layer, 2, capacity=3, per_sample=per_sample)
    net.layer = layer
    expected, full = net(tokens(2), cache)
    imported = gluon.SymbolBlock.imports(*net.export(tmp_path / "net")[:1], None, tmp_path / "net-0000.params")
    output, fields = imported(tokens(2), cache)
    for found, wanted in zip((output, *fields), (expected, *full), strict=True):
        assert_allclose(found.asnumpy(), wanted.asnumpy(), 0, 1e-12)
    with pytest.raises(ValueError, match="capacity of 3 tokens, but would need 4"):
        imported(tokens(3), full)


def test_onnx_takes_lengths_for_each_sample(tmp_path):
    layer = ready(nn.MultiHeadAttention(UNITS, HEADS, causal=True), x := tokens(0, 3).astype("float32"))
    net = Model(lambda self, x, valid, cache: self.layer(x, valid_length=valid, cache=cache), layer=layer)
    _, cache = net(x, np.array([3, 1], "int64"), layer.begin_cache(2, 7, per_sample=True))
    inputs = x, np.array([5, 4], "int64"), cache
    mx.onnx.export(net, tmp_path / "net.onnx", *inputs)
    for found, expected in zip(session_for(tmp_path / "net.onnx")(inputs), flat(net(*inputs)), strict=True):
        assert_allclose(found, expected.asnumpy(), 0, 1e-5)


class Adapted(gluon.HybridBlock):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def test_wrapped_layers_begin_a_cache_that_takes_the_dtype_of_its_first_keys(hybridize):
    layer = attention()
    layer.output, layer.key = Adapted(layer.output), Adapted(layer.key)
    layer.hybridize(hybridize, strict=True)
    assert (layer.begin_cache(2).keys.dtype, layer.begin_cache(2).capacity) == ("float64", 64)
    assert layer.begin_cache(2, dtype="float16").keys.dtype == "float16"
    cache = after(layer, 3, capacity=4, dtype="float16")
    assert (cache.keys.dtype, cache.capacity) == ("float64", 4)
    assert_continues(layer, cache, 3)
    with pytest.raises(TypeError, match="the keys are float64, but the cache holds 2 tokens of float32"):
        layer(tokens(2), cache=layer.begin_cache(2, 4, dtype="float32")._replace(length=np.array(2, "int64")))


@pytest.mark.parametrize("is_recording", [False, True])
@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda c: c._replace(length=np.array(-1, "int64")), ValueError, "cannot be negative, but is -1"),
        (lambda c: c._replace(length=np.array(9, "int64")), ValueError, "capacity of 8 tokens, but would need 10"),
        (lambda c: c._replace(length=np.array([1, 1, 1])), ValueError, r"a length that is 0-d or of \(batch,\)"),
        (lambda c: c._replace(length=2), TypeError, "must hold three arrays, not ndarray, ndarray, int"),
        (lambda c: c._replace(length=np.array(True)), TypeError, "must be a whole number, not bool"),
        (lambda c: c._replace(values=c.values[:, :, :4]), ValueError, "needs keys and values of"),
        (lambda c: c.reorder([0, 2]), IndexError, "2"),
        (lambda c: c.reorder(np.array([True, False])), ValueError, "needs a vector of integers, not bool"),
        (lambda c: c.reorder([0.5, 1]), ValueError, "needs a vector of integers"),
        (lambda c: c.reserve(-1), ValueError, "at least 0, not -1"),
    ],
)
def test_mistakes_are_explained(mistake, error, message, is_recording, hybridize):
    layer = attention()
    layer.hybridize(hybridize, strict=True)
    with pytest.raises(error, match=message), autograd.record() if is_recording else autograd.pause():
        layer(tokens(2), cache=mistake(after(layer, 2)))
