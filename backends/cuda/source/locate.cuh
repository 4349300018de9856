// Indices are first turned into offsets, so a bad one is found before any write.

template <class T>
void locate(const T* indices, index_t* offsets, index_t count, index_t size, index_t stride, bool adds, bool wraps,
            Check check) {
    for (const index_t i : grid_stride(count)) {
        const index_t whole = convert<index_t>(indices[i]);
        const index_t at = whole < 0 && wraps && std::is_signed_v<T> ? whole + size : whole;
        const bool is_bad = T(whole) != indices[i] || at < 0 || at >= size;
        if (is_bad) check.report(i, indices[i]);
        offsets[i] = (adds ? offsets[i] : 0) + (is_bad ? 0 : at * stride);  // later kernels may still run
    }
}
