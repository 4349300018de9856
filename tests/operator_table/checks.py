"""The checks that an entry goes through."""

import functools
import random

import numpy
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.backends.dtypes import finfo, is_float

LAYOUTS = ("contiguous", "transposed", "strided", "reversed")
# In epsilons of the dtype, relative to the largest value. float16 is computed in float32, so little adds up.
TOLERANCES = {"float64": 32, "float32": 16, "float16": 2, "bfloat16": 2}


def laid_out(values, layout):
    """An array of these values with the named kind of strides."""
    if layout == "transposed":
        return np.asarray(values.T.copy()).T
    if layout == "reversed":
        backwards = (..., *[slice(None, None, -1)] * values.ndim)
        return np.asarray(values[backwards].copy())[backwards]
    if layout == "strided":
        return np.asarray(numpy.stack([numpy.ones_like(values), values], -1))[..., 1]
    return np.asarray(values)


def inputs_for(entry, dtype):
    rng = numpy.random.default_rng(0)
    return [operand.values(rng, dtype) for operand in entry.operands]


def assert_close(actual, expected, note=""):
    assert actual.shape == expected.shape, f"{note}: shape {actual.shape}, expected {expected.shape}"
    bound = TOLERANCES[actual.dtype.name] * float(finfo(actual.dtype).eps)
    scale = numpy.abs(expected).max(initial=1, where=numpy.isfinite(expected))
    if not (abs(actual.astype(float) - expected) <= bound * float(scale)).all():
        assert_allclose(actual.astype(float), expected, rtol=0, atol=bound * float(scale), err_msg=note)


def assert_equal(actual, expected, note):
    """NumPy's assertions are slow, so here and above they only get the doubtful cases."""
    if (actual.shape, actual.dtype, actual.tobytes()) != (expected.shape, expected.dtype, expected.tobytes()):
        assert_array_equal(actual, expected, note, strict=True)


def _listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def _run(entry, arrays, block=None):
    mx.random.seed(1)
    with autograd.train_mode() if entry.training else autograd.predict_mode():
        return _listed(entry.call(entry.function, *arrays) if block is None else block(*arrays))


def _reference(entry, inputs, function=None):
    function = function or entry.reference
    if function is None:
        return [y.asnumpy() for y in _run(entry, [np.asarray(x) for x in inputs])]
    with numpy.errstate(all="ignore"):
        results = _listed(entry.call(function, *(x.astype(float) if is_float(x.dtype) else x for x in inputs)))
        if is_float(results[0].dtype) and results[0].dtype != float:  # as NumPy's exp of int8 is
            results = _listed(entry.call(function, *(x.astype(float) for x in inputs)))
    return list(map(numpy.asarray, results))


def check_values(entry, dtype, layouts=LAYOUTS):
    inputs = inputs_for(entry, dtype)
    expected = _reference(entry, inputs)
    for layout in layouts:
        note, arrays = f"{dtype}, {layout}", [laid_out(x, layout) for x in inputs]
        for result, wanted in zip(_run(entry, arrays), expected, strict=True):
            usual = wanted.dtype if not is_float(wanted.dtype) else dtype if "float" in dtype else "float32"
            assert result.dtype == (entry.result or usual), f"{note}: the result is {result.dtype}"
            if entry.exact or not is_float(result.dtype):
                assert_equal(result.asnumpy(), wanted.astype(result.dtype), note)
            else:
                assert_close(result.asnumpy(), wanted, note)
            aliases = any(numpy.shares_memory(result._footprint(), x._footprint()) for x in arrays)
            if not entry.view:
                assert result._footprint().flags.c_contiguous, f"{note}: the result is not C-contiguous"
                assert not aliases, f"{note}: the result shares an input's memory"
            elif layout == "contiguous" and result.size:
                assert aliases, f"{note}: the result is a copy"
        for array, x in zip(arrays, inputs, strict=True):
            assert_equal(array.asnumpy(), x, f"{note}: an input changed")


@functools.lru_cache(8)
def _cotangent(index, shape):
    """Quarters, which every float holds exactly."""
    return numpy.random.default_rng(index).choice([-1.25, -0.5, 0.25, 0.75, 1, 1.5], shape)


def _variables(entry):
    return [position for position, operand in enumerate(entry.operands) if operand.dtype is None]


