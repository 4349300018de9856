"""NumPy's functions on Glueball's arrays."""

from typing import TYPE_CHECKING

from numpy import (
    bool as bool,
    bool_ as bool_,
    byte as byte,
    cdouble as cdouble,
    complex64 as complex64,
    complex128 as complex128,
    complexfloating as complexfloating,
    csingle as csingle,
    double as double,
    dtype as dtype,
    e as e,
    euler_gamma as euler_gamma,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    floating as floating,
    generic as generic,
    get_printoptions as get_printoptions,
    half as half,
    inexact as inexact,
    inf as inf,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    int_ as int_,
    intc as intc,
    integer as integer,
    intp as intp,
    isscalar as isscalar,
    long as long,
    longlong as longlong,
    nan as nan,
    ndindex as ndindex,
    newaxis as newaxis,
    number as number,
    pi as pi,
    printoptions as printoptions,
    s_ as s_,
    set_printoptions as set_printoptions,
    short as short,
    signedinteger as signedinteger,
    single as single,
    ubyte as ubyte,
    uint as uint,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    uintc as uintc,
    uintp as uintp,
    ulong as ulong,
    ulonglong as ulonglong,
    unsignedinteger as unsignedinteger,
    ushort as ushort,
)

from glueball.nd.core import on_demand as _on_demand
from glueball.nd.core.asarray import array as array, asarray as asarray, ascontiguousarray as ascontiguousarray
from glueball.nd.core.views import (
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    moveaxis as moveaxis,
    ravel as ravel,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    swapaxes as swapaxes,
    transpose as transpose,
)
from glueball.nd.exports import export_all as _export_all
from glueball.nd.files import numpy_io as _numpy_io
from glueball.nd.files.numpy_io import savetxt as savetxt, savez_compressed as savez_compressed
from glueball.nd.files.text import fromiter as fromiter, genfromtxt as genfromtxt, loadtxt as loadtxt
from glueball.nd.interop.dlpack import (
    from_dlpack as from_dlpack,
    frombuffer as frombuffer,
    may_share_memory as may_share_memory,
    shares_memory as shares_memory,
)
from glueball.nd.interop.printing import array2string as array2string, array_repr as array_repr, array_str as array_str
from glueball.nd.ops.bits import bitwise_count as bitwise_count, packbits as packbits, unpackbits as unpackbits
from glueball.nd.ops.creation.grids import (
    c_ as c_,
    fromfunction as fromfunction,
    indices as indices,
    ix_ as ix_,
    meshgrid as meshgrid,
    mgrid as mgrid,
    ogrid as ogrid,
    r_ as r_,
)
from glueball.nd.ops.creation.matrices import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    eye as eye,
    tri as tri,
    tril as tril,
    triu as triu,
    vander as vander,
)
from glueball.nd.ops.creation.ranges import geomspace as geomspace, linspace as linspace, logspace as logspace
from glueball.nd.ops.dtypes import (
    astype as astype,
    can_cast as can_cast,
    errstate as errstate,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    issubdtype as issubdtype,
    min_scalar_type as min_scalar_type,
    promote_types as promote_types,
    result_type as result_type,
)
from glueball.nd.ops.functional import (
    apply_along_axis as apply_along_axis,
    apply_over_axes as apply_over_axes,
    piecewise as piecewise,
)
from glueball.nd.ops.indexing.index_arrays import (
    diag_indices as diag_indices,
    diag_indices_from as diag_indices_from,
    ravel_multi_index as ravel_multi_index,
    tril_indices as tril_indices,
    tril_indices_from as tril_indices_from,
    triu_indices as triu_indices,
    triu_indices_from as triu_indices_from,
    unravel_index as unravel_index,
)
from glueball.nd.ops.indexing.inserting import (
    copyto as copyto,
    fill_diagonal as fill_diagonal,
    place as place,
    put as put,
    put_along_axis as put_along_axis,
    putmask as putmask,
)
from glueball.nd.ops.indexing.selecting import (
    argwhere as argwhere,
    choose as choose,
    compress as compress,
    extract as extract,
    flatnonzero as flatnonzero,
    nonzero as nonzero,
    select as select,
    take_along_axis as take_along_axis,
    where as where,
)
from glueball.nd.ops.linalg.einsum import einsum as einsum
from glueball.nd.ops.linalg.matmul import dot as dot, matmul as matmul, tensordot as tensordot
from glueball.nd.ops.linalg.vector_products import (
    cross as cross,
    inner as inner,
    kron as kron,
    matvec as matvec,
    outer as outer,
    trace as trace,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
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
from glueball.nd.ops.manipulation.adding_removing import (
    append as append,
    delete as delete,
    insert as insert,
    trim_zeros as trim_zeros,
)
from glueball.nd.ops.manipulation.axes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    matrix_transpose as matrix_transpose,
    rollaxis as rollaxis,
    rot90 as rot90,
)
from glueball.nd.ops.manipulation.joining import (
    block as block,
    column_stack as column_stack,
    concatenate as concatenate,
    dstack as dstack,
    hstack as hstack,
    stack as stack,
    vstack as vstack,
)
from glueball.nd.ops.manipulation.shapes import ndim as ndim, shape as shape, size as size
from glueball.nd.ops.manipulation.splitting import (
    array_split as array_split,
    dsplit as dsplit,
    hsplit as hsplit,
    unstack as unstack,
    vsplit as vsplit,
)
from glueball.nd.ops.manipulation.tiling import (
    copy as copy,
    repeat as repeat,
    resize as resize,
    roll as roll,
    tile as tile,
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
    convolve as convolve,
    correlate as correlate,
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
from glueball.nd.ops.padding import pad as pad
from glueball.nd.ops.polynomials import (
    poly as poly,
    polyadd as polyadd,
    polyder as polyder,
    polydiv as polydiv,
    polyfit as polyfit,
    polyint as polyint,
    polymul as polymul,
    polysub as polysub,
    polyval as polyval,
    roots as roots,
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
from glueball.nd.ops.primitives.filling import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    full as full,
    full_like as full_like,
    identity as identity,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from glueball.nd.ops.primitives.take import take as take
from glueball.nd.ops.reductions.basic import (
    all as all,
    amax as amax,
    amin as amin,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from glueball.nd.ops.reductions.cumulative import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
)
from glueball.nd.ops.reductions.differences import (
    diff as diff,
    ediff1d as ediff1d,
    gradient as gradient,
    interp as interp,
    trapezoid as trapezoid,
    unwrap as unwrap,
)
from glueball.nd.ops.reductions.nan import (
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from glueball.nd.ops.sets import (
    intersect1d as intersect1d,
    isin as isin,
    setdiff1d as setdiff1d,
    setxor1d as setxor1d,
    union1d as union1d,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from glueball.nd.ops.sorting import (
    argpartition as argpartition,
    argsort as argsort,
    lexsort as lexsort,
    partition as partition,
    searchsorted as searchsorted,
    sort as sort,
)
from glueball.nd.ops.statistics.averages import average as average, corrcoef as corrcoef, cov as cov, ptp as ptp
from glueball.nd.ops.statistics.histograms import (
    bincount as bincount,
    digitize as digitize,
    histogram as histogram,
    histogram2d as histogram2d,
    histogram_bin_edges as histogram_bin_edges,
    histogramdd as histogramdd,
)
from glueball.nd.ops.statistics.quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    percentile as percentile,
    quantile as quantile,
)
from glueball.nd.ops.windows import (
    bartlett as bartlett,
    blackman as blackman,
    hamming as hamming,
    hanning as hanning,
    kaiser as kaiser,
)
from glueball.np import fft as fft, linalg as linalg, random as random
from glueball.pyx.array import ndarray as ndarray

load = _numpy_io.load_as_archive
save = _numpy_io.save_with_suffix
savez = _numpy_io.savez_with_suffix

# Other names for the same functions.
abs = absolute
acos = arccos
acosh = arccosh
around = round
asanyarray = asarray
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_not = invert
bitwise_right_shift = right_shift
concat = concatenate
conj = conjugate
degrees = rad2deg
fix = trunc
mod = remainder
permute_dims = transpose
pow = power
radians = deg2rad
row_stack = vstack
true_divide = divide

# MXNet's spellings, which NumPy 2 dropped.
NAN = NaN = nan
PINF, NINF = inf, -inf
PZERO, NZERO = 0.0, -0.0

_export_all(globals())

# ml_dtypes is slow to import, so this name waits for its first use, and `import *` leaves it out.
if TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16
else:
    __getattr__, __dir__ = _on_demand.attribute_functions(__name__, bfloat16="ml_dtypes:bfloat16")
