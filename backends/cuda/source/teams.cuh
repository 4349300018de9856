// What the layers' kernels share: dtypes for arithmetic, loads that overlap, and sums over a team of threads.

template <class T> using Real = decltype(value_of(T()));
// For one thread's share of a long sum. Floats are enough for 16 bits, and many GPUs are slow with doubles.
template <class T> using Partial = std::conditional_t<IS_16_BIT_FLOAT<T>, float, double>;

struct Plus {
    template <class T> ALWAYS_INLINE T operator()(T a, T b) const { return a + b; }
};

template <class T>
struct SumPair {
    T first, second;

    ALWAYS_INLINE SumPair operator+(SumPair other) const { return {first + other.first, second + other.second}; }
};

// Calls `use(i, fetch(i))` for each i, with COUNT fetches under way at a time.
template <int COUNT, class Fetch, class Use>
ALWAYS_INLINE void in_batches(Range range, Fetch fetch, Use use) {
    for (; range.at + (COUNT - 1) * range.step < range.stop; range.at += COUNT * range.step) {
        decltype(fetch(0)) held[COUNT];
        UNROLLED
        for (int turn = 0; turn < COUNT; ++turn) held[turn] = fetch(range.at + turn * range.step);
        UNROLLED
        for (int turn = 0; turn < COUNT; ++turn) use(range.at + turn * range.step, held[turn]);
    }
    if constexpr (COUNT > 1) in_batches<COUNT / 2>(range, fetch, use);
}

// The share of `count` items for this thread's team of neighbours. All teams of a block go on until the first has no
// more, so that they may meet at barriers, and the last item of some is therefore beyond the end.
ALWAYS_INLINE Range team_stride(index_t count, int team) {
    const int shift = __popcll(team - 1), own = threadIdx.x >> shift;
    const index_t teams = blockDim.x >> shift;
    return {blockIdx.x * teams + own, gridDim.x * teams, count + own};
}

// Like `across_team`, for teams of neighbouring threads in a block of any whole number of warps.
template <class T, class Combine>
ALWAYS_INLINE T across_row(T value, Combine combine, int team) {
    __shared__ T of_warp[32];
    if (team <= 32) return across_warp(value, combine, team);
    value = across_warp(value, combine);
    const int warps = team / 32, warp = threadIdx.x / 32;
    __syncthreads();  // an earlier call's results have been read
    if (threadIdx.x % 32 == 0) of_warp[warp] = value;
    __syncthreads();
    return across_warp(of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))], combine, warps);
}

// Adds up the packs of the threads that lie `lanes` apart in a block of at most 256. The first `lanes` get the sums.
template <class T, int COUNT>
ALWAYS_INLINE void add_down_block(Pack<T, COUNT>& own, int lanes) {
    __shared__ T values[COUNT][256];
    for (int half = blockDim.x / 2; half >= lanes; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            UNROLLED
            for (int lane = 0; lane < COUNT; ++lane) values[lane][threadIdx.x] = own[lane];
        }
        __syncthreads();
        if (threadIdx.x < half) {
            UNROLLED
            for (int lane = 0; lane < COUNT; ++lane) own[lane] = own[lane] + values[lane][threadIdx.x + half];
        }
    }
    __syncthreads();  // before the next call writes
}