def differentiate(entry, inputs, layout="contiguous", block=None):
    """The results, and the gradient of each input that takes one."""
    arrays = [laid_out(x, layout) for x in inputs]
    variables = [arrays[position] for position in _variables(entry)]
    for x in variables:
        x.attach_grad()
    with autograd.record():
        results = _run(entry, arrays, block)
        results = results if entry.derivative is None else [y + 0 * arrays[0] for y in results]
    cotangents = [laid_out(numpy.asarray(_cotangent(i, y.shape)), layout) for i, y in enumerate(results)]
    autograd.backward(results, cotangents)
    return [y.asnumpy() for y in results], [x.grad.asnumpy() for x in variables]


def check_finite_differences(entry, step=1e-6):
    """Along random directions, each of which moves every element of one input."""
    inputs, rng = inputs_for(entry, "float64"), numpy.random.default_rng(1)
    for position, gradient in zip(_variables(entry), differentiate(entry, inputs)[1], strict=True):
        for _ in range(2):
            direction = rng.uniform(0.5, 1, gradient.shape) * rng.choice([-1, 1], gradient.shape)
            above, below = (
                _reference(
                    entry,
                    [numpy.asarray(x + h * direction) if i == position else x for i, x in enumerate(inputs)],
                    entry.derivative,
                )
                for h in (step, -step)
            )
            derivative = sum(
                ((high.astype(float) - low) * _cotangent(i, high.shape)).sum() / (2 * step)
                for i, (high, low) in enumerate(zip(above, below, strict=True))
            )
            bound = 1e-7 * (1 + numpy.linalg.norm(gradient))
            assert_allclose((gradient * direction).sum(), derivative, rtol=0, atol=bound, err_msg=f"input {position}")


def _directional_derivative(entry, inputs, directions, block):
    """The gradients' component along `directions`, and the variables. Squaring makes the cotangents vary too."""
    arrays = [np.asarray(x) for x in inputs]
    variables = [arrays[position] for position in _variables(entry)]
    for x in variables:
        x.attach_grad()
    with autograd.record():
        results = [y.astype("float64") for y in _run(entry, arrays, block)]
        loss = sum((np.square(y + _cotangent(i, y.shape)).sum() for i, y in enumerate(results)), 0 * variables[0].sum())
        gradients = autograd.grad(loss, variables, create_graph=True)
        return sum((g * direction).sum() for g, direction in zip(gradients, directions, strict=True)), variables


def has_second_derivatives(entry):
    """An entry with a `derivative` has a gradient that is not the derivative of its own values."""
    return "float64" in entry.dtypes and entry.derivative is None and bool(_variables(entry))


def check_second_derivatives(entry, step=1e-6):
    """Against finite differences of the first ones, imperative and hybridized."""
    inputs, rng, block = inputs_for(entry, "float64"), numpy.random.default_rng(2), _Block(entry)
    block.hybridize()
    first, second = ({i: rng.uniform(-1, 1, inputs[i].shape) for i in _variables(entry)} for _ in range(2))
    above, below = (
        float(
            _directional_derivative(
                entry,
                [x + h * second.get(i, 0) if i in second else x for i, x in enumerate(inputs)],
                first.values(),
                None,
            )[0]
        )
        for h in (step, -step)
    )
    for runner in (None, block):
        derivative, variables = _directional_derivative(entry, inputs, first.values(), runner)
        curvatures = [g.asnumpy() for g in autograd.grad(derivative, variables)]
        found = sum((g * direction).sum() for g, direction in zip(curvatures, second.values(), strict=True))
        bound = 1e-6 * (1 + abs(above) + sum(map(numpy.linalg.norm, curvatures)))
        assert_allclose(found, (above - below) / (2 * step), rtol=0, atol=bound, err_msg=f"hybridized: {bool(runner)}")


def check_gradients(entry, dtype, layouts=LAYOUTS):
    """Against the contiguous float64 ones, which finite differences vouch for."""
    inputs = inputs_for(entry, dtype)
    expected = differentiate(entry, [x.astype(float) if is_float(x.dtype) else x for x in inputs])[1]
    for layout in layouts:
        for position, (actual, wanted) in enumerate(
            zip(differentiate(entry, inputs, layout)[1], expected, strict=True)
        ):
            assert actual.dtype == dtype, f"input {position} of {dtype} has a gradient of {actual.dtype}"
            assert_close(actual, wanted, f"{dtype}, {layout}, input {position}")


