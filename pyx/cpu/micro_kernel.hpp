// The innermost matmul: a tile of rows of a, read where they lie, times one packed panel of b.

constexpr int TILE_ROWS = 6;
constexpr int TILE_VECTORS = VECTOR_REGISTERS / 8;
template <class T>
constexpr int PANEL = TILE_VECTORS * LANES<T>;

// Consecutive values of k that are evenly spaced in a and in b.
struct Run {
    index_t a, b, length;
};

template <class T>
struct MatmulTile {
    const T* a[TILE_ROWS];
    T* c[TILE_ROWS];
    const Run *runs, *runs_end;
    index_t a_step;
    bool accumulate;
    const Finisher<T>* finisher = nullptr;  // whose vectors start at the channel of column 0
};

// STEP is `tile.a_step` if that is known and the tile is a panel wide, which saves address arithmetic, or else 0.
template <class T, int ROWS, int VECTORS, int STEP = 0>
__attribute__((noinline)) void micro_kernel(const MatmulTile<T>& tile, const T* panel, const T* bias, index_t column,
                                            index_t columns) {
    constexpr bool IS_WHOLE = STEP != 0;
    Vec<T> sums[ROWS][VECTORS];
    const T* a[ROWS];
    UNROLLED
    for (int row = 0; row < ROWS; ++row) {
        a[row] = tile.a[row];
        __builtin_prefetch(tile.c[row] + column, 1);
        __builtin_prefetch(tile.c[row] + column + columns - 1, 1);
        UNROLLED
        for (int vector = 0; vector < VECTORS; ++vector) sums[row][vector] = Vec<T>{};
    }
    const index_t step = STEP ? STEP : tile.a_step;
    for (const Run* run = tile.runs; run != tile.runs_end; ++run) {
        const T* const end = panel + run->length * PANEL<T>;
        UNROLLED_BY_FOUR
        for (index_t at = run->a; panel != end; at += step, panel += PANEL<T>) {
            Vec<T> b[VECTORS];
            UNROLLED
            for (int vector = 0; vector < VECTORS; ++vector) b[vector] = load(panel + vector * LANES<T>);
            UNROLLED
            for (int row = 0; row < ROWS; ++row) {
                const Vec<T> factor = splat(a[row][at]);
                UNROLLED
                for (int vector = 0; vector < VECTORS; ++vector)
                    sums[row][vector] = multiply_add(factor, b[vector], sums[row][vector]);
            }
        }
    }
    const index_t last_lanes = columns - (VECTORS - 1) * LANES<T>;
    const auto for_each_sum = [&](auto change) INLINE_LAMBDA {
        UNROLLED
        for (int row = 0; row < ROWS; ++row) {
            T* const c = tile.c[row] + column;
            UNROLLED
            for (int vector = 0; vector < VECTORS; ++vector)
                change(sums[row][vector], c + vector * LANES<T>, vector * LANES<T>,
                       IS_WHOLE || vector < VECTORS - 1 ? LANES<T> : last_lanes);
        }
    };
    const auto add_vector = [&](const T* vector) INLINE_LAMBDA {
        for_each_sum([=](Vec<T>& sum, T*, int at, index_t lanes) INLINE_LAMBDA { sum += load(vector + at, lanes); });
    };
    const auto add_matrix = [&](index_t distance) INLINE_LAMBDA {
        for_each_sum([=](Vec<T>& sum, T* c, int, index_t lanes) INLINE_LAMBDA { sum += load(c + distance, lanes); });
    };
    if (tile.accumulate) add_matrix(0);
    else if (bias) add_vector(bias);
    if (const Finisher<T>* finisher = tile.finisher) {
        if (const T *scale = finisher->scale, *centre = finisher->centre; scale)
            for_each_sum([=](Vec<T>& sum, T*, int at, index_t lanes) INLINE_LAMBDA {
                sum = (sum - load(centre + column + at, lanes)) * load(scale + column + at, lanes);
            });
        if (finisher->bias) add_vector(finisher->bias + column);
        if (finisher->residual) add_matrix(finisher->residual - finisher->result);
        if (finisher->has_bounds)
            for_each_sum([=](Vec<T>& sum, T*, int, index_t) INLINE_LAMBDA { sum = finisher->bounded(sum); });
    }
    for_each_sum([](Vec<T>& sum, T* c, int, index_t lanes) INLINE_LAMBDA { store(c, sum, lanes); });
}

template <class T, int... SHAPE>
auto micro_kernel_among(index_t rows, index_t columns, index_t step, std::integer_sequence<int, SHAPE...>) {
    static constexpr decltype(&micro_kernel<T, 1, 1>) KERNELS[] = {
        micro_kernel<T, SHAPE / TILE_VECTORS + 1, SHAPE % TILE_VECTORS + 1>...};
    if (columns == PANEL<T>) {
        if (rows == TILE_ROWS && step == 1) return &micro_kernel<T, TILE_ROWS, TILE_VECTORS, 1>;
        if (rows == TILE_ROWS && step == TILE_ROWS) return &micro_kernel<T, TILE_ROWS, TILE_VECTORS, TILE_ROWS>;
        if (rows == TILE_ROWS - 1 && step == 1) return &micro_kernel<T, TILE_ROWS - 1, TILE_VECTORS, 1>;
        if (rows == TILE_ROWS - 2 && step == 1) return &micro_kernel<T, TILE_ROWS - 2, TILE_VECTORS, 1>;
    }
    return KERNELS[(rows - 1) * TILE_VECTORS + (columns - 1) / LANES<T>];
}

template <class T>
ALWAYS_INLINE void multiply_tile(const MatmulTile<T>& tile, index_t rows, const T* panel, const T* bias,
                                 index_t column, index_t columns) {
    constexpr auto SHAPES = std::make_integer_sequence<int, TILE_ROWS * TILE_VECTORS>();
    micro_kernel_among<T>(rows, columns, tile.a_step, SHAPES)(tile, panel, bias, column, columns);
}
