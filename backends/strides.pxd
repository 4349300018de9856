cpdef tuple dense_strides(shape, order=*)
cpdef tuple broadcast_strides(shape, strides, target)
