// Selecting and assigning by mask. Each thread has a segment of the mask, and each block of 256 threads a tile.
// `ranks` get the number of trues before each tile, and last their total.

constexpr index_t SEGMENT = 16;

// The sum of the values of the threads before this one. All of the block's threads have to call it.
inline index_t sum_before(index_t value) {
    __shared__ index_t sums[256];
    const int own = threadIdx.x;
    index_t sum = value;
    for (int reach = 1; reach < blockDim.x; reach *= 2) {
        sums[own] = sum;
        __syncthreads();
        if (own >= reach) sum += sums[own - reach];
        __syncthreads();
    }
    return sum - value;
}

ALWAYS_INLINE Range segment_of(index_t tile, index_t size) {
    const index_t begin = (tile * blockDim.x + threadIdx.x) * SEGMENT;
    return {begin, 1, std::min(begin + SEGMENT, size)};
}

ALWAYS_INLINE index_t count_true(const Bool* mask, Range segment) {
    index_t count = 0;
    for (const index_t position : segment) count += value_of(mask[position]);
    return count;
}

inline void count_tiles(const Bool* mask, index_t* ranks, index_t size, index_t tiles) {
    for (const index_t tile : block_stride(tiles)) {
        const index_t own = count_true(mask, segment_of(tile, size)), before = sum_before(own);
        if (threadIdx.x == blockDim.x - 1) ranks[tile] = before + own;
    }
}

// For one block.
inline void rank_tiles(index_t* ranks, index_t tiles) {
    const index_t share = ceil_div(tiles, blockDim.x), begin = threadIdx.x * share;
    const Range own{begin, 1, std::min(begin + share, tiles)};
    index_t count = 0;
    for (const index_t tile : own) count += ranks[tile];
    index_t rank = sum_before(count);
    for (const index_t tile : own) count = ranks[tile], ranks[tile] = rank, rank += count;
    if (threadIdx.x == blockDim.x - 1) ranks[tiles] = rank;
}

// Calls visit(position, rank) for each true.
template <class Visit>
ALWAYS_INLINE void for_each_true(const Bool* mask, const index_t* ranks, index_t size, index_t tiles, Visit visit) {
    for (const index_t tile : block_stride(tiles)) {
        index_t rank = ranks[tile] + sum_before(count_true(mask, segment_of(tile, size)));
        for (const index_t position : segment_of(tile, size))
            if (value_of(mask[position])) visit(position, rank++);
    }
}

enum MaskedMode { SELECT, ASSIGN, POSITIONS };

// Moves nothing unless the mask holds `count` trues.
template <class T, int MODE>
void move_masked(const Bool* mask, const T* from, T* to, const index_t* ranks, Fault* fault, index_t size, index_t tiles,
                 index_t count) {
    if (ranks[tiles] != count) return fault->report(0);
    for_each_true(mask, ranks, size, tiles, [=](index_t position, index_t rank) {
        if constexpr (MODE == SELECT) to[rank] = from[position];
        else if constexpr (MODE == ASSIGN) to[position] = from[rank];
        else to[rank] = position;
    });
}
