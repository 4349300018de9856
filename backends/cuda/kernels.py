"""The GPU's kernels, under the names and with the arguments of `pyx.kernels`."""

# ruff: noqa: F401

from glueball.backends.cuda.contraction import Contraction
from glueball.backends.cuda.elementwise import Tiles, Transposition
from glueball.backends.cuda.indexing import CheckIds, Locate, Masked
from glueball.backends.cuda.launch import LoopKernel
from glueball.backends.cuda.nn.dropout import Bernoulli
from glueball.backends.cuda.nn.embedding import Bags, RowUpdate, Scaling, Spread
from glueball.backends.cuda.nn.pooling import Pooling
from glueball.backends.cuda.nn.resampling import Resampling
from glueball.backends.cuda.nn.tokens import BadTokens
from glueball.backends.cuda.reduction import Reduction, TilesReduction
