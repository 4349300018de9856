# The kernels for matmuls and convolutions; a part of kernels.pyx.
# Those that take packed weights keep to the instruction set that they were made for, whose panels those have.

MOST_WINOGRAD_CHANNELS = native.MOST_WINOGRAD_CHANNELS
MOST_FEW_TILES = native.MOST_FEW_TILES
SURVEY_STATISTICS, SURVEYED_CHANNELS = native.SURVEY_STATISTICS, native.SURVEYED_CHANNELS
MOST_DEPTHWISE_TAPS = native.MOST_DEPTHWISE_TAPS
MOST_DEPTHWISE_CHANNELS = native.MOST_DEPTHWISE_CHANNELS


def panel_width():
    return active.panel_width


cdef native.Epilogue to_epilogue(description) except *:
    has_bias, has_scale, has_residual, bounds = description
    lowest, highest = bounds or (0, 0)
    return native.Epilogue(has_bias, has_scale, has_residual, bounds is not None, lowest, highest)


cdef class Contraction(Kernel):
    cdef native.Contraction spec
    cdef native.KernelsPointer made_for

    def __init__(
        self, dtype, batch, m, n, k, epilogue, int64_t chunks, int64_t chunk_stride, bint is_packed=False,
        bint is_dense=False, b_dtype=None,
    ):
        self.spec.dtype = dtype_code(dtype)
        self.spec.batch = to_axes(batch)
        self.spec.m = to_axes(m)
        self.spec.n = to_axis(n)
        self.spec.k = to_axes(k)
        self.spec.epilogue = to_epilogue(epilogue)
        self.spec.chunks = chunks
        self.spec.chunk_stride = chunk_stride
        self.spec.is_packed = is_packed
        self.spec.is_dense = is_dense
        self.spec.b_dtype = dtype_code(dtype if b_dtype is None else b_dtype)
        self.made_for = active

    cdef int run(self, char** data) except -1 nogil:
        (self.made_for if self.spec.is_packed else active).contract(self.spec, data)


cdef native.WindowAxis to_window_axis(axis) except *:
    inputs, outputs, window, stride, pad, dilate = axis
    return native.WindowAxis(inputs, outputs, window, stride, pad, dilate)


cdef class Depthwise(Kernel):
    """`axes` are two of (inputs, outputs, window, stride, pad, dilation)."""

    cdef native.Depthwise spec

    def __init__(self, batch, channels, axes, epilogue):
        height, width = axes
        self.spec = native.Depthwise(
            batch, channels, to_window_axis(height), to_window_axis(width), to_epilogue(epilogue)
        )

    cdef int run(self, char** data) except -1 nogil:
        active.depthwise(self.spec, data)


cdef class Winograd(Kernel):
    """`image` is the input's shape. If the kernel declines, `fallback` runs on the same operands.

    `mended` counts the results of the last run that needed the direct sum, and is -1 after the fallback.
    """

    cdef readonly int64_t mended
    cdef native.Winograd spec
    cdef native.KernelsPointer made_for
    cdef Kernel fallback

    def __init__(
        self, str mode, image, filters, strides=(0, 0, 0, 0), pad=(0, 0), epilogue=(0, 0, 0, None), chunks=1,
        Kernel fallback=None,
    ):
        self.spec.mode = WINOGRAD_MODES.index(mode)
        self.spec.batch, self.spec.height, self.spec.width, self.spec.channels = image
        self.spec.row_pad, self.spec.column_pad = pad
        self.spec.filters = filters
        self.spec.chunks = chunks
        self.spec.epilogue = to_epilogue(epilogue)
        self.spec.strides = strides
        self.made_for = active
        self.fallback = fallback or Kernel()

    cdef int run(self, char** data) except -1 nogil:
        cdef int64_t mended = self.made_for.winograd(self.spec, data)
        self.mended = mended
        return self.fallback.run(data) if mended < 0 else 0
