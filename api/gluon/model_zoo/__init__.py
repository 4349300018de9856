"""Ready-made models."""

from glueball.gluon.model_zoo import vision as vision
from glueball.models.transformers.loading import from_pretrained as from_pretrained
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
