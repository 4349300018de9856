"""Random arrays."""

from glueball.nd.core.seed import seed as seed
from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.random.continuous import *
from glueball.nd.ops.random.discrete import *
from glueball.nd.ops.random.multivariate import dirichlet as dirichlet, multivariate_normal as multivariate_normal

_export_all(globals())
