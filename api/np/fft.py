"""Discrete Fourier transforms."""

from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.fft import *

_export_all(globals())
