"""The seed of all random numbers."""

from glueball.nd.core.seed import seed as seed
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
