cdef enum:
    # In the order of DTYPE_NAMES.
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    # Python numbers, which take their dtype from the arrays that they meet.
    WEAK_BOOL, WEAK_INT, WEAK_FLOAT, WEAK_COMPLEX
    CODE_COUNT

cdef int ITEMSIZES[15]

cpdef bfloat16()
cpdef bint is_bfloat16(dtype) noexcept
cpdef str dtype_kind(dtype)
cpdef int dtype_code(dtype) except -1
cdef object dtype_for(int code)
cdef int number_code(value) noexcept
