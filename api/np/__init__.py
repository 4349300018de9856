"""NumPy's functions on Glueball's arrays."""

from glueball.nd.exports import export_all as _export_all
from glueball.np import fft as fft, linalg as linalg, random as random
from glueball.np._creation import *
from glueball.np._elementwise import *
from glueball.np._exchange import *
from glueball.np._products import *
from glueball.np._selection import *
from glueball.np._shapes import *
from glueball.np._statistics import *
from glueball.np._types import *

_export_all(globals())
