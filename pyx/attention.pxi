# The kernel of attention; a part of kernels.pyx.

ATTENTION_MODES = ("forward", "decoding", "backward")  # in the order of their enum
ATTENTION_TASKS = native.ATTENTION_TASKS
FEW_ATTENTION_ROWS = native.FEW_ATTENTION_ROWS
MOST_ATTENTION_WIDTH = native.MOST_ATTENTION_WIDTH


cdef native.AttentionStrides to_attention_strides(strides) except *:
    sample, head, token, last = strides or (0, 0, 0, 0)
    return native.AttentionStrides(sample, head, token, last)


cdef class Attention(Kernel):
    """The arguments follow the struct in cpu/kernels.hpp. `strides` has those of the operands that exist, by name."""

    cdef native.Attention spec

    def __init__(self, str mode, dtypes, sizes, double scale, double rate, dict strides, parts=(1, 1, 1)):
        cdef native.Attention* spec = &self.spec
        spec.mode = ATTENTION_MODES.index(mode)
        spec.dtype, spec.stored_dtype, spec.bias_dtype = [dtype_code(dtype) for dtype in dtypes]
        spec.batch, spec.heads, spec.key_heads, spec.queries, spec.keys, spec.width, spec.value_width = sizes
        spec.scale, spec.rate = scale, rate
        spec.has_starts, spec.has_stops = "starts" in strides, "stops" in strides
        spec.has_mask, spec.has_bias = "mask" in strides, "bias" in strides
        spec.needs_bias = "bias_gradient" in strides
        spec.query = to_attention_strides(strides["query"])
        spec.key = to_attention_strides(strides["key"])
        spec.value = to_attention_strides(strides["value"])
        spec.starts = to_attention_strides(strides.get("starts"))
        spec.stops = to_attention_strides(strides.get("stops"))
        spec.mask = to_attention_strides(strides.get("mask"))
        spec.bias = to_attention_strides(strides.get("bias"))
        spec.out = to_attention_strides(strides["out"])
        spec.cotangent = to_attention_strides(strides.get("cotangent"))
        spec.bias_gradient = to_attention_strides(strides.get("bias_gradient"))
        spec.bias_parts = to_attention_strides(strides.get("bias_parts"))
        spec.sample_parts, spec.head_parts, spec.row_parts = parts

    cdef int run(self, char** data) except -1 nogil:
        active.attend(self.spec, data)
