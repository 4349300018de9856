// Copies between layouts whose fastest axes differ.
// data: from, to.

// Transposes a SQUARE by SQUARE block of 4-byte elements in registers.
#if VECTOR_BYTES >= 32
constexpr int SQUARE = 8;

ALWAYS_INLINE void transpose_square(const float* from, index_t from_stride, float* to, index_t to_stride) {
    UNROLLED
    for (int column = 0; column < 8; column += 4) {
        __m256 rows[4];
        UNROLLED
        for (int row = 0; row < 4; ++row)
            rows[row] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + row * from_stride + column)),
                                             _mm_loadu_ps(from + (row + 4) * from_stride + column), 1);
        const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + (column + 0) * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + (column + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
        _mm256_storeu_ps(to + (column + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + (column + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
    }
}
#else
constexpr int SQUARE = 4;

ALWAYS_INLINE void transpose_square(const float* from, index_t from_stride, float* to, index_t to_stride) {
    Vec<float> rows[4];
    UNROLLED
    for (int row = 0; row < 4; ++row) rows[row] = load(from + row * from_stride);
    UNROLLED
    for (int column = 0; column < 4; ++column)
        store(to + column * to_stride, Vec<float>{rows[0][column], rows[1][column], rows[2][column], rows[3][column]});
}
#endif

// to[column * to_stride + row] = from[row * from_stride + column]
template <class T>
void transpose_block(const T* from, index_t from_stride, T* to, index_t to_stride, index_t rows, index_t columns) {
    index_t whole_rows = 0, whole_columns = 0;
    if constexpr (sizeof(T) == 4) {
        whole_rows = rows / SQUARE * SQUARE;
        whole_columns = columns / SQUARE * SQUARE;
        for (index_t column = 0; column < whole_columns; column += SQUARE)
            for (index_t row = 0; row < whole_rows; row += SQUARE)
                transpose_square(reinterpret_cast<const float*>(from + row * from_stride + column), from_stride,
                                 reinterpret_cast<float*>(to + column * to_stride + row), to_stride);
    }
    // The long way is innermost, as the three planes of a colour image need.
    for (index_t row = whole_rows; row < rows; ++row) {
        UNROLLED_BY_FOUR
        for (index_t column = 0; column < columns; ++column)
            to[column * to_stride + row] = from[row * from_stride + column];
    }
    for (index_t column = whole_columns; column < columns; ++column) {
        UNROLLED_BY_FOUR
        for (index_t row = 0; row < whole_rows; ++row) to[column * to_stride + row] = from[row * from_stride + column];
    }
}

inline void run_transposition(const Transposition& spec, char** data) {
    constexpr index_t BLOCK = 64;
    const index_t width = spec.rows.size < SQUARE ? SQUARE * BLOCK : BLOCK;
    const index_t row_blocks = ceil_div(spec.rows.size, BLOCK), column_blocks = ceil_div(spec.columns.size, width);
    const index_t blocks = row_blocks * column_blocks;
    const index_t block_elements = spec.rows.size * spec.columns.size / blocks;
    parallel_ranges(extent(spec.batch) * blocks, block_elements, [&](index_t begin, index_t end) {
        with_width(spec.itemsize, [&](auto bits) {
            using T = decltype(bits);
            for (index_t block = begin; block < end; ++block) {
                const Cursor batch(spec.batch, block / blocks);
                const index_t row = block % row_blocks * BLOCK, column = block % blocks / row_blocks * width;
                transpose_block(reinterpret_cast<T*>(data[0]) + batch.a + row * spec.rows.a + column, spec.rows.a,
                                reinterpret_cast<T*>(data[1]) + batch.b + column * spec.columns.b + row, spec.columns.b,
                                std::min(BLOCK, spec.rows.size - row), std::min(width, spec.columns.size - column));
            }
        });
    });
}
