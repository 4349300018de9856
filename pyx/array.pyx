"""The array: a strided window on a Storage, with its place among views and on the tape."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.type cimport PyType_Modified
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t
from libc.string cimport memcpy

from glueball.pyx.dtypes cimport COMPLEX64, FLOAT16, ITEMSIZES, dtype_code, dtype_for, number_code
from glueball.pyx.memory cimport Storage, new_storage
from glueball.pyx.state cimport current_state, tracer_of

from glueball.pyx import sizes
from glueball.pyx.symbolic_layout import SymbolicLayout
from glueball.pyx.symbolic_layout import tracing as tracing_symbols

cnp.import_array()


cdef extern from "Python.h":
    ctypedef struct TypeObject "PyTypeObject":
        PyObject* tp_dict
    Py_ssize_t count_references "Py_REFCNT"(PyObject*)


cdef type Size = sizes.Size
hooks = {}
tracing = tracing_symbols
cdef Storage no_storage = new_storage(0, None)


def set_hooks(**functions):
    """Supply what Python's operators and this folder need from the folders above."""
    hooks.update(functions)


def add_methods(**attributes):
    """Give the array class methods or properties, which `setattr` may not do to a compiled type."""
    (<dict>(<TypeObject*>ndarray).tp_dict).update(attributes)
    PyType_Modified(ndarray)


