// A dense layer's matmul, whose weights have a row for each output. It reads them where they lie, so a model needs no
// packed copy of them, and packs the input instead.
//
// A vector holds four values of k from each of a few rows of a, and meets the same four of one row of the weights in
// each of its quarters. That takes as few loads as the micro-kernel, and leaves four partial sums to add at the end.

constexpr int QUAD_ROWS = LANES<float> / 4;  // of a, in one vector
constexpr int DENSE_VECTORS = 3, DENSE_COLUMNS = VECTOR_REGISTERS / 4;

using Quad = VectorOf<float, 4>::type;

ALWAYS_INLINE Vec<float> repeated_quad(const float* from) {
#if VECTOR_BYTES == 64
    return _mm512_maskz_broadcast_f32x4(0xffff, _mm_loadu_ps(from));
#elif VECTOR_BYTES == 32
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
    return load(from);
#endif
}

// In each quad: a[0] + a[1], a[2] + a[3], b[0] + b[1], b[2] + b[3].
ALWAYS_INLINE Vec<float> pair_sums(Vec<float> a, Vec<float> b) {
#if VECTOR_BYTES == 64
    return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd);
#elif VECTOR_BYTES == 32
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
#else
    return Quad{a[0], a[2], b[0], b[2]} + Quad{a[1], a[3], b[1], b[3]};
#endif
}

constexpr index_t DENSE_GROUP = 16;  // columns, which fill a cache line of the result

// Where the weights of the next group are fetched from, four rows at a time, while a tile is multiplied.
struct Ahead {
    const char* at;
    index_t stride, step;
};

// sums[row][column], where rows lie DENSE_GROUP apart. `a` is (depth / 4, VECTORS * QUAD_ROWS, 4).
template <int VECTORS>
__attribute__((noinline)) void dense_tile(const float* a, const float* weights, index_t stride, index_t depth,
                                          float* sums, Ahead ahead) {
    Vec<float> totals[VECTORS][DENSE_COLUMNS] = {};
    const auto add_quad = [&]() INLINE_LAMBDA {
        Vec<float> rows[VECTORS];
        UNROLLED
        for (int vector = 0; vector < VECTORS; ++vector) rows[vector] = load(a + vector * LANES<float>);
        UNROLLED
        for (int column = 0; column < DENSE_COLUMNS; ++column) {
            const Vec<float> factors = repeated_quad(weights + column * stride);
            UNROLLED
            for (int vector = 0; vector < VECTORS; ++vector)
                totals[vector][column] = multiply_add(rows[vector], factors, totals[vector][column]);
        }
        a += VECTORS * LANES<float>, weights += 4;
    };
    const float *const lines_end = weights + (depth & -16), *const end = weights + depth;
    for (; weights != lines_end; ahead.at += ahead.step) {
        UNROLLED
        for (int quad = 0; quad < 4; ++quad) {
            UNROLLED
            for (int row = quad; row < DENSE_COLUMNS; row += 4) __builtin_prefetch(ahead.at + row * ahead.stride, 0, 2);
            add_quad();
        }
    }
    while (weights != end) add_quad();
    UNROLLED
    for (int vector = 0; vector < VECTORS; ++vector) {
        UNROLLED
        for (int column = 0; column < DENSE_COLUMNS; column += 4) {
            const Vec<float>* four = totals[vector] + column;
            const Vec<float> whole = pair_sums(pair_sums(four[0], four[1]), pair_sums(four[2], four[3]));
            const auto quads = reinterpret<std::array<Quad, QUAD_ROWS>>(whole);
            UNROLLED
            for (int row = 0; row < QUAD_ROWS; ++row)
                std::memcpy(sums + (vector * QUAD_ROWS + row) * DENSE_GROUP + column, &quads[row], sizeof(Quad));
        }
    }
}

// One task: a range of rows and columns of c, summed over a range of k.
template <class Weight>
class DenseTask {
public:
    DenseTask(const Contraction& spec, const MatmulJob<float>& job, index_t column, index_t columns)
        : spec_(spec), job_(job), column_(column), columns_(columns), stride_(spec.n.b),
          weights_(job.b<Weight>() + column * stride_),
          packed_(reinterpret_cast<float*>(thread_scratch())), widened_(packed_ + 2 * PACKED),
          sums_(widened_ + DENSE_GROUP * (DEPTH + 16)) {}

    void run(index_t row_begin, index_t row_end, index_t k_begin, index_t k_end) {
        const index_t block_depth = even_share(k_end - k_begin, DEPTH, 16);
        const index_t block_rows =
            even_share(row_end - row_begin, std::min(MOST_ROWS, PACKED / block_depth / TILE * TILE), TILE);
        for (index_t row = row_begin; row < row_end; row += block_rows) {
            find_rows(row, std::min(block_rows, row_end - row));
            for (index_t k = k_begin; k < k_end; k += block_depth) {
                const index_t depth = std::min(block_depth, k_end - k);
                pack_rows(k, depth);
                for (index_t column = 0; column < columns_; column += DENSE_GROUP) {
                    const index_t width = std::min(DENSE_GROUP, columns_ - column);
                    const Weight* group = weights_ + column * stride_ + k;
                    // A fetch from beyond the matrix would walk the page tables each time.
                    const Weight* next = group + DENSE_GROUP * stride_;
                    if (column + 2 * DENSE_GROUP > columns_) next = weights_ + (k + depth < k_end ? k + depth : k);
                    prefetch_results(column);
                    multiply(group, next, width, depth);
                    store_results(column, width, k > k_begin, k + depth == k_end);
                }
            }
        }
    }

private:
    static constexpr index_t TILE = DENSE_VECTORS * QUAD_ROWS, MOST_ROWS = 192;
    static constexpr index_t DEPTH = 768, PACKED = 48 << 10;  // so that a tile fits L1, and the packed rows L2

