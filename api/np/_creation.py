"""Making arrays."""

from glueball.nd.core.asarray import array as array, asarray as asarray, ascontiguousarray as ascontiguousarray
from glueball.nd.ops.creation.grids import (
    c_ as c_,
    fromfunction as fromfunction,
    indices as indices,
    meshgrid as meshgrid,
    mgrid as mgrid,
    ogrid as ogrid,
    r_ as r_,
)
from glueball.nd.ops.creation.matrices import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    eye as eye,
    tri as tri,
    tril as tril,
    triu as triu,
    vander as vander,
)
from glueball.nd.ops.creation.ranges import geomspace as geomspace, linspace as linspace, logspace as logspace
from glueball.nd.ops.manipulation.tiling import copy as copy
from glueball.nd.ops.primitives.filling import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    full as full,
    full_like as full_like,
    identity as identity,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from glueball.nd.ops.windows import (
    bartlett as bartlett,
    blackman as blackman,
    hamming as hamming,
    hanning as hanning,
    kaiser as kaiser,
)

asanyarray = asarray
