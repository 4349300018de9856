"""Tools built on the rest of Gluon."""

from glueball.gluon.contrib import estimator as estimator
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
