"""Every loop of every elementwise operator against the CPU's, on ordinary and special values."""

import collections
import itertools

import numpy
import pytest

import glueball as mx
from glueball import np
from glueball.backends.builder import Builder
from glueball.backends.lowering import pointwise
from glueball.nd.core.operator import OPERATORS, Elementwise

pytestmark = pytest.mark.gpu

DTYPES = [numpy.dtype(code) for code in "?bhiqBHIQefdFD"]
# These round, so the two devices may differ by a few units in the last place. All others must agree exactly.
ROUNDING = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2", "power", "cbrt"}
ROUNDING |= {"hypot", "erf", "sigmoid", "softplus", "deg2rad", "rad2deg", "arctan2"}
ROUNDING |= {f"{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")}
ROUNDING_IF_COMPLEX = ROUNDING | {"multiply", "square", "divide", "sqrt", "absolute", "sign"}
# A part of these is a difference of larger terms, so it is only as accurate as the whole number.
CANCELLING = {"multiply", "square", "divide", "power", "expm1"}


def loops_by_dtypes():
    """For each combination of dtypes that a loop takes, the operators and attributes that have one."""
    found = collections.defaultdict(dict)
    for op in OPERATORS.values():
        if type(op) is Elementwise:  # those of its subclasses are made of these loops
            count = sum(place >= 0 for place in op.places.values())
            for attrs in DTYPES if op.name in ("astype", "cast_to_integer") else [None]:
                for kinds in itertools.product(DTYPES, repeat=count):
                    try:
                        inputs = op.resolve(kinds, attrs)[0]
                    except TypeError:
                        continue
                    found[tuple(inputs)][op, attrs] = None
    return found


def kernels():
    """Loops whose operands are a dtype's own, and conditions, share a kernel."""
    grouped = collections.defaultdict(list)
    for dtypes, loops in loops_by_dtypes().items():
        name = "-".join(dict.fromkeys(dtype.name for dtype in dtypes[-2:]))
        grouped[name] += [(op, attrs, dtypes) for op, attrs in loops]
    return grouped


def reals(dtype, is_part):
    limits = numpy.finfo(dtype)
    largest, eps, overflow = float(limits.max), float(limits.eps), float(numpy.log(limits.max))
    sizes = [0.0, limits.smallest_subnormal, eps / 8, 0.5, 1, 1 + eps, 2, 3, 30.25, overflow + 0.5, largest, numpy.inf]
    if not is_part:
        sizes += [limits.tiny, 0.1, 1 - eps, 1.5, 2.5, 7, 255, 256.5, 2049, largest**0.5, largest**0.25, overflow - 1]
        sizes += [size for size in (2.0**31, 2.0**32, 2.0**63, 2.0**64) if size < largest]
    return numpy.array([*sizes, *(-size for size in sizes), numpy.nan], dtype)


def values(dtype):
    rng = numpy.random.default_rng(0)
    if dtype.kind == "b":
        return numpy.array([False, True])
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        small = numpy.array([0, 1, 2, 3, 6, 7, 8, 15, 16, 31, 32, 63, 64, 100, -1, -2, -3, -7, -64]).astype(dtype)
        ends = numpy.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
        return numpy.concatenate([small, ends, rng.integers(limits.min, limits.max, 8, dtype)])
    if dtype.kind == "f":
        return numpy.concatenate([reals(dtype, False), rng.normal(0, 3, 24).astype(dtype)])
    parts = reals(numpy.finfo(dtype).dtype, True)
    pairs = [*itertools.product(parts, parts), *rng.normal(0, 2, (48, 2))]
    return numpy.array(pairs, parts.dtype).view(dtype)[:, 0]


def operands_for(first, second):
    """A condition and all pairs of values; of complex numbers, a sample that has each beside every fifth."""
    a, b = (x.ravel() for x in numpy.meshgrid(values(first), values(second)))
    a, b = (x[::5] if first.kind == "c" else x for x in (a, b))
    return numpy.arange(len(a)) % 3 == 0, a, b


def results_on(device, loops, operands):
    arrays = [np.array(x, x.dtype, device=device) for x in operands]
    builder = Builder(device)
    writer = pointwise.PointwiseWriter(builder, operands[0].shape)
    condition, a, b = (writer.load(builder.input(x)) for x in arrays)
    taken = {1: [a], 2: [a, b], 3: [condition, a, b]}
    buffers = writer.finish([op.emit(writer, attrs, taken[len(dtypes)]) for op, attrs, dtypes in loops])
    program = builder.finish([pointwise.claim(builder, buffer) for buffer in buffers])
    return [result.asnumpy() for result in program(arrays, (device,) * len(loops))]


