"""Tells quickly that some objects, classes, functions and containers still hold the very objects that they held."""

cimport cython
from cpython.dict cimport PyDict_GetItem, PyDict_Next, PyDict_Size
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libcpp.unordered_set cimport unordered_set
from libcpp.vector cimport vector

import weakref


cdef extern from "Python.h":
    PyObject* PyCell_GET(object cell)
    PyObject* PyFunction_GET_CODE(PyObject*)
    PyObject* PyFunction_GET_DEFAULTS(PyObject*)
    PyObject* PyFunction_GET_KW_DEFAULTS(PyObject*)
    object PyObject_GenericGetDict(PyObject*, void*)
    void __builtin_prefetch(const void*)

    ctypedef struct PyDictObject:
        void* ma_keys
        void* ma_values

    ctypedef struct TypeObject "PyTypeObject":
        unsigned int tp_version_tag  # a change to the class or to a base resets it, and no number comes twice

cdef enum:
    AHEAD = 8

cdef struct Dict:
    PyObject* owner  # null for a dict that is nobody's attributes
    void* kind
    PyObject* mapping
    Py_ssize_t start, count  # among the parts

cdef struct Class:
    TypeObject* kind
    unsigned int version

cdef struct Function:
    PyObject* function
    PyObject* code
    PyObject* defaults
    PyObject* keyword_defaults


cdef object anything = object(), absent = object()


def dict_of(owner):
    """Its attributes, without running any code of its class."""
    return PyObject_GenericGetDict(<PyObject*>owner, NULL)


