// Random booleans, each from the word of Philox 4x32-10 that the CPU takes for its position.

inline void bernoulli(const std::uint64_t* key, Bool* out, index_t count, index_t threshold) {
    constexpr index_t COUNTERS = 64;
    for (const index_t counter : grid_stride(ceil_div(count, 4 * COUNTERS) * COUNTERS)) {
        std::uint32_t words[4] = {std::uint32_t(counter), std::uint32_t(counter >> 32), std::uint32_t(key[1]),
                                  std::uint32_t(key[1] >> 32)};
        philox(words, key[0]);
        for (int word = 0; word < 4; ++word) {
            const index_t at = (counter / COUNTERS * 4 + word) * COUNTERS + counter % COUNTERS;
            if (at < count) out[at] = {words[word] >> 1 < threshold};
        }
    }
}
