"""The Array API standard's Fourier transform extension."""

from glueball.nd.exports import export_all as _export_all
from glueball.nd.interop.array_api.fft import *

_export_all(globals())
