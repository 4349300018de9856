"""Tells quickly that some Python containers still hold the very objects that they held."""

cimport cython
from cpython.dict cimport PyDict_GetItem, PyDict_Next, PyDict_Size
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libcpp.vector cimport vector


cdef extern from "Python.h":
    PyObject* PyCell_GET(object cell)
    void __builtin_prefetch(const void*)

    ctypedef struct PyDictObject:
        void* ma_keys
        void* ma_values

cdef enum:
    AHEAD = 8


cdef object anything = object(), absent = object()


@cython.final
cdef class Snapshot:
    cdef list lists, dicts, entries, cells, tests
    cdef vector[PyObject*] dict_objects, parts
    cdef vector[Py_ssize_t] starts

    def __cinit__(self):
        self.lists, self.dicts, self.entries, self.cells, self.tests = [], [], [], [], []
        self.starts.push_back(0)

    def add_list(self, items):
        if not isinstance(items, list):
            raise TypeError(f"expected a list, not {type(items).__name__}")
        self.lists.append((items, tuple(list.__iter__(items))))

    def add_dict(self, mapping, names=None):
        """All the keys count, and the values of those among `names`, by default all."""
        parts = [
            part
            for key, value in list(dict.items(mapping))
            for part in (key, value if names is None or key in names else anything)
        ]
        self.dicts.append((mapping, parts))  # which keeps alive what the vectors point to
        self.dict_objects.push_back(<PyObject*>mapping)
        for part in parts:
            self.parts.push_back(<PyObject*>part)
        self.starts.push_back(self.parts.size())

    def add_entry(self, mapping, str name):
        self.entries.append((mapping, name, dict.get(mapping, name, absent)))

    def add_cell(self, cell):
        if type(cell).__name__ != "cell":
            raise TypeError(f"expected a cell, not {type(cell).__name__}")
        self.cells.append((cell, absent if PyCell_GET(cell) == NULL else <object>PyCell_GET(cell)))

    def add_test(self, holds):
        self.tests.append(holds)

    cpdef bint holds(self) except -1:
        cdef tuple each
        cdef Py_ssize_t index, count = self.dict_objects.size()
        # A large model has pushed all this out of the caches since the last call.
        for index in range(count):
            if index + AHEAD < count:
                __builtin_prefetch(self.dict_objects[index + AHEAD])
            if index + AHEAD // 2 < count:
                prefetch_entries(self.dict_objects[index + AHEAD // 2])
            if not same_dict(self.dict_objects[index], self.parts.data() + self.starts[index],
                             self.starts[index + 1] - self.starts[index]):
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
