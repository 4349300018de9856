// Finds the problems in which cuDNN's result cannot stand. It lets what is not finite spread to queries that do not see
// it, gives no weight to an infinite key whose score is negative, and keeps a statistic that large scores make coarse.

namespace attention {

// Looks through one of the DOUBTS parts of a head's tokens, whose features are whole packs. A view may be misaligned.
template <class T>
ALWAYS_INLINE bool are_all_finite(const Strided<T>& x, Place place, index_t tokens, int width, int part) {
    const index_t count = ceil_div(tokens, DOUBTS), first = part * count;
    const unsigned packs = width / PACK<T>, size = std::max<index_t>(std::min(count, tokens - first), 0) * packs;
    const bool is_aligned = std::uint64_t(x.data) % 16 == 0;
    bool result = true;
    _Pragma("unroll 4")
    for (unsigned at = threadIdx.x; at < size; at += blockDim.x) {
        place.token = first + at / packs;
        const T* const from = x.data + x.offset(place) + at % packs * PACK<T>;
        result &= are_finite<T>(reinterpret<Words<16>>(is_aligned ? load<PACK<T>>(from) : load_apart<PACK<T>>(from, 1)));
    }
    return result;
}

// The `result` is the output or, IS_BACKWARD, the queries' gradient, into which all that could go wrong there leaks.
template <bool IS_BACKWARD, class Given, class T>
ALWAYS_INLINE void find_doubts(const Given& given, const Strided<T>& result, const float* peaks, float* inverse_sums,
                               std::uint8_t* doubts) {
    constexpr float MOST_PEAK = std::is_same_v<T, Half> ? 0x1p12f : 0x1p15f;  // its last place is within T's precision
    __shared__ bool has_doubt;
    for (const index_t task : block_stride(given.batch * given.key_heads * DOUBTS)) {
        const Place of_key = given.key_at(task / DOUBTS, 0);
        const int part = task % DOUBTS, width = IS_BACKWARD ? given.width : given.value_width;
        bool is_sound = IS_BACKWARD || are_all_finite(given.key, of_key, given.keys, given.width, part);
        for (index_t member = 0; member < given.group; ++member) {
            const Place place = given.query_at(of_key, member);
            is_sound &= are_all_finite(result, place, given.queries, width, part);
            for (const index_t query : Range{part * blockDim.x + threadIdx.x, DOUBTS * blockDim.x, given.queries}) {
                const index_t position = given.position(place) + query;
                is_sound &= std::fabs(peaks[position]) < MOST_PEAK;
                if (IS_BACKWARD) is_sound &= inverse_sums[position] == 1;
                else inverse_sums[position] = 1;
            }
        }
        if (threadIdx.x == 0) has_doubt = false;
        __syncthreads();
        if (!is_sound) has_doubt = true;
        __syncthreads();
        if (threadIdx.x == 0) doubts[task] = has_doubt;
    }
}

}  // namespace attention
