// A stable sort of positions by their keys. It gives all that lands on one place an order, where atomic operations
// would leave the winner and the rounding to chance. It needs sorting.cuh and masked.cuh.
//
// Each block has a tile of the entries. `counts` hold how often each digit occurs in each tile, for one pass after
// another, and each pass counts for the next.

constexpr int DIGIT_BITS = 9, DIGITS = 1 << DIGIT_BITS;
constexpr int SORTING_WARPS = 8, ENTRIES_PER_LANE = 8;

struct alignas(16) Sorted {
    index_t key;
    unsigned position, bag;  // without bags, each entry is one
};

ALWAYS_INLINE bool starts_run(const Sorted* sorted, index_t at) { return at == 0 || sorted[at - 1].key != sorted[at].key; }

ALWAYS_INLINE bool ends_run(const Sorted* sorted, index_t at, index_t count) {
    return at + 1 == count || sorted[at + 1].key != sorted[at].key;
}

ALWAYS_INLINE Sorted entry_at(const index_t* keys, const index_t* bounds, index_t bags, index_t position) {
    return {keys[position], unsigned(position), unsigned(bounds ? bag_of(bounds, bags, position) : position)};
}

// The whole sort, for few entries: each one's place is the number of those that go before it.
inline void sort_by_counting(const index_t* keys, const index_t* bounds, Sorted* to, index_t count, index_t bags) {
    for (const index_t own : grid_stride(count)) {
        const Sorted entry = entry_at(keys, bounds, bags, own);
        int place = 0;
        _Pragma("unroll 16")
        for (int other = 0; other < int(count); ++other)
            place += keys[other] < entry.key || (keys[other] == entry.key && other < own);
        to[place] = entry;
    }
}

ALWAYS_INLINE int digit_of(index_t key, index_t lowest, index_t shift) {
    return (std::uint64_t(key) - std::uint64_t(lowest)) >> shift & (DIGITS - 1);
}

// Makes the entries, counts for the first pass, and clears the counts of the others.
inline void start_sort(const index_t* keys, const index_t* bounds, Sorted* to, unsigned* counts, index_t count,
                       index_t tile, index_t lowest, index_t shift, index_t bags, index_t passes) {
    __shared__ unsigned found[DIGITS];
    const Range digits{threadIdx.x, blockDim.x, DIGITS};
    for (const index_t digit : digits) found[digit] = 0;
    __syncthreads();
    const index_t begin = blockIdx.x * tile;
    for (const index_t position : Range{begin + threadIdx.x, blockDim.x, std::min(begin + tile, count)}) {
        const Sorted entry = entry_at(keys, bounds, bags, position);
        to[position] = entry;
        atomicAdd(&found[digit_of(entry.key, lowest, shift)], 1u);
    }
    __syncthreads();
    for (index_t pass = 0; pass < passes; ++pass)
        for (const index_t digit : digits) counts[(pass * gridDim.x + blockIdx.x) * DIGITS + digit] = pass ? 0 : found[digit];
}

// Where this tile's first entries go that have the thread's two digits.
ALWAYS_INLINE Pack<unsigned, 2> first_places(const unsigned* counts) {
    Pack<unsigned, 2> total{}, earlier{};
    _Pragma("unroll 32")
    for (unsigned tile = 0; tile < gridDim.x; ++tile) {
        const auto found = load<2>(counts + tile * DIGITS + 2 * threadIdx.x);
        for (int half = 0; half < 2; ++half) total[half] += found[half], earlier[half] += tile < blockIdx.x ? found[half] : 0;
    }
    const unsigned lower = sum_before(total[0] + total[1]);
    return {{lower + earlier[0], lower + total[0] + earlier[1]}};
}

// How many of the warp's entries with this digit came earlier. A negative digit stands for no entry.
ALWAYS_INLINE unsigned rank_in_warp(int digit, unsigned* seen, unsigned* lanes_with) {
    const unsigned own = 1u << threadIdx.x % 32;
    if (digit >= 0) atomicAdd(&lanes_with[digit], own);
    __syncwarp();
    const unsigned peers = digit >= 0 ? lanes_with[digit] : 0;
    const unsigned rank = digit >= 0 ? seen[digit] + __popcll(peers & (own - 1)) : 0;
    __syncwarp();
    if (peers >> threadIdx.x % 32 == 1) seen[digit] = rank + 1, lanes_with[digit] = 0;  // the last of them
    __syncwarp();
    return rank;
}

// Orders the entries by one digit. `next_counts` are null in the last pass.
inline void sort_by_digit(const Sorted* from, Sorted* to, const unsigned* counts, unsigned* next_counts, index_t count,
                          index_t tile, index_t lowest, index_t shift) {
    __shared__ unsigned seen[SORTING_WARPS][DIGITS], lanes_with[SORTING_WARPS][DIGITS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const index_t begin = blockIdx.x * tile, end = std::min(begin + tile, count);
    Pack<unsigned, 2> places = first_places(counts);
    for (const index_t start : Range{begin, SORTING_WARPS * ENTRIES_PER_LANE * 32, end}) {
        const index_t first = start + warp * ENTRIES_PER_LANE * 32 + lane;
        Sorted entries[ENTRIES_PER_LANE];
        unsigned ranks[ENTRIES_PER_LANE];
        UNROLLED
        for (int k = 0; k < ENTRIES_PER_LANE; ++k) entries[k] = from[std::min(first + 32 * k, end - 1)];
        const auto digit = [&](int k) { return first + 32 * k < end ? digit_of(entries[k].key, lowest, shift) : -1; };
        __syncwarp();
        for (int at = lane; at < DIGITS; at += 32) seen[warp][at] = lanes_with[warp][at] = 0;
        __syncwarp();
        UNROLLED
        for (int k = 0; k < ENTRIES_PER_LANE; ++k) ranks[k] = rank_in_warp(digit(k), seen[warp], lanes_with[warp]);
        __syncthreads();
        for (int other = 0; other < SORTING_WARPS; ++other)  // each warp's counts become its first places
            for (int half = 0; half < 2; ++half) {
                const unsigned found = seen[other][2 * threadIdx.x + half];
                seen[other][2 * threadIdx.x + half] = places[half];
                places[half] += found;
            }
        __syncthreads();
        UNROLLED
        for (int k = 0; k < ENTRIES_PER_LANE; ++k) {
            if (digit(k) < 0) continue;
            const unsigned place = seen[warp][digit(k)] + ranks[k];
            to[place] = entries[k];
            if (next_counts)
                atomicAdd(&next_counts[place / unsigned(tile) * DIGITS + digit_of(entries[k].key, lowest, shift + DIGIT_BITS)], 1u);
        }
    }
}
