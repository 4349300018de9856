// Random booleans, each from the word of Philox 4x32-10 that the CPU takes for its position. `count` is whole packs.

// Calls use(position, fetch(position), booleans) for each pack. A counter's four words go to places 64 apart.
template <int WIDTH, class Fetch, class Use>
ALWAYS_INLINE void for_each_draw(const std::uint64_t* key, index_t count, index_t threshold, Fetch fetch, Use use) {
    constexpr index_t COUNTERS = 64;
    for (const index_t i : grid_stride(ceil_div(count, 4 * COUNTERS) * (COUNTERS / WIDTH))) {
        const index_t first = i * WIDTH, start = (first & -COUNTERS) * 4 + (first & (COUNTERS - 1));
        decltype(fetch(0)) fetched[4];
        UNROLLED
        for (int word = 0; word < 4; ++word) fetched[word] = fetch(std::min(start + word * COUNTERS, count - WIDTH));
        Pack<Bool, WIDTH> drawn[4];
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) {
            std::uint32_t words[4] = {std::uint32_t(first) + lane, std::uint32_t(first >> 32), std::uint32_t(key[1]),
                                      std::uint32_t(key[1] >> 32)};
            philox(words, key[0]);
            UNROLLED
            for (int word = 0; word < 4; ++word) drawn[word][lane] = {words[word] >> 1 < std::uint32_t(threshold)};
        }
        UNROLLED
        for (int word = 0; word < 4; ++word)
            if (start + word * COUNTERS < count) use(start + word * COUNTERS, fetched[word], drawn[word]);
    }
}

template <int WIDTH>
void bernoulli(const std::uint64_t* key, Bool* out, index_t count, index_t threshold) {
    for_each_draw<WIDTH>(
        key, count, threshold, [](index_t) { return 0; },
        [=](index_t at, int, const Pack<Bool, WIDTH>& drawn) { store_global(out + at, drawn); });
}

template <int WIDTH, class T>
void dropout(const T* x, const std::uint64_t* key, T* out, index_t count, index_t threshold, Real<T> gain) {
    const auto apply = [=](index_t at, Pack<T, WIDTH> pack, const Pack<Bool, WIDTH>& is_kept) {
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane)
            pack[lane] = convert<T>(is_kept[lane].byte ? value_of(pack[lane]) * gain : 0);
        store_global(out + at, pack);
    };
    for_each_draw<WIDTH>(key, count, threshold, [=](index_t at) { return load<WIDTH>(x + at); }, apply);
}
