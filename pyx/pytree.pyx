"""Pytrees: values nested in tuples, named tuples, lists and dicts. All code that walks them goes through here.

A named tuple may show arrays that follow from others, which it stores. Its `__glueball_stored__()` then gives a
function and those arrays, from which that makes it again, or else None. Only `flatten` goes by the stored arrays.
"""

from glueball.pyx.array cimport ndarray


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except -1
    void Py_LeaveRecursiveCall()


cpdef bint is_container(tree) except -1:
    kind = type(tree)
    return kind is tuple or kind is list or kind is dict or (isinstance(tree, tuple) and hasattr(tree, "_fields"))


cpdef tuple stored_form(container):
    """What makes it from its items, and those items."""
    kind = type(container)
    if kind is not tuple and kind is not list and kind is not dict:
        stored = getattr(container, "__glueball_stored__", None)
        if stored is not None and (form := stored()) is not None:
            return form
    return kind, container


def leaves(tree):
    """All that is no container, in order. A value that stands twice is listed twice."""
    cdef list found = []
    add_leaves(tree, found)
    return found


cdef add_leaves(tree, list found):
    if not is_container(tree):
        return found.append(tree)
    Py_EnterRecursiveCall(" in a list or dict that holds itself")
    try:
        for item in tree.values() if type(tree) is dict else tree:
            add_leaves(item, found)
    finally:
        Py_LeaveRecursiveCall()


def array_leaves(tree):
    return [leaf for leaf in leaves(tree) if isinstance(leaf, ndarray)]


cpdef map_leaves(function, tree):
    """New containers of the same kinds, with `function(leaf)` for each leaf."""
    if not is_container(tree):
        return function(tree)
    Py_EnterRecursiveCall(" in a list or dict that holds itself")
    try:
        items = [map_leaves(function, item) for item in (tree.values() if type(tree) is dict else tree)]
    finally:
        Py_LeaveRecursiveCall()
    kind = type(tree)
    if kind is dict:
        return dict(zip(tree, items))
    return kind(items) if kind is tuple or kind is list else kind(*items)


def map_arrays(function, tree):
    """`map_leaves` for the arrays alone."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, ndarray) else leaf, tree)


def keep_leaf(leaf):
    return None, None, leaf


def flatten(tree, describe_leaf=keep_leaf):
    """The distinct arrays, and a hashable description.

    There an array is its position, a container is its type followed by its items, and the rest is `describe_leaf(it)`.
    """
    cdef list arrays = []
    return arrays, describe(tree, arrays, {}, describe_leaf, 0)


cdef describe(tree, list arrays, dict positions, describe_leaf, int depth):
    if isinstance(tree, ndarray):
        position = positions.setdefault(<size_t><void*>tree, len(arrays))
        if position == len(arrays):
            arrays.append(tree)
        return position
    if type(tree) is slice:
        return slice, *describe((tree.start, tree.stop, tree.step), arrays, positions, describe_leaf, depth + 1)[1:]
    if depth > 64 or not is_container(tree):  # a list may hold itself
        return describe_leaf(tree)
    kind, items = stored_form(tree)
    cdef list parts = [kind]
    for item in tree.items() if kind is dict else items:
        parts.append(describe(item, arrays, positions, describe_leaf, depth + 1))
    return tuple(parts)


cpdef unflatten(description, arrays):
    """The inverse of `flatten`, if each leaf was described as (None, anything, leaf) or (float, its type, its hex)."""
    if type(description) is int:
        return arrays[description]
    cdef tuple parts = description
    kind = parts[0]
    if kind is None:
        return parts[2]
    if kind is float:
        return parts[1](float.fromhex(parts[2]))
    items = [unflatten(parts[index], arrays) for index in range(1, len(parts))]
    if kind is list:
        return items
    return kind(items) if kind is tuple or kind is dict else kind(*items)
