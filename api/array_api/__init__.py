"""The Array API standard on Glueball's arrays: what `x.__array_namespace__()` returns."""

from math import e as e, inf as inf, nan as nan, pi as pi

from glueball.array_api import fft as fft, linalg as linalg
from glueball.nd.core.asarray import array as array
from glueball.nd.exports import export_all as _export_all
from glueball.nd.interop.array_api.creation import *
from glueball.nd.interop.array_api.dtypes import (
    DTYPES as _DTYPES,
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    namespace_info as _namespace_info,
)
from glueball.nd.interop.array_api.elementwise import *
from glueball.nd.interop.array_api.linalg import (
    matmul as matmul,
    matrix_transpose as matrix_transpose,
    tensordot as tensordot,
    vecdot as vecdot,
)
from glueball.nd.interop.array_api.manipulation import *
from glueball.nd.interop.array_api.searching import *
from glueball.nd.interop.array_api.statistics import *
from glueball.nd.interop.array_api.versions import LATEST as _LATEST
from glueball.nd.interop.dlpack import from_dlpack as from_dlpack
from glueball.nd.ops.dtypes import astype as astype, result_type as result_type
from glueball.nd.ops.sets import (
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)

__array_api_version__ = _LATEST
__array_namespace_info__ = _namespace_info
newaxis = None

bool = _DTYPES["bool"]
int8 = _DTYPES["int8"]
int16 = _DTYPES["int16"]
int32 = _DTYPES["int32"]
int64 = _DTYPES["int64"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
uint64 = _DTYPES["uint64"]
float32 = _DTYPES["float32"]
float64 = _DTYPES["float64"]
complex64 = _DTYPES["complex64"]
complex128 = _DTYPES["complex128"]


_export_all(globals(), "__array_api_version__", "__array_namespace_info__")
