// Replaces whole tokens of so many packs, a warp for each. In place, it writes only those.

template <class T, int COUNT>
ALWAYS_INLINE void put_token(const T* from, T* to, index_t packs, bool is_bad, float substitute) {
    if (!is_bad && from == to) return;
    Pack<T, COUNT> same;
    UNROLLED
    for (T& each : same.values) each = convert<T>(substitute);
    for (const index_t at : Range{threadIdx.x % 32, 32, packs})
        store(to + at * COUNT, is_bad ? same : load<COUNT>(from + at * COUNT));
}

template <class T, int COUNT>
void spoil_tokens(const T* x, const Bool* flags, T* out, index_t tokens, index_t packs) {
    for (const index_t thread : grid_stride(32 * tokens)) {
        const index_t token = thread / 32, first = token * packs * COUNT;
        put_token<T, COUNT>(x + first, out + first, packs, value_of(flags[token]), not_a_number<float>());
    }
}

template <class T, int COUNT>
void clean_tokens(const T* x, const Bool* flags, T* out, Bool* is_bad, index_t tokens, index_t packs) {
    for (const index_t thread : grid_stride(32 * tokens)) {
        const index_t token = thread / 32, first = token * packs * COUNT;
        bool has_bad = flags && value_of(flags[token]);
        _Pragma("unroll 4")
        for (index_t at = threadIdx.x % 32; at < packs; at += 32) {
            const Pack<T, COUNT> pack = load<COUNT>(x + first + at * COUNT);
            UNROLLED
            for (const T& each : pack.values) has_bad |= value_of(each) - value_of(each) != 0;
        }
        has_bad = across_warp(has_bad, [](bool a, bool b) { return a || b; });
        put_token<T, COUNT>(x + first, out + first, packs, has_bad, 0);
        if (threadIdx.x % 32 == 0) is_bad[token] = {has_bad};
    }
}

template <class T, int COUNT>
void clean_tokens(const T* x, T* out, Bool* is_bad, index_t tokens, index_t packs) {
    clean_tokens<T, COUNT>(x, nullptr, out, is_bad, tokens, packs);
}
