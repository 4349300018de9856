"""Random calls of attention, and their results and gradients in float64 NumPy."""

import functools
from dataclasses import dataclass, replace

import ml_dtypes  # noqa: F401  (which tells NumPy of bfloat16)
import numpy
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np, npx
from glueball.nd.ops.nn.attention import attention_in_ranges

# Around the lanes of vectors, the rows of panels and groups, and the blocks of keys.
TOKENS = [1, 1, 2, 3, 7, 16, 17, 30, 65, 97, 130]
WIDTHS = [1, 3, 8, 16, 20, 32, 64]
BOUNDS = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def laid_out(x, layout):
    """The same values as a view: of split heads, transposed, or backwards with gaps."""
    if layout == 1 and x.ndim == 4:
        return x.swapaxes(1, 2).copy().swapaxes(1, 2)
    if layout == 2:
        return x.T.copy().T
    return np.repeat(x[..., ::-1], 2, -1)[..., ::-2] if layout == 3 and x.ndim else x


@dataclass
class Case:
    """`floats` are the query, the key, the value and perhaps the bias, in float64 but rounded to their `dtypes`."""

    floats: list
    dtypes: list
    cotangent: numpy.ndarray
    starts: numpy.ndarray | None = None
    stops: numpy.ndarray | None = None
    mask: numpy.ndarray | None = None
    scale: float | None = None
    rate: float = 0.0
    layouts: tuple = (0,) * 6

    @property
    def shape(self):
        return (*self.floats[0].shape[:3], self.floats[1].shape[2])

    def visible(self):
        visible, places = numpy.ones(self.shape, bool), numpy.arange(self.shape[3])
        if self.starts is not None:
            visible &= places >= numpy.atleast_2d(self.starts)[:, None, :, None]
        if self.stops is not None:
            visible &= places < numpy.atleast_2d(self.stops)[:, None, :, None]
        for limit in (self.mask, *(bias != -numpy.inf for bias in self.floats[3:])):
            visible &= True if limit is None else limit
        return visible

    def outcome(self, function=attention_in_ranges):
        """The result and the gradient of each of the floats."""
        floats = [np.array(x, dtype) for x, dtype in zip(self.floats, self.dtypes, strict=True)]
        starts, stops, mask = (x if x is None else np.array(x, x.dtype) for x in (self.starts, self.stops, self.mask))
        for x in floats:
            x.attach_grad()
        mx.random.seed(5)
        with autograd.record():
            query, key, value, bias, *_ = *map(laid_out, floats, self.layouts), None
            mask = mask if mask is None else laid_out(mask, self.layouts[4])
            out = function(query, key, value, starts, stops, mask, bias, self.scale, self.rate)
        assert out.dtype == self.dtypes[0]
        out.backward(laid_out(np.array(self.cotangent, out.dtype), self.layouts[5]))
        return [x.asnumpy().astype("float64") for x in (out, *(x.grad for x in floats))]

    def expected(self):
        """For finite tokens."""
        (query, key, value, *bias), g, visible = self.floats, self.cotangent, self.visible()
        group, scale = query.shape[1] // key.shape[1], query.shape[3] ** -0.5 if self.scale is None else self.scale
        key, value = (numpy.repeat(x, group, 1) for x in (key, value))
        scores = numpy.where(visible, query @ key.mT * scale + sum(bias), -numpy.inf)
        weights = numpy.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
        weights /= numpy.maximum(weights.sum(-1, keepdims=True), 1e-300)
        mx.random.seed(5)
        factors = npx.dropout(np.ones(self.shape, "float64"), self.rate, mode="always").asnumpy()
        of_weights = g @ value.mT * factors
        of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdims=True))
        of_tokens = [of_scores.mT @ query * scale, (weights * factors).mT @ g]
        of_tokens = [x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in of_tokens]
        of_bias = [summed_to(of_scores, x.shape) for x in bias]
        return [weights * factors @ value, of_scores @ key * scale, *of_tokens, *of_bias]

    def check(self, function=attention_in_ranges):
        actual, expected = self.outcome(function), self.expected()
        for ours, wanted, dtype in zip(actual, expected, [self.dtypes[0], *self.dtypes], strict=True):
            bound = BOUNDS[dtype] * max(abs(wanted).max(initial=0), 4)  # some gradients are sums that cancel
            assert_allclose(ours, wanted, rtol=0, atol=bound, equal_nan=False)


