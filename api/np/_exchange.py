"""Arrays from elsewhere, and printing."""

from numpy import (
    get_printoptions as get_printoptions,
    printoptions as printoptions,
    set_printoptions as set_printoptions,
)

from glueball.nd.files import numpy_io as _numpy_io
from glueball.nd.files.numpy_io import savetxt as savetxt, savez_compressed as savez_compressed
from glueball.nd.files.text import fromiter as fromiter, genfromtxt as genfromtxt, loadtxt as loadtxt
from glueball.nd.interop.dlpack import (
    from_dlpack as from_dlpack,
    frombuffer as frombuffer,
    may_share_memory as may_share_memory,
    shares_memory as shares_memory,
)
from glueball.nd.interop.printing import array2string as array2string, array_repr as array_repr, array_str as array_str
from glueball.nd.ops.dtypes import errstate as errstate

load = _numpy_io.load_as_archive
save = _numpy_io.save_with_suffix
savez = _numpy_io.savez_with_suffix
