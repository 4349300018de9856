"""The Array API standard's linear algebra extension."""

from glueball.nd.exports import export_all as _export_all
from glueball.nd.interop.array_api.linalg import *

_export_all(globals())
