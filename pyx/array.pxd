from libc.stdint cimport int64_t

from glueball.pyx.memory cimport Storage

cdef enum:
    MAX_DIMS = 64
    INLINE_DIMS = 5


cdef class ndarray:
    cdef readonly Storage _storage
    cdef int64_t offset  # in bytes
    cdef int64_t* dims
    cdef int64_t* steps  # the strides, in elements
    cdef int64_t inline_dims[2 * INLINE_DIMS]
    cdef int64_t count
    cdef readonly int ndim
    """The number of axes."""
    cdef int code
    cdef bint contiguous
    cdef public bint _read_only
    cdef public bint _varies  # a trace has found that its lengths depend on values

    cdef public object _symbolic  # in a trace, a `SymbolicLayout`, of which the fields above are an example

    # A view is `_step(_parent, _step_attrs)`.
    cdef public ndarray _parent
    cdef public object _step, _step_attrs

    # The place on the tape, a (node, output) pair, as of the storage's tape epoch `_epoch`.
    cdef public tuple _edge
    cdef public int64_t _epoch
    cdef public object _leaf

    cdef public object _promiser  # a lazy tracer, until it has given this array its values and its place on the tape

    cdef object __weakref__


cdef dict hooks
cdef set tracing
# dispatch.pyx and indexing.pyx set these, to give Python's operators a way in that skips the parsing of arguments.
cdef object (*call_pair)(object function, object left, object right)
cdef object (*indexer)(ndarray array, object key)

cdef ndarray new_header(int code, int ndim, const int64_t* dims, const int64_t* steps)
cdef ndarray new_like(ndarray layout, int code, device)
cdef ndarray new_view(ndarray parent, int ndim, const int64_t* dims, const int64_t* steps, int64_t offset, step, attrs)
cdef char* data_of(ndarray array) except NULL
cdef object host_view(ndarray layout, char* data, owner)