    // The size of equal parts, of at most `most`, in multiples of `unit`.
    static index_t even_share(index_t size, index_t most, index_t unit) {
        return ceil_div(ceil_div(size, ceil_div(size, most)), unit) * unit;
    }

    // A tile of one vector has too few sums to keep the multipliers busy.
    static index_t tile_vectors(index_t left) {
        return left == DENSE_VECTORS + 1 ? 2 : std::min<index_t>(left, DENSE_VECTORS);
    }

    void find_rows(index_t first, index_t rows) {
        rows_ = rows, vectors_ = ceil_div(rows, QUAD_ROWS);
        Cursor m(spec_.m, first);
        for (index_t row = 0; row < rows; ++row, m.advance())
            a_rows_[row] = job_.a + m.a, c_rows_[row] = job_.c + m.c + column_;
        std::fill(a_rows_ + rows, a_rows_ + vectors_ * QUAD_ROWS, a_rows_[rows - 1]);
    }

    void pack_rows(index_t k, index_t depth) const {
        const index_t quads = ceil_div(depth, 4), step = spec_.k[0].a, whole = step == 1 ? depth / 4 : 0;
        for (index_t first = 0, height; first < vectors_ * QUAD_ROWS; first += height) {
            height = tile_vectors(vectors_ - first / QUAD_ROWS) * QUAD_ROWS;
            for (index_t row = 0; row < height; ++row) {
                const float* from = a_rows_[first + row] + k * step;
                float* to = packed_ + (first * quads + row) * 4;
                UNROLLED_BY_FOUR
                for (index_t quad = 0; quad < whole; ++quad)
                    std::memcpy(to + quad * height * 4, from + quad * 4, sizeof(Quad));
                for (index_t at = whole * 4; at < quads * 4; ++at)
                    to[at / 4 * height * 4 + at % 4] = at < depth ? from[at * step] : 0;
            }
        }
    }

    // Weights that are narrow, or would be read past their end, go through a buffer that stays in the cache.
    void multiply(const Weight* group, const Weight* next, index_t width, index_t depth) const {
        const index_t padded = ceil_div(depth, 4) * 4;
        const float* weights = reinterpret_cast<const float*>(group);
        index_t stride = stride_;
        if (!std::is_same_v<Weight, float> || padded != depth || width % DENSE_COLUMNS != 0) {
            weights = widened_, stride = ceil_div(depth, 16) * 16 + 16;
            for (index_t row = 0; row < ceil_div(width, DENSE_COLUMNS) * DENSE_COLUMNS; ++row) {
                const Weight* from = group + std::min(row, width - 1) * stride_;
                float* to = widened_ + row * stride;
                for_each_vector<float>(depth, [=](index_t start, index_t lanes) INLINE_LAMBDA {
                    store(to + start, load_weights(from + start, lanes));
                });
            }
        }
        const index_t tiles = ceil_div(vectors_, DENSE_VECTORS), step = ceil_div(16 * sizeof(Weight), tiles);
        for (index_t vector = 0, tile = 0, height; vector < vectors_; vector += height, ++tile) {
            height = tile_vectors(vectors_ - vector);
            const auto kernel = height == 3 ? dense_tile<3> : height == 2 ? dense_tile<2> : dense_tile<1>;
            const index_t row = vector * QUAD_ROWS, fetched = depth * tile / tiles;
            for (index_t column = 0; column < width; column += DENSE_COLUMNS) {
                const Ahead ahead{reinterpret_cast<const char*>(next + column * stride_ + fetched),
                                  stride_ * index_t(sizeof(Weight)), step};
                kernel(packed_ + row * padded, weights + column * stride, stride, padded,
                       sums_ + row * DENSE_GROUP + column, ahead);
            }
        }
    }

    void prefetch_results(index_t column) const {
        for (index_t row = 0; row < rows_; ++row) __builtin_prefetch(c_rows_[row] + column + DENSE_GROUP - 1, 1, 2);
    }

    void store_results(index_t column, index_t width, bool accumulates, bool finishes) const {
        const Finisher<float> finisher = job_.finisher;
        const index_t channel = job_.channel + column_ + column;
        for_each_vector<float>(width, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            for (index_t row = 0; row < rows_; ++row) {
                float* to = c_rows_[row] + column + start;
                Vec<float> sums = load(sums_ + row * DENSE_GROUP + start);
                if (accumulates) sums += load(to, lanes);
                if (finishes) finisher.finish(to, sums, channel + start, lanes);
                else store(to, sums, lanes);
            }
        });
    }

    const Contraction& spec_;
    const MatmulJob<float>& job_;
    const index_t column_, columns_, stride_;
    const Weight* const weights_;
    float *const packed_, *const widened_, *const sums_;
    index_t rows_ = 0, vectors_ = 0;
    const float* a_rows_[MOST_ROWS];
    float* c_rows_[MOST_ROWS];
};
