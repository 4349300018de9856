"""Arithmetic on strides, which count elements. In a trace the numbers may be Sizes, so they stay Python objects."""


cpdef tuple dense_strides(shape, order=None):
    """Strides without gaps; `order` lists the axes from the slowest to the fastest."""
    cdef Py_ssize_t position, count = len(shape)
    cdef list strides = [0] * count
    stride = 1
    for position in range(count - 1 if order is None else len(order) - 1, -1, -1):
        axis = position if order is None else order[position]
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)


cpdef tuple broadcast_strides(shape, strides, target):
    cdef Py_ssize_t axis, added = len(target) - len(shape)
    if added < 0:
        raise ValueError(f"shape {shape} does not broadcast to {target}")
    cdef list result = [0] * added
    for axis in range(len(shape)):
        size = shape[axis]
        # In this order, a trace gets no needless condition on whether a size is 1.
        is_repeated = (type(size) is int and size == 1) or size != target[added + axis]
        result.append(0 if is_repeated else strides[axis])
    return tuple(result)


def merged_axes(shape, *strides):
    """The fewest (size, stride in each operand) axes that visit the same elements in the same order."""
    cdef Py_ssize_t axis
    cdef list axes = [], steps
    for own in strides:
        if len(own) != len(shape):
            raise ValueError(f"the strides {own} are not those of shape {shape}")
    for axis in range(len(shape)):
        size = shape[axis]
        if size == 1:
            continue
        steps = [own[axis] for own in strides]
        if axes and continues(axes[len(axes) - 1], size, steps):
            size = size * axes.pop()[0]
        axes.append((size, *steps))
    return axes


cdef bint continues(tuple outer, size, list steps) except -1:
    cdef Py_ssize_t operand
    for operand in range(len(steps)):
        if outer[operand + 1] != steps[operand] * size:
            return False
    return True
