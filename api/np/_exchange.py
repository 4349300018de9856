"""Arrays from elsewhere, and printing."""

from numpy import get_printoptions, printoptions, set_printoptions

from glueball.nd.files.numpy_io import load_as_archive as load
from glueball.nd.files.numpy_io import save_with_suffix as save
from glueball.nd.files.numpy_io import savetxt, savez_compressed
from glueball.nd.files.numpy_io import savez_with_suffix as savez
from glueball.nd.files.text import fromiter, genfromtxt, loadtxt
from glueball.nd.interop.dlpack import from_dlpack, frombuffer, may_share_memory, shares_memory
from glueball.nd.interop.printing import array2string, array_repr, array_str
from glueball.nd.ops.dtypes import errstate

__all__ = [
    "array2string",
    "array_repr",
    "array_str",
    "errstate",
    "from_dlpack",
    "frombuffer",
    "fromiter",
    "genfromtxt",
    "get_printoptions",
    "load",
    "loadtxt",
    "may_share_memory",
    "printoptions",
    "save",
    "savetxt",
    "savez",
    "savez_compressed",
    "set_printoptions",
    "shares_memory",
]
