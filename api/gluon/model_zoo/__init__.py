"""Ready-made models."""

from glueball.gluon.model_zoo import vision as vision
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
