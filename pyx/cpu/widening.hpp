// Vectors of float32 from and to the 16-bit floats, by the processor's own conversions where it has them.

// The conversions of half.hpp, in a loop that the compiler vectorises.
template <class To, class From>
ALWAYS_INLINE void convert_lanes(To* to, const From* from) {
    NOT_UNROLLED
    for (int lane = 0; lane < LANES<float>; ++lane) to[lane] = convert<To>(from[lane]);
}

// LANES<float> elements, exactly.
template <class S>
ALWAYS_INLINE Vec<float> load_widened(const S* from) {
    static_assert(IS_16_BIT_FLOAT<S>);
#if VECTOR_BYTES == 64
    const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    if constexpr (std::is_same_v<S, Half>) return _mm512_maskz_cvtph_ps(0xffff, bits);
    else return Vec<float>(Vec<std::uint32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, bits)) << 16);
#elif VECTOR_BYTES == 32
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (std::is_same_v<S, Half>) return _mm256_cvtph_ps(bits);
    // One shuffle, where extending and shifting would be two slower operations. A byte of 0xff gives zero.
    const Vec<std::uint32_t> places = Vec<std::uint32_t>{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x0100ffff;
    return Vec<float>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits), __m256i(places)));
#elif defined(__aarch64__)
    const uint16x4_t bits = vld1_u16(reinterpret_cast<const std::uint16_t*>(from));
    if constexpr (std::is_same_v<S, Half>) return vcvt_f32_f16(vreinterpret_f16_u16(bits));
    else return vreinterpretq_f32_u32(vshll_n_u16(bits, 16));
#else
    float values[LANES<float>];
    convert_lanes(values, from);
    return load(values);
#endif
}

// Rounds to nearest even.
ALWAYS_INLINE void store_narrowed(Half* to, Vec<float> vector) {
#if VECTOR_BYTES == 64
    const __m256i bits = _mm512_maskz_cvtps_ph(0xffff, vector, _MM_FROUND_TO_NEAREST_INT);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bits);
#elif VECTOR_BYTES == 32
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    vst1_u16(reinterpret_cast<std::uint16_t*>(to), vreinterpret_u16_f16(vcvt_f16_f32(vector)));
#else
    float values[LANES<float>];
    store(values, vector);
    convert_lanes(to, values);
#endif
}

// The last, partial vector goes through the same instruction, so that a NaN's bits do not depend on its place.
template <class To, class From, class ConvertVector>
ALWAYS_INLINE void convert_by_vectors(To* to, const From* from, index_t count, ConvertVector convert_vector) {
    index_t start = 0;
    for (; start + LANES<float> <= count; start += LANES<float>) convert_vector(to + start, from + start);
    if (start == count) return;
    From rest[LANES<float>] = {};
    To converted[LANES<float>];
    std::copy(from + start, from + count, rest);
    convert_vector(converted, rest);
    std::copy(converted, converted + (count - start), to + start);
}

template <class To, class From>
ALWAYS_INLINE void convert_row(To* to, const From* from, index_t count) {
    INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
}

#if VECTOR_BYTES > 16 || defined(__aarch64__)
ALWAYS_INLINE void convert_row(float* to, const Half* from, index_t count) {
    convert_by_vectors(to, from, count, [](float* out, const Half* in) INLINE_LAMBDA { store(out, load_widened(in)); });
}

ALWAYS_INLINE void convert_row(Half* to, const float* from, index_t count) {
    convert_by_vectors(to, from, count,
                       [](Half* out, const float* in) INLINE_LAMBDA { store_narrowed(out, load(in)); });
}
#endif
