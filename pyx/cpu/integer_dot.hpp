// Sums of the products of unsigned bytes of weights with signed bytes of an input, four in each 32-bit lane.
//
// Without an instruction for that, four products are first added in 16 bits. That cannot saturate, whatever the weights
// are, because inputs are quantized so that no choice among such four adds up to more than 128 in magnitude.

using Words = Vec<std::int32_t>;
using Shorts = Vec<std::uint16_t>;

// `add_bytes` takes this many vectors of each operand: lines of weights that lie half a span apart, and their inputs.
#if defined(HAS_DOT_PRODUCT)
constexpr int LINES_AT_ONCE = 1;

ALWAYS_INLINE Words add_bytes(Words sums, const Words* weights, const Words* inputs) {
#if defined(__aarch64__)
    return vdotq_s32(sums, int8x16_t(*weights), int8x16_t(*inputs));
#elif VECTOR_BYTES == 64
    return Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(*weights), __m512i(*inputs)));
#else
    return Words(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(*weights), __m256i(*inputs)));
#endif
}

ALWAYS_INLINE Words add_nibbles(Words sums, const Words* weights, const Words* inputs) {
    return add_bytes(sums, weights, inputs);
}
ALWAYS_INLINE Words total_of_nibbles(Words sums) { return sums; }
#else
constexpr int LINES_AT_ONCE = 2;

ALWAYS_INLINE Shorts pair_products(Words weights, Words inputs) {
#if VECTOR_BYTES == 64
    return Shorts(_mm512_maddubs_epi16(__m512i(weights), __m512i(inputs)));
#elif VECTOR_BYTES == 32
    return Shorts(_mm256_maddubs_epi16(__m256i(weights), __m256i(inputs)));
#else
    using Signed = Vec<std::int16_t>;
    const Shorts low = Shorts(Signed(Shorts(inputs) << 8) >> 8), high = Shorts(Signed(inputs) >> 8);
    return (Shorts(weights) & 0xff) * low + (Shorts(weights) >> 8) * high;
#endif
}

ALWAYS_INLINE Words pair_totals(Shorts pairs) {
#if VECTOR_BYTES == 64
    return Words(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
#elif VECTOR_BYTES == 32
    return Words(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
#else
    return (Words(Vec<std::uint32_t>(pairs) << 16) >> 16) + (Words(pairs) >> 16);
#endif
}

ALWAYS_INLINE Words add_bytes(Words sums, const Words* weights, const Words* inputs) {
    return sums + pair_totals(pair_products(weights[0], inputs[0]) + pair_products(weights[1], inputs[1]));
}

// With weights below 16, the sums of a whole span fit in 16 bits, for any inputs.
ALWAYS_INLINE Words add_nibbles(Words sums, const Words* weights, const Words* inputs) {
    return Words(Shorts(sums) + pair_products(*weights, *inputs));
}
ALWAYS_INLINE Words total_of_nibbles(Words sums) { return pair_totals(Shorts(sums)); }
#endif

// ARM's instruction takes weights with a sign.
#if defined(HAS_DOT_PRODUCT) && defined(__aarch64__)
constexpr bool HAS_SIGNED_WEIGHTS = true;
#else
constexpr bool HAS_SIGNED_WEIGHTS = false;
#endif

// Integer sums may be reordered, and compilers do so until the registers overflow. This hides a sum from them.
ALWAYS_INLINE void keep_in_register([[maybe_unused]] Words& sums) {
#if defined(__aarch64__)
    asm("" : "+w"(sums));
#elif defined(__x86_64__)
    asm("" : "+v"(sums));
#endif
}