def parts_of(x):
    return numpy.stack([x.real, x.imag]) if x.dtype.kind == "c" else x[None]


def has_open_signs(loop, operands, limits):
    """C leaves them open beside NaN, and where an angle is infinite. In a power, rounding may decide them."""
    z = operands[0]
    if loop == "power":
        logarithm = operands[1] * numpy.log(z)
        last_place = numpy.exp(logarithm.real + numpy.log(limits.eps))
        is_in_range = (last_place > 0) & (last_place * (1 + abs(logarithm)) < numpy.inf)
        return ~(is_in_range & (limits.eps * abs(logarithm.imag) < 0.01))
    angle = (
        z.real if loop in ("sin", "cos", "tan") else z.imag if loop in ("exp", "exp2", "sinh", "cosh", "tanh") else 0
    )
    return numpy.isnan(z) | numpy.isinf(angle)


def differs(loop, actual, expected, operands):
    if expected.dtype.kind not in "fc":
        return actual != expected
    ours, theirs, inputs = parts_of(actual), parts_of(expected), numpy.concatenate(list(map(parts_of, operands)))
    is_complex, limits, slack = operands[0].dtype.kind == "c", numpy.finfo(expected.dtype), 0.0
    if loop in (ROUNDING_IF_COMPLEX if is_complex else ROUNDING):
        scale = abs(theirs.astype(float))
        if is_complex and loop in CANCELLING:
            scale = numpy.nan_to_num(scale, posinf=float(limits.max)).max(0)
        if is_complex and loop == "power":  # the exponential magnifies the rounding of its argument
            scale = scale * numpy.nan_to_num(1 + abs(operands[1] * numpy.log(operands[0].astype(complex))), nan=1)
        if loop.startswith("logaddexp") or (is_complex and loop in ("expm1", "log1p")):
            scale = numpy.maximum(scale, numpy.minimum(abs(inputs).max(0), 1))
        slack = (1 if limits.bits == 16 else 4) * (float(limits.eps) * scale + float(limits.smallest_subnormal))
    is_close = numpy.isfinite(theirs) & (abs(ours.astype(float) - theirs) <= slack)
    agrees = (ours == theirs) | is_close | (numpy.isnan(ours) & numpy.isnan(theirs))
    has_other_sign = (numpy.signbit(ours) != numpy.signbit(theirs)) & (ours == theirs)
    if is_complex and loop in ROUNDING:
        is_open = has_open_signs(loop, operands, limits)
        agrees |= is_open & (abs(ours) == abs(theirs))
        has_other_sign &= ~is_open
    if loop in ("fmax", "fmin") and not is_complex:  # of two zeros, NumPy's choice varies with the dtype and the place
        has_other_sign &= inputs.any(0)
    is_wrong = (~agrees | has_other_sign).any(0)
    if is_complex and loop in ("multiply", "square"):  # out of range, NumPy's depend on whether the processor fuses
        for x, y in itertools.product(inputs[:2], inputs[-2:]):
            is_in_range = (limits.tiny <= abs(x * y)) & (abs(x * y) <= limits.max)
            is_wrong &= is_in_range | (x == 0) | (y == 0) | ~numpy.isfinite(x) | ~numpy.isfinite(y)
    if is_complex and loop == "arccosh":  # C17 changed this one value, and NumPy's versions differ in it
        is_wrong &= ~((inputs[0] == 0) & numpy.isnan(inputs[1]))
    return is_wrong


KERNELS = kernels()


@pytest.mark.parametrize("name", KERNELS)
def test_each_loop_gives_the_result_of_the_cpu(name):
    loops, names = KERNELS[name], name.split("-")
    operands = operands_for(numpy.dtype(names[0]), numpy.dtype(names[-1]))
    found, faults = [results_on(device, loops, operands) for device in (mx.gpu(), mx.cpu())], []
    for (op, attrs, dtypes), actual, expected in zip(loops, *found, strict=True):
        assert actual.dtype == expected.dtype
        used = operands[1 : 1 + len(dtypes)]
        with numpy.errstate(all="ignore"):
            wrong = numpy.flatnonzero(differs(op.loop, actual, expected, used))
        cases = {f"{[x[i].item() for x in used]}: {actual[i]}, not {expected[i]}": None for i in wrong[:2000]}
        if cases:
            faults.append(f"{op.name} {attrs or ''} in {len(cases)} cases: {'; '.join(list(cases)[:5])}")
    assert not faults, "\n".join(faults)