def check_gradients_across_devices(entry, dtype):
    """Against the CPU's in float64. A random entry draws other numbers there, so finite differences stand in."""
    if entry.reference is None and dtype == "float64":
        return check_finite_differences(entry)
    inputs = inputs_for(entry, dtype)
    with mx.cpu():
        expected = differentiate(entry, [x.astype(float) if is_float(x.dtype) else x for x in inputs])[1]
    for position, (actual, wanted) in enumerate(zip(differentiate(entry, inputs)[1], expected, strict=True)):
        assert_close(actual, wanted, f"{dtype}, input {position}")


class _Call:
    """Guards would not prove an entry, which also holds its reference."""

    __glueball_unguarded__ = True

    def __init__(self, entry):
        self.entry = entry

    def run(self, inputs):
        return self.entry.call(self.entry.function, *inputs)


class _Block(gluon.HybridBlock):
    def __init__(self, entry):
        super().__init__()
        self._call = _Call(entry)

    def forward(self, *inputs):
        return self._call.run(inputs)


class _RetracedBlock(_Block):
    def forward(self, *inputs):
        random.getstate()
        return super().forward(*inputs)


def check_retraced(entry, dtype):
    """The same bits. A gradient whose terms come from several plans may be added up in another order."""
    _compare_modes(entry, dtype, "contiguous", assert_equal, entry.rewritten, _RetracedBlock, _assert_within_promise)


def check_hybridized(entry, dtype, layout):
    """The same bits as imperative mode, when tracing and when replaying on other values. A fallback warns."""
    _compare_modes(entry, dtype, layout, assert_equal, exact=entry.rewritten)
    if entry.rewritten:
        _compare_modes(entry, dtype, layout, _assert_within_promise, exact=False)


def _outcome(entry, inputs, block):
    try:
        if inputs and is_float(inputs[0].dtype) and _variables(entry):
            results, gradients = differentiate(entry, inputs, block=block)
            return results + gradients
        return [y.asnumpy() for y in _run(entry, list(map(np.asarray, inputs)), block)]
    except Exception as error:
        return type(error)


def check_other_sizes(entry, dtype):
    """One block meets larger and smaller sizes, equal ones, 1 and 0. It gives imperative mode's bits, or its error."""
    block, rng = _Block(entry), numpy.random.default_rng(3)
    block.hybridize(exact=True)
    present = sorted({size for operand in entry.operands for size in operand.shape})
    changes = [{}, {size: size + (size > 1) for size in present}, dict.fromkeys(present, 3)]
    changes += [{size: new} for size, new in zip(rng.permutation(present * 3).tolist(), (1, 0, 7), strict=False)]
    for change in changes:
        operands = [x._replace(shape=tuple(change.get(size, size) for size in x.shape)) for x in entry.operands]
        inputs = [operand.values(rng, dtype) for operand in operands]
        actual, expected = (_outcome(entry, inputs, runner) for runner in (block, None))
        if isinstance(actual, type) or isinstance(expected, type):
            assert actual is expected, f"with the sizes {change}"
            continue
        for position, (ours, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert_equal(ours, wanted, f"with the sizes {change}, value {position}")


def _assert_within_promise(actual, expected, note):
    assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max(initial=0), err_msg=note)


def _compare_modes(entry, dtype, layout, compare, exact, kind=_Block, compare_gradients=None):
    block = kind(entry)
    block.hybridize(exact=exact)
    first = inputs_for(entry, dtype)
    for inputs in (first, [numpy.roll(x, 1) for x in first]):
        arrays = [laid_out(x, layout) for x in inputs]
        actual, expected = ([y.asnumpy() for y in _run(entry, arrays, runner)] for runner in (block, None))
        values = 2 * len(actual)
        if "float" in dtype:
            for found, runner in ((actual, block), (expected, None)):
                results, gradients = differentiate(entry, inputs, layout, runner)
                found += results + gradients
        for position, (ours, wanted) in enumerate(zip(actual, expected, strict=True)):
            check = compare if position < values else compare_gradients or compare
            check(ours, wanted, f"{dtype}, {layout}, value {position}")


def check_bfloat16(entry, layout="contiguous"):
    """All that an entry goes through in float16."""
    check_values(entry, "bfloat16", [layout])
    if entry.reference or entry.function is npx.dropout:
        check_gradients(entry, "bfloat16", [layout])
    check_hybridized(entry, "bfloat16", layout)