@cython.trashcan(True)
@cython.freelist(64)
@cython.auto_pickle(False)
cdef class ndarray:
    """An n-dimensional array that follows NumPy's rules, lives on a device and can take part in autograd.

    Make one with `glueball.np.array`, `zeros` and their like.
    """

    # Makes `numpy_array + array` call our reflected operator.
    __array_priority__ = 1000.0

    def __cinit__(self):
        self._storage = no_storage

    def __init__(self, *args, **kwargs):
        raise TypeError("ndarray cannot be called; make arrays with glueball.np.array, zeros or empty")

    def __dealloc__(self):
        if self.dims != self.inline_dims:
            PyMem_Free(self.dims)

    @property
    def shape(self):
        """The size of each axis."""
        note_sizes_read(self)
        if self._symbolic is not None:
            return self._symbolic.shape
        return tuple([self.dims[axis] for axis in range(self.ndim)])

    @property
    def size(self):
        """The number of elements."""
        note_sizes_read(self)
        return self.count if self._symbolic is None else self._symbolic.size

    @property
    def strides(self):
        """The distance in bytes between neighbours along each axis."""
        note_sizes_read(self)
        fix_sizes(self)
        return tuple([self.steps[axis] * ITEMSIZES[self.code] for axis in range(self.ndim)])

    @property
    def _offset(self):
        fix_sizes(self)
        return self.offset // ITEMSIZES[self.code]

    @property
    def _contiguous(self):
        return self.contiguous if self._symbolic is None else self._symbolic.is_contiguous()

    @property
    def _strides(self):
        note_sizes_read(self)
        if self._symbolic is not None:
            return self._symbolic.strides
        return tuple([self.steps[axis] for axis in range(self.ndim)])

    @property
    def dtype(self):
        """The elements' type, as a NumPy dtype."""
        return dtype_for(self.code)

    @property
    def itemsize(self):
        """The size of one element in bytes."""
        return ITEMSIZES[self.code]

    @property
    def nbytes(self):
        """The size of all the elements in bytes."""
        return self.size * ITEMSIZES[self.code]

    @property
    def device(self):
        """The device that holds the elements."""
        return self._storage.device

    @property
    def _has_data(self):
        return self._storage.data != NULL

    @property
    def _is_part(self):
        """Whether its storage holds elements that it does not show."""
        cdef int64_t nbytes = ITEMSIZES[self.code]
        cdef ndarray root = self
        if self._symbolic is not None and self._parent is not None:
            while root._parent is not None:
                root = root._parent
            return self._symbolic.shows_less_than(root.size) or root._is_part
        for axis in range(self.ndim):
            if self.steps[axis] != 0 or self.dims[axis] == 0:
                nbytes *= self.dims[axis]
        return nbytes < self._storage.nbytes

    @property
    def _address(self):
        return <uintptr_t>data_of(self)

    def _host(self):
        """A writable NumPy view, taken without telling the tracer or the version counter."""
        if self._storage.on_gpu:
            raise NotImplementedError(f"this works only in main memory, not on {self.device}; use to_device first")
        return host_view(self, data_of(self), self._storage)

    def _footprint(self):
        """A NumPy view that is good only for its addresses, since they may be a GPU's."""
        fix_sizes(self)
        return host_view(self, data_of(self), self._storage)

    def _fetch(self):
        """The values for the host to read, without telling the tracer. Those on a GPU are copied."""
        return hooks["download"](self) if self._storage.on_gpu else self._host()

    def _fill(self, values):
        """Give a new C-ordered array its values from the host."""
        if self._storage.on_gpu:
            hooks["upload"](self, values)
        else:
            self._host()[...] = values

    def _read(self):
        """A NumPy array for Python to read values from."""
        tracer = tracer_of(current_state())
        values = None if tracer is None else tracer.read(self)
        return self._fetch() if values is None else values

    def _alias(self):
        """The same elements, with no link to this array's views or tape."""
        if self._promiser is not None:
            self._promiser.flush()
        cdef ndarray alias = new_view(self, self.ndim, self.dims, self.steps, 0, None, None)
        alias._parent, alias._symbolic = None, self._symbolic
        return alias

    def _same_elements(self, ndarray other not None):
        if self._storage is not other._storage or self.offset != other.offset:
            return False
        if self._symbolic is not None or other._symbolic is not None:
            if self._parent is other._parent is not None and self._step is other._step:
                if self._step_attrs == other._step_attrs:
                    return True
            fix_sizes(self)
            fix_sizes(other)
        return self.shape == other.shape and self._strides == other._strides

    def __array__(self, dtype=None, copy=None):
        if copy is False and self._storage.on_gpu:
            raise ValueError(f"NumPy cannot see an array on {self.device} without a copy")
        if current_state().recording:
            hooks["before_becoming_numpy"](self)
        view = self._read()
        if dtype is not None and view.dtype != dtype:
            if copy is False:
                raise ValueError(f"an array of {view.dtype} cannot be seen as {dtype} without a copy")
            return view.astype(dtype)
        if copy:
            return view.copy()
        view.flags.writeable = False  # a write from NumPy would pass the version counter by
        return view

    def __len__(self):
        if self.ndim == 0:
            raise TypeError("len() of a 0-d array")
        note_sizes_read(self)
        return self.dims[0] if self._symbolic is None else self._symbolic.shape[0]

    def __iter__(self):
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value):
        return bool((self == value).any())

    def __bool__(self):
        if self.count != 1:
            raise ValueError(f"the truth value of an array of shape {self.shape} is ambiguous; use any() or all()")
        return bool(self._read().item())

    def __int__(self):
        return int(only_element(self, "int"))

    def __float__(self):
        return float(only_element(self, "float"))

    def __complex__(self):
        return complex(only_element(self, "complex"))

    def __index__(self):
        if self.ndim != 0 or self.code == 0 or self.code >= FLOAT16:
            raise TypeError(f"only a 0-d integer array can be an index, not {self.dtype} of shape {self.shape}")
        return self._read().item()

    def __repr__(self):
        return hooks["repr"](self)

    def __str__(self):
        return hooks["str"](self)

    def __getitem__(self, key):
        return indexer(self, key)

    def __setitem__(self, key, value):
        hooks["setitem"](self, key, value)

    def __neg__(self):
        return hooks["negative"](self)

    def __pos__(self):
        return hooks["positive"](self)

    def __abs__(self):
        return hooks["absolute"](self)

    def __invert__(self):
        return hooks["invert"](self)

    def __eq__(self, other):
        return forward("equal", self, other)

    def __ne__(self, other):
        return forward("not_equal", self, other)

    def __lt__(self, other):
        return forward("less", self, other)

    def __le__(self, other):
        return forward("less_equal", self, other)

    def __gt__(self, other):
        return forward("greater", self, other)

    def __ge__(self, other):
        return forward("greater_equal", self, other)

    def __add__(self, other):
        return forward("add", self, other)

    def __radd__(self, other):
        return reflected("add", self, other)

    def __iadd__(self, other):
        return in_place("add", "+=", self, other)

    def __sub__(self, other):
        return forward("subtract", self, other)

    def __rsub__(self, other):
        return reflected("subtract", self, other)

    def __isub__(self, other):
        return in_place("subtract", "-=", self, other)

    def __mul__(self, other):
        return forward("multiply", self, other)

    def __rmul__(self, other):
        return reflected("multiply", self, other)

    def __imul__(self, other):
        return in_place("multiply", "*=", self, other)

    def __truediv__(self, other):
        return forward("divide", self, other)

    def __rtruediv__(self, other):
        return reflected("divide", self, other)

    def __itruediv__(self, other):
        return in_place("divide", "/=", self, other)

    def __floordiv__(self, other):
        return forward("floor_divide", self, other)

    def __rfloordiv__(self, other):
        return reflected("floor_divide", self, other)

    def __ifloordiv__(self, other):
        return in_place("floor_divide", "//=", self, other)

    def __mod__(self, other):
        return forward("remainder", self, other)

    def __rmod__(self, other):
        return reflected("remainder", self, other)

    def __imod__(self, other):
        return in_place("remainder", "%=", self, other)

    def __pow__(self, other):
        return forward("power", self, other)

    def __rpow__(self, other):
        return reflected("power", self, other)

    def __ipow__(self, other):
        return in_place("power", "**=", self, other)

    def __matmul__(self, other):
        return forward("matmul", self, other)

    def __rmatmul__(self, other):
        return reflected("matmul", self, other)

    def __imatmul__(self, other):
        return in_place("matmul", "@=", self, other)

    def __and__(self, other):
        return forward("bitwise_and", self, other)

    def __rand__(self, other):
        return reflected("bitwise_and", self, other)

    def __iand__(self, other):
        return in_place("bitwise_and", "&=", self, other)

    def __or__(self, other):
        return forward("bitwise_or", self, other)

    def __ror__(self, other):
        return reflected("bitwise_or", self, other)

    def __ior__(self, other):
        return in_place("bitwise_or", "|=", self, other)

    def __xor__(self, other):
        return forward("bitwise_xor", self, other)

    def __rxor__(self, other):
        return reflected("bitwise_xor", self, other)

    def __ixor__(self, other):
        return in_place("bitwise_xor", "^=", self, other)

    def __lshift__(self, other):
        return forward("left_shift", self, other)

    def __rlshift__(self, other):
        return reflected("left_shift", self, other)

    def __ilshift__(self, other):
        return in_place("left_shift", "<<=", self, other)

    def __rshift__(self, other):
        return forward("right_shift", self, other)

    def __rrshift__(self, other):
        return reflected("right_shift", self, other)

    def __irshift__(self, other):
        return in_place("right_shift", ">>=", self, other)

    def __divmod__(self, other):
        return (self // other, self % other) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other):
        return (other // self, other % self) if is_operand(other) else NotImplemented


cdef inline int note_sizes_read(ndarray array) except -1:
    if array._varies:
        tracer = tracer_of(current_state())
        if tracer is not None:
            tracer.read_sizes(array)
    return 0


cdef inline int fix_sizes(ndarray array) except -1:
    """For what depends on an array's offset, which has no formula."""
    if array._symbolic is not None:
        array._symbolic.symbols.fix_all()
    return 0


def length_of(value, /):
    """`len` that keeps a Size one, which no `__len__` can."""
    cdef ndarray array = value if isinstance(value, ndarray) else None
    if array is not None and array.ndim and (array._symbolic is not None or array._varies):
        return array.shape[0]
    return len(value)


cdef inline bint is_operand(value):
    return (
        isinstance(value, ndarray) or number_code(value) >= 0
        or cnp.PyArray_Check(value) or isinstance(value, (list, tuple))
    )


cdef inline forward(str name, array, other):
    return call_pair(hooks[name], array, other) if is_operand(other) else NotImplemented


cdef inline reflected(str name, array, other):
    return call_pair(hooks[name], other, array) if is_operand(other) else NotImplemented


cdef inline in_place(str name, str symbol, array, other):
    return hooks["in_place"](hooks[name], symbol, array, other) if is_operand(other) else NotImplemented


cdef only_element(ndarray array, str kind):
    if array.count != 1:
        raise TypeError(f"only an array of one element converts to {kind}, not one of shape {array.shape}")
    if array.code >= COMPLEX64 and kind != "complex":
        raise TypeError(f"an array of {array.dtype} does not convert to {kind}; take its real part or its abs first")
    if kind != "int" and current_state().recording:
        hooks["before_becoming_number"](array)
    return array._read().item()


cdef ndarray new_header(int code, int ndim, const int64_t* dims, const int64_t* steps):
    """An array without storage. Null `steps` mean C order."""
    cdef ndarray array = ndarray.__new__(ndarray)
    cdef int64_t size = 1
    cdef bint contiguous = True
    cdef int axis
    array.dims = array.inline_dims
    if ndim > INLINE_DIMS:
        array.dims = <int64_t*>PyMem_Malloc(2 * ndim * sizeof(int64_t))
        if array.dims == NULL:
            raise MemoryError
    array.steps = array.dims + ndim
    for axis in range(ndim - 1, -1, -1):
        array.dims[axis] = dims[axis]
        # The stride of a lone element means nothing, so it must not tell cache keys apart.
        array.steps[axis] = size if steps == NULL or dims[axis] == 1 else steps[axis]
        contiguous &= array.steps[axis] == size
        size *= dims[axis]
    array.ndim = ndim
    array.code = code
    array.count = size
    array.contiguous = contiguous or size == 0
    return array


cdef ndarray new_like(ndarray layout, int code, device):
    """An array laid out like the dense `layout`, whose storage is not allocated yet."""
    cdef ndarray array = new_header(code, layout.ndim, layout.dims, layout.steps)
    array._storage = new_storage(array.count * ITEMSIZES[code], device)
    return array


cdef ndarray new_view(ndarray parent, int ndim, const int64_t* dims, const int64_t* steps, int64_t offset, step, attrs):
    if parent._promiser is not None and parent._promiser is not tracer_of(current_state()):
        parent._promiser.flush()
    cdef ndarray view = new_header(parent.code, ndim, dims, steps)
    view._storage = parent._storage
    view.offset = parent.offset + offset * ITEMSIZES[parent.code] if view.count else 0
    view._read_only = parent._read_only
    view._parent = parent
    view._step = step
    view._step_attrs = attrs
    view._epoch = parent._storage.tape_epoch
    return view


cdef char* data_of(ndarray array) except NULL:
    if array._promiser is not None:
        array._promiser.flush()
    if array._storage.data == NULL:
        raise RuntimeError(
            f"this array of shape {array.shape} has no values: it comes from a call of a hybridized block that failed, "
            "or that was only traced, as for `graph` or `export`"
        )
    if array._storage.pending is not None:
        array._storage.pending.synchronize()
        array._storage.pending = None
    return array._storage.data + array.offset


cdef object host_view(ndarray layout, char* data, owner):
    cdef cnp.npy_intp dims[MAX_DIMS]
    cdef cnp.npy_intp strides[MAX_DIMS]
    cdef int axis
    for axis in range(layout.ndim):
        dims[axis] = layout.dims[axis]
        strides[axis] = layout.steps[axis] * ITEMSIZES[layout.code]
    cdef int type_number = (<cnp.dtype>dtype_for(layout.code)).type_num
    view = cnp.PyArray_New(cnp.ndarray, layout.ndim, dims, type_number, strides, data, 0, cnp.NPY_ARRAY_WRITEABLE, None)
    if owner is not None:
        cnp.set_array_base(view, owner)
    return view


cdef inline bint has_sizes(tuple numbers) noexcept:
    if numbers is not None:
        for number in numbers:
            if type(number) is Size:
                return True
    return False


def describe(tuple shape not None, dtype, tuple strides=None):
    """An array without storage that stands for a layout; `strides` count elements."""
    cdef int64_t dims[MAX_DIMS]
    cdef int64_t steps[MAX_DIMS]
    cdef int axis, code = dtype_code(dtype)
    cdef ndarray layout
    if (has_sizes(shape) or has_sizes(strides)) and (symbols := sizes.symbols_of((shape, strides))) is not None:
        layout = describe(sizes.example(shape), dtype, sizes.example(strides))
        layout._symbolic = SymbolicLayout(symbols, shape, strides)
        return layout
    if len(shape) > MAX_DIMS:
        raise ValueError(f"an array has at most {MAX_DIMS} axes, not {len(shape)}")
    nbytes = <object>ITEMSIZES[code]
    for axis in range(len(shape)):
        if shape[axis] < 0:
            raise ValueError(f"shape {shape} has a negative size")
        nbytes *= shape[axis] or 1
        if nbytes > INT64_MAX:
            raise ValueError(f"shape {shape} is too large for an array")
        dims[axis] = shape[axis]
        steps[axis] = 0 if strides is None else strides[axis]
    return new_header(code, len(shape), dims, <int64_t*>NULL if strides is None else &steps[0])


def allocate(tuple shape not None, dtype, device):
    """A C-ordered array of unspecified values that neither the tape nor the tracer knows of."""
    cdef ndarray array = describe(sizes.fixed(shape) if has_sizes(shape) else shape, dtype)
    cdef Storage storage = new_storage(array.count * ITEMSIZES[array.code], device)
    storage.allocate()
    array._storage = storage
    return array


def in_copied_memory(arrays):
    """Arrays of the same layouts and values that overlap each other as these do, unknown to the tape and tracer."""
    cdef ndarray array, clone
    cdef Storage storage
    copies, clones = {}, []
    for array in arrays:
        data_of(array)
        if array._storage not in copies:
            storage = copies[array._storage] = new_storage(array._storage.nbytes, array._storage.device)
            storage.allocate()
            if storage.on_gpu:
                hooks["copy_storage"](storage, array._storage)
            else:
                memcpy(storage.data, array._storage.data, storage.nbytes)
        clone = array._alias()
        clone._storage, clone._epoch = copies[array._storage], 0
        clones.append(clone)
    return clones


def replace_unshared(holder, str name, ndarray new not None):
    """Set the attribute to `new`, if only it refers to its array's memory and both arrays are whole and C-ordered."""
    found = getattr(holder, name)
    if not isinstance(found, ndarray) or count_references(<PyObject*>found) > 2:  # the attribute and `found`
        return False
    if not (is_whole(<ndarray>found) and is_whole(new) and (<ndarray>found).code == new.code):
        return False
    if count_references(<PyObject*>(<ndarray>found)._storage) > 1:
        return False
    setattr(holder, name, new)
    return True


cdef bint is_whole(ndarray array):
    return (
        array.contiguous and array._parent is None and array._edge is None and array._storage.owner is None
        and not array._storage.exposed and array.count * ITEMSIZES[array.code] == array._storage.nbytes
    )
