// Reports the first true flag. The values that the flags are about are only for the error's message.
inline void refuse_flagged(const void*, const Bool* is_bad, Fault* fault, index_t count) {
    for (const index_t i : grid_stride(count))
        if (value_of(is_bad[i])) return fault->report(i);
}
