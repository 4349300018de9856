// Random booleans.
// data: key (two uint64), out. Each value depends only on the key and its position, on any number of threads.
// `first` is the position of the first.

inline void run_bernoulli(index_t first, index_t count, double probability, char** data) {
    constexpr int COUNTERS = 64, BLOCK = 4 * COUNTERS;
    const std::uint64_t* key = reinterpret_cast<std::uint64_t*>(data[0]);
    const std::uint32_t threshold = std::uint32_t(std::llround(probability * 0x1p31));
    const index_t skipped = first / BLOCK;
    parallel_ranges(ceil_div(first + count, BLOCK) - skipped, 4 * BLOCK, [&](index_t begin, index_t end) {
        const std::uint64_t seed = key[0], stream = key[1];
        for (index_t block = skipped + begin; block < skipped + end; ++block) {
            std::uint8_t values[BLOCK];
            for (int i = 0; i < COUNTERS; ++i) {
                const std::uint64_t counter = block * COUNTERS;
                std::uint32_t words[4] = {std::uint32_t(counter) + i, std::uint32_t(counter >> 32),
                                          std::uint32_t(stream), std::uint32_t(stream >> 32)};
                philox(words, seed);
                UNROLLED
                for (int word = 0; word < 4; ++word) values[word * COUNTERS + i] = words[word] >> 1 < threshold;
            }
            const index_t from = std::max(first, block * BLOCK), to = std::min(first + count, (block + 1) * BLOCK);
            std::memcpy(data[1] + (from - first), values + from % BLOCK, to - from);
        }
    });
}
