"""Where time goes."""

from glueball.nd.exports import export_all as _export_all
from glueball.nd.profiler import Profiler as Profiler

_export_all(globals())
