"""Elementwise functions."""

from glueball.nd.ops.bits import bitwise_count as bitwise_count
from glueball.nd.ops.logic import (
    allclose as allclose,
    array_equal as array_equal,
    array_equiv as array_equiv,
    isclose as isclose,
    iscomplex as iscomplex,
    iscomplexobj as iscomplexobj,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    isrealobj as isrealobj,
)
from glueball.nd.ops.math.complex_numbers import (
    angle as angle,
    imag as imag,
    real as real,
    real_if_close as real_if_close,
)
from glueball.nd.ops.math.exponents import (
    cbrt as cbrt,
    exp2 as exp2,
    float_power as float_power,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
)
from glueball.nd.ops.math.floating_point import (
    copysign as copysign,
    fabs as fabs,
    frexp as frexp,
    ldexp as ldexp,
    nextafter as nextafter,
    signbit as signbit,
    spacing as spacing,
)
from glueball.nd.ops.math.miscellaneous import (
    fmax as fmax,
    fmin as fmin,
    gcd as gcd,
    heaviside as heaviside,
    lcm as lcm,
    nan_to_num as nan_to_num,
)
from glueball.nd.ops.math.rounding import divmod as divmod, fmod as fmod, modf as modf, round as round, trunc as trunc
from glueball.nd.ops.math.special import i0 as i0, sinc as sinc
from glueball.nd.ops.math.trigonometry import (
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    cosh as cosh,
    deg2rad as deg2rad,
    hypot as hypot,
    rad2deg as rad2deg,
    sinh as sinh,
    tan as tan,
)
from glueball.nd.ops.primitives.elementwise import (
    absolute as absolute,
    add as add,
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    clip as clip,
    conjugate as conjugate,
    cos as cos,
    divide as divide,
    equal as equal,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    invert as invert,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    positive as positive,
    power as power,
    reciprocal as reciprocal,
    remainder as remainder,
    right_shift as right_shift,
    rint as rint,
    sign as sign,
    sin as sin,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tanh as tanh,
)

# Other names for the same functions.
abs = absolute
acos = arccos
acosh = arccosh
around = round
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_not = invert
bitwise_right_shift = right_shift
conj = conjugate
degrees = rad2deg
fix = trunc
mod = remainder
pow = power
radians = deg2rad
true_divide = divide