@cython.final
cdef class Snapshot:
    """It keeps alive all that it points to, but for `owner` and the dict of that."""

    cdef public bint is_taken
    cdef object owner_reference
    cdef list kept, lists, entries, cells, tests
    cdef vector[Dict] dicts
    cdef vector[PyObject*] parts
    cdef vector[Class] classes
    cdef vector[Function] functions
    cdef unordered_set[size_t] arrays

    def __cinit__(self, owner):
        self.kept, self.lists, self.entries, self.cells, self.tests = [], [], [], [], []
        self.owner_reference = weakref.ref(owner) if type(owner).__weakrefoffset__ else lambda: owner

    def is_owned_by(self, owner):
        return type(self.owner_reference) is weakref.ref and self.owner_reference() is owner

    def add_arrays(self, arrays):
        """It does not admit these as arguments."""
        self.kept.append(tuple(arrays))
        for array in arrays:
            self.arrays.insert(<size_t><void*>array)

    def add_list(self, items):
        if not isinstance(items, list):
            raise TypeError(f"expected a list, not {type(items).__name__}")
        self.lists.append((items, tuple(list.__iter__(items))))

    def add_dict(self, mapping):
        self.kept.append(mapping)
        self.add_entries(NULL, mapping, None)

    def add_object(self, owner, names):
        """Its class and all its keys count, and the values of those among `names`."""
        self.kept.append(type(owner) if self.is_owned_by(owner) else (owner, type(owner), dict_of(owner)))
        self.add_entries(<PyObject*>owner, dict_of(owner), names)

    cdef add_entries(self, PyObject* owner, mapping, names):
        parts = [
            part
            for key, value in list(dict.items(mapping))
            for part in (key, value if names is None or key in names else anything)
        ]
        self.kept.append(parts)
        cdef void* kind = NULL if owner == NULL else <void*>owner.ob_type
        self.dicts.push_back(Dict(owner, kind, <PyObject*>mapping, self.parts.size(), len(parts)))
        for part in parts:
            self.parts.push_back(<PyObject*>part)

    def add_class(self, kind):
        if not isinstance(kind, type):
            raise TypeError(f"expected a class, not {type(kind).__name__}")
        type.__getattribute__(kind, "__init__")  # any lookup gives the class a version
        self.kept.append(kind)
        self.classes.push_back(Class(<TypeObject*>kind, (<TypeObject*>kind).tp_version_tag))

    def add_function(self, function):
        self.kept.append((function, function.__code__, function.__defaults__, function.__kwdefaults__))
        self.functions.push_back(parts_of(<PyObject*>function))

    def add_entry(self, mapping, str name):
        self.entries.append((mapping, name, dict.get(mapping, name, absent)))

    def add_cell(self, cell):
        if type(cell).__name__ != "cell":
            raise TypeError(f"expected a cell, not {type(cell).__name__}")
        self.cells.append((cell, absent if PyCell_GET(cell) == NULL else <object>PyCell_GET(cell)))

    def add_test(self, holds):
        self.tests.append(holds)

    cpdef bint admits(self, owner, tuple arguments) except -1:
        if self.owner_reference() is not owner:
            return False
        if not self.arrays.empty():
            for argument in arguments:
                if self.arrays.count(<size_t><void*>argument):
                    return False
        return True

    cpdef bint holds(self, owner, tuple arguments) except -1:
        cdef tuple each
        cdef Class kind
        cdef Function function, now
        if not (self.is_taken and self.admits(owner, arguments) and self.dicts_hold(<PyObject*>owner)):
            return False
        for kind in self.classes:
            if kind.version == 0 or kind.kind.tp_version_tag != kind.version:
                return False
        for function in self.functions:
            now = parts_of(function.function)
            if now.code != function.code or now.defaults != function.defaults:
                return False
            if now.keyword_defaults != function.keyword_defaults:
                return False
        for each in self.lists:
            if not same_list(each[0], <tuple>each[1]):
                return False
        for each in self.entries:
            if not is_same(PyDict_GetItem(each[0], each[1]), each[2]):
                return False
        for each in self.cells:
            if not is_same(PyCell_GET(each[0]), each[1]):
                return False
        for test in self.tests:
            if not test():
                return False
        return True

    cdef bint dicts_hold(self, PyObject* owner) except -1:
        cdef Py_ssize_t index, count = self.dicts.size()
        cdef Dict* entry
        # A large model has pushed all this out of the caches since the last call.
        for index in range(count):
            entry = &self.dicts[index]
            if index + AHEAD < count:
                __builtin_prefetch(entry[AHEAD].owner)
                __builtin_prefetch(entry[AHEAD].mapping)
            if index + AHEAD // 2 < count and entry[AHEAD // 2].owner != owner:  # whose dict may be gone
                prefetch_entries(entry[AHEAD // 2].mapping)
            if entry.owner != NULL:
                mapping = PyObject_GenericGetDict(entry.owner, NULL)
                if <void*>entry.owner.ob_type != entry.kind or <PyObject*>mapping != entry.mapping:
                    return False
            if not same_dict(entry.mapping, self.parts.data() + entry.start, entry.count):
                return False
        return True


cdef inline Function parts_of(PyObject* function) noexcept:
    return Function(
        function, PyFunction_GET_CODE(function), PyFunction_GET_DEFAULTS(function), PyFunction_GET_KW_DEFAULTS(function)
    )


cdef inline bint is_same(PyObject* found, expected) noexcept:
    return (<PyObject*>absent if found == NULL else found) == <PyObject*>expected


cdef inline bint same_list(items, tuple expected) noexcept:
    cdef Py_ssize_t index
    if PyList_GET_SIZE(items) != len(expected):
        return False
    for index in range(len(expected)):
        if PyList_GET_ITEM(items, index) != PyTuple_GET_ITEM(expected, index):
            return False
    return True


cdef inline void prefetch_entries(PyObject* mapping) noexcept:
    cdef int line
    for line in range(4):
        __builtin_prefetch(<char*>(<PyDictObject*>mapping).ma_keys + 64 * line)
    __builtin_prefetch((<PyDictObject*>mapping).ma_values)


cdef inline bint same_dict(PyObject* mapping, PyObject** expected, Py_ssize_t count) noexcept:
    cdef Py_ssize_t position = 0
    cdef PyObject* key
    cdef PyObject* value
    if 2 * PyDict_Size(<object>mapping) != count:
        return False
    while PyDict_Next(<object>mapping, &position, &key, &value):
        if key != expected[0] or (value != expected[1] and expected[1] != <PyObject*>anything):
            return False
        expected += 2
    return True
