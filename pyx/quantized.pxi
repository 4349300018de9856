# The kernels for quantized weights; a part of kernels.pyx.

QUANTIZED_MODES = ("quantize", "matmul", "rows")  # in the order of their enum

cdef vector[native.QuantizedKernels] quantized_kernels = native.supported_quantized_kernels()
cdef size_t quantized_choice = quantized_kernels.size() - 1


def quantized_sets():
    """The instruction sets that this processor can run these kernels in; the last is chosen at import."""
    return [quantized_kernels[index].name.decode() for index in range(quantized_kernels.size())]


def quantized_set():
    return quantized_kernels[quantized_choice].name.decode()


def set_quantized_set(name):
    global quantized_choice
    quantized_choice = quantized_sets().index(name)


cdef class Quantized(Kernel):
    cdef native.Quantized spec

    def __init__(self, str mode, bits, rows, depth, columns=0, epilogue=(0, 0, 0, None)):
        self.spec = native.Quantized(QUANTIZED_MODES.index(mode), bits, rows, columns, depth, to_epilogue(epilogue))

    @property
    def input_bytes(self):
        """The size of the quantized input."""
        return native.quantized_input_bytes(self.spec)

    cdef int run(self, char** data) except -1 nogil:
        quantized_kernels[quantized_choice].run(self.spec, data)