def summed_to(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def broadcasting(rng, shape):
    return tuple(size if rng.random() < 0.6 else 1 for size in shape)[rng.choice([0, 0, 1, 2]) :]


def random_ranges(rng, batch, queries, keys):
    own, kind = numpy.arange(keys - queries, keys), rng.integers(6)
    if kind == 0:
        return None, None
    if kind == 1:
        return None, rng.integers(0, keys + 2, (batch, 1))
    if kind == 2:
        return own - rng.integers(0, keys), own + rng.integers(1, 3)
    if kind == 3:  # packed sequences
        edges = numpy.concatenate([[-queries], numpy.cumsum(rng.integers(1, 40, keys))])
        sequence = numpy.searchsorted(edges, own, "right")
        return edges[sequence - 1], edges[sequence]
    if kind == 4:
        return rng.choice([-(2**63), 0, keys // 2, 2**63 - 1], (batch, queries)), None
    return rng.integers(-3, keys, (batch, queries)), rng.integers(-1, keys + 3, (1, queries))


def random_mask(rng, shape):
    mask = rng.random(broadcasting(rng, shape)) < rng.choice([0.1, 0.7, 1])
    first, end = numpy.sort(rng.integers(0, mask.shape[-1] + 1, 2))
    mask[..., first:end] &= rng.random() < 0.5  # so that whole blocks are hidden
    return mask


def random_case(seed, queries=TOKENS, keys=(*TOKENS, 200, 450), widths=WIDTHS, dtypes=None):
    rng = numpy.random.default_rng(seed)
    batch, key_heads, group = rng.integers(1, 4, 3).tolist()
    queries, keys, width, value_width = (int(rng.choice(sizes)) for sizes in (queries, keys, widths, widths))
    shape = (batch, key_heads * group, queries, keys)
    narrow = str(rng.choice(["float16", "bfloat16"]))
    choices = [["float32"] * 4, ["float32"] * 4, ["float64"] * 4, [narrow] * 4, ["float32", narrow, narrow, "float32"]]
    dtypes = dtypes or choices[rng.integers(len(choices))]
    shapes = [(*shape[:3], width), (batch, key_heads, keys, width), (batch, key_heads, keys, value_width)]
    shapes += [broadcasting(rng, shape)] * (rng.random() < 0.4)
    rounded = functools.partial(rounded_normals, rng)
    floats = list(map(rounded, shapes, dtypes))
    for bias in floats[3:]:
        bias[rng.random(bias.shape) < rng.choice([0, 0.3])] = -numpy.inf
    return Case(
        floats,
        dtypes[: len(floats)],
        rounded((*shape[:3], value_width), dtypes[0]),
        *random_ranges(rng, batch, queries, keys),
        mask=random_mask(rng, shape) if rng.random() < 0.4 else None,
        scale=[None, None, 0.3, -0.1][rng.integers(4)],
        rate=[0.0, 0.0, 0.3][rng.integers(3)],
        layouts=tuple(rng.choice([0, 0, 1, 1, 2, 3], 6).tolist()),
    )


def rounded_normals(rng, shape, dtype):
    return rng.normal(size=shape).astype(dtype).astype("float64")


def plain_case(batch, heads, key_heads, queries, keys, width, bias=None, dtype="float32", **options):
    rng = numpy.random.default_rng(0)
    shapes = [(batch, heads, queries, width), *[(batch, key_heads, keys, width)] * 2, *[bias] * (bias is not None)]
    floats = [rounded_normals(rng, shape, dtype) for shape in shapes]
    return Case(floats, [dtype] * len(floats), rounded_normals(rng, shapes[0], dtype), **options)


def check_spoiled(seed, case, bad, function=attention_in_ranges, bound=0):
    """Puts `bad` in some tokens and all that are hidden. The rest has to stay within `bound` of what it was."""
    rng = numpy.random.default_rng(seed)
    group, visible = case.shape[1] // case.floats[1].shape[1], case.visible()
    flags = [rng.random(x.shape[:3]) < min(0.2, 1 / x.shape[2]) for x in case.floats[:3]]
    flags[1] |= ~visible.any(2).reshape(len(visible), -1, group, case.shape[3]).any(2)
    bad_keys = numpy.repeat(flags[1] | flags[2], group, 1)
    is_spoiled = (visible & (flags[0][..., None] | bad_keys[:, :, None])).any(-1)
    spoiled = replace(case, floats=[x.copy() for x in case.floats])
    for x, is_bad in zip(spoiled.floats, flags, strict=False):
        x[is_bad, rng.integers(x.shape[3])] = bad

    # Where a loss reads a spoiled query, all that the query sees gets NaN, and nothing else does.
    _, of_query, of_key, of_value, *_ = spoiled.outcome(function)
    is_reached = (visible & is_spoiled[..., None]).reshape(len(visible), -1, group * case.shape[2], case.shape[3])
    assert_array_equal(numpy.isnan(of_query).any(-1), is_spoiled)
    assert_array_equal(numpy.isnan(of_key).any(-1), is_reached.any(2))
    assert_array_equal(numpy.isnan(of_value).any(-1), is_reached.any(2))

    case.cotangent[is_spoiled] = 0
    (out, *gradients), (clean, *expected) = spoiled.outcome(function), case.outcome(function)
    assert_allclose(out, numpy.where(is_spoiled[..., None], numpy.nan, clean), rtol=0, atol=bound)
    for ours, wanted in zip(gradients, expected, strict=True):
        assert_allclose(ours, wanted, rtol=0, atol=bound)
