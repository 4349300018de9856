// Contractions that would leave the micro-kernel idle. They read both operands where they lie.

// A vector, or its first `count` lanes, of an operand that may have only 16 bits.
template <class Weight>
ALWAYS_INLINE auto load_weights(const Weight* from, index_t count = VECTOR_BYTES) {
    if constexpr (IS_16_BIT_FLOAT<Weight>) {
        if (count >= LANES<float>) return load_widened(from);
        Weight part[LANES<float>] = {};
        UNROLLED
        for (int lane = 0; lane < LANES<float> - 1; ++lane)
            if (lane < count) part[lane] = from[lane];
        return load_widened(part);
    } else {
        return load(from, count);
    }
}

// The operands of one matrix in the batch, and one chunk of k. `channel` is where it starts in the epilogue's vectors.
template <class T>
struct MatmulJob {
    Finisher<T> finisher;
    const T* a;
    T* c;
    index_t channel, k_begin, k_end;

    MatmulJob(const Contraction& spec, char** data, index_t matrix, index_t chunk)
        : finisher(spec.epilogue, data + 2), b_(data[1]) {
        const Cursor batch(spec.batch, matrix);
        a = reinterpret_cast<T*>(data[0]) + batch.a, b_offset_ = batch.b;
        c = finisher.result + batch.c + chunk * spec.chunk_stride, channel = batch.bias;
        k_begin = extent(spec.k) * chunk / spec.chunks, k_end = extent(spec.k) * (chunk + 1) / spec.chunks;
        if (chunk > 0) finisher.bias = nullptr;
    }

    template <class Weight = T>
    const Weight* b() const {
        return reinterpret_cast<const Weight*>(b_) + b_offset_;
    }

private:
    const char* b_;
    index_t b_offset_;
};

constexpr index_t FEW_ROWS = 4;
constexpr index_t NARROW_BLOCK = 256;  // of k, after which partial sums join the total; that limits their drift

constexpr index_t STREAM_AHEAD = 512;  // bytes

// `for_each_vector` over COUNT rows at once, which also fetches each cache line that lies `ahead` of theirs.
template <class T, int COUNT, class Weight, class Body>
ALWAYS_INLINE void for_each_streamed(const Weight* rows, index_t stride, index_t size, index_t ahead, Body body) {
    constexpr index_t LINE = 64 / sizeof(Weight);
    index_t at = 0;
    for (; at + LINE <= size; at += LINE) {
        UNROLLED
        for (int i = 0; i < COUNT; ++i) __builtin_prefetch(rows + i * stride + at + ahead);
        UNROLLED
        for (int lane = 0; lane < LINE; lane += LANES<T>) body(at + lane, LANES<T>);
    }
    for_each_vector<T>(size - at, [&](index_t start, index_t lanes) INLINE_LAMBDA { body(at + start, lanes); });
}

// sums[i * apart] = the dot product of `x` and the row at `rows + i * stride`.
template <int COUNT, class T, class Weight>
ALWAYS_INLINE void dot_rows(const T* x, const Weight* rows, index_t stride, index_t depth, T* sums, index_t apart) {
    Vec<T> totals[COUNT] = {};
    for (index_t start = 0; start < depth; start += LANES<T> * NARROW_BLOCK) {
        Vec<T> parts[COUNT] = {};
        for_each_streamed<T, COUNT>(
            rows + start, stride, std::min(depth - start, LANES<T> * NARROW_BLOCK), STREAM_AHEAD / sizeof(Weight),
            [&](index_t k, index_t lanes) INLINE_LAMBDA {
                const Vec<T> factor = load(x + start + k, lanes);
                UNROLLED
                for (int i = 0; i < COUNT; ++i)
                    parts[i] = multiply_add(factor, load_weights(rows + i * stride + start + k, lanes), parts[i]);
            });
        UNROLLED
        for (int i = 0; i < COUNT; ++i) totals[i] += parts[i];
    }
    UNROLLED
    for (int i = 0; i < COUNT; ++i) sums[i * apart] = sum_of_lanes<T>(totals[i]);
}

// For each of `few` vectors, sums[vector * count + i]. The rows stay in the cache from one vector to the next.
// Those read together lie far apart, since memory delivers a few long streams faster than many short ones.
template <int STREAMS, class T, class Weight>
void dot_few(const T* const* vectors, index_t few, const Weight* rows, index_t stride, index_t count, index_t depth,
             T* sums) {
    const index_t apart = count / STREAMS;
    for (index_t i = 0; i < apart; ++i)
        for (index_t v = 0; v < few; ++v)
            dot_rows<STREAMS>(vectors[v], rows + i * stride, apart * stride, depth, sums + v * count + i, apart);
    for (index_t i = apart * STREAMS; i < count; ++i)
        for (index_t v = 0; v < few; ++v)
            dot_rows<1>(vectors[v], rows + i * stride, stride, depth, sums + v * count + i, 0);
}

template <int COUNT, class T, class Weight>
ALWAYS_INLINE void add_multiples(const T* factors, index_t step, const Weight* rows, index_t stride, index_t count,
                                 T* sums) {
    Vec<T> own[COUNT];
    UNROLLED
    for (int k = 0; k < COUNT; ++k) own[k] = splat(factors[k * step]);
    for_each_streamed<T, COUNT>(rows, stride, count, COUNT * stride, [&](index_t column, index_t lanes) INLINE_LAMBDA {
        Vec<T> sum = load(sums + column, lanes);
        UNROLLED
        for (int k = 0; k < COUNT; ++k)
            sum = multiply_add(own[k], load_weights(rows + k * stride + column, lanes), sum);
        store(sums + column, sum, lanes);
    });
}

// The same sums, where the matrix lies the other way: its rows are values of k. `sums` is followed by as much scratch.
template <class T, class Weight>
void combine_rows(const T* const* vectors, index_t few, index_t step, const Weight* rows, index_t stride, index_t count,
                  index_t depth, T* sums) {
    T* const parts = sums + few * count;
    std::fill(sums, parts, T(0));
    for (index_t k = 0; k < depth;) {
        const index_t end = std::min(k + NARROW_BLOCK, depth);
        std::fill(parts, parts + few * count, T(0));
        for (; k + 4 <= end; k += 4)
            for (index_t v = 0; v < few; ++v)
                add_multiples<4>(vectors[v] + k * step, step, rows + k * stride, stride, count, parts + v * count);
        for (; k < end; ++k)
            for (index_t v = 0; v < few; ++v)
                add_multiples<1>(vectors[v] + k * step, step, rows + k * stride, stride, count, parts + v * count);
        for (index_t i = 0; i < few * count; ++i) sums[i] += parts[i];
    }
}

// A few vectors times a matrix that is read once: a few rows of a times b or, if `is_swapped`, a times one column.
template <class T, class Weight = T>
void multiply_vectors(const Contraction& spec, char** data, bool is_swapped) {
    constexpr index_t MOST = 2048;
    const Axis k = spec.k[0], m = spec.m[0];
    const index_t few = is_swapped ? 1 : extent(spec.m), many = is_swapped ? m.size : spec.n.size;
    const index_t along = is_swapped ? m.a : spec.n.b, k_step = is_swapped ? k.a : k.b, step = is_swapped ? k.b : k.a;
    const bool takes_dots = k_step == 1 && step == 1;
    const index_t jobs = extent(spec.batch) * spec.chunks, wanted = ceil_div(thread_count(), jobs);
    const index_t piece = takes_dots ? std::clamp<index_t>(ceil_div(many, 64 * wanted) * 8, 32, 512)
                                     : std::clamp<index_t>(ceil_div(many, 64 * wanted) * 64, 128, MOST);
    const index_t pieces = ceil_div(many, piece);
    parallel_ranges(
        jobs * pieces, few * std::min(piece, many) * (k.size / spec.chunks + 8) / 4, [&](index_t begin, index_t end) {
            T* sums = reinterpret_cast<T*>(thread_scratch());
            for (index_t task = begin; task < end; ++task) {
                const MatmulJob<T> job(spec, data, task / pieces / spec.chunks, task / pieces % spec.chunks);
                const index_t first = task % pieces * piece, count = std::min(piece, many - first);
                const Weight* matrix = is_swapped ? reinterpret_cast<const Weight*>(job.a) : job.template b<Weight>();
                matrix += first * along + job.k_begin * k_step;
                const T* vectors[FEW_ROWS];
                const index_t depth = job.k_end - job.k_begin;
                T* results[FEW_ROWS];
                Cursor row(spec.m, 0);
                for (index_t v = 0; v < few; ++v, row.advance()) {
                    vectors[v] = (is_swapped ? job.b() : job.a + row.a) + job.k_begin * step;
                    results[v] = job.c + row.c;
                }
                if (takes_dots && few == 1)
                    dot_few<4>(vectors, few, matrix, along, count, depth, sums);
                else if (takes_dots)
                    dot_few<8>(vectors, few, matrix, along, count, depth, sums);
                else
                    combine_rows(vectors, few, step, matrix, k_step, count, depth, sums);
                if (is_swapped && !job.finisher.has_work())
                    copy_run(job.c + first * m.c, m.c, sums, 1, count);
                else if (is_swapped)
                    for (index_t i = 0; i < count; ++i)
                        job.finisher.finish_row(job.c + (first + i) * m.c, sums + i, job.channel, 1);
                else
                    for (index_t v = 0; v < few; ++v)
                        job.finisher.finish_row(results[v] + first, sums + v * count, job.channel + first, count);
            }
        });
}

// ROWS results of each channel, over the values of k that have these offsets in a and b.
template <int ROWS, class T>
ALWAYS_INLINE void sum_channels(const T* const* a, const T* b, const index_t (*offsets)[2], index_t depth, T* const* c,
                                index_t channels, bool accumulates, const Finisher<T>* finisher) {
    for_each_vector<T>(channels, [&](index_t channel, index_t lanes) INLINE_LAMBDA {
        Vec<T> sums[ROWS] = {};
        for (index_t k = 0; k < depth; ++k) {
            const Vec<T> factor = load(b + offsets[k][1] + channel, lanes);
            const index_t at = offsets[k][0] + channel;
            UNROLLED
            for (int row = 0; row < ROWS; ++row) sums[row] = multiply_add(load(a[row] + at, lanes), factor, sums[row]);
        }
        UNROLLED
        for (int row = 0; row < ROWS; ++row) {
            const Vec<T> sum = accumulates ? sums[row] + load(c[row] + channel, lanes) : sums[row];
            if (finisher) finisher->finish(c[row] + channel, sum, channel, lanes);
            else store(c[row] + channel, sum, lanes);
        }
    });
}

// A depthwise convolution or one of its gradients: the batch is the channels, which lie side by side in every operand.
template <class T>
void multiply_channels(const Contraction& spec, char** data) {
    constexpr index_t ROWS = 6, DEPTH = 64;
    const index_t rows = extent(spec.m), groups = ceil_div(rows, ROWS), channels = spec.batch[0].size;
    parallel_ranges(
        spec.chunks * groups, ROWS * channels * extent(spec.k) / spec.chunks / 4, [&](index_t begin, index_t end) {
            for (index_t chunk = begin / groups; chunk * groups < end; ++chunk) {
                const MatmulJob<T> job(spec, data, 0, chunk);
                const Finisher<T> finisher = job.finisher;
                const index_t first = std::max<index_t>(begin - chunk * groups, 0) * ROWS;
                const index_t last = std::min((end - chunk * groups) * ROWS, rows);
                Cursor k(spec.k, job.k_begin);
                for (index_t start = job.k_begin; start < job.k_end; start += DEPTH) {
                    const index_t depth = std::min(DEPTH, job.k_end - start);
                    const Finisher<T>* ends = start + depth == job.k_end && finisher.has_work() ? &finisher : nullptr;
                    index_t offsets[DEPTH][2];
                    for (index_t i = 0; i < depth; ++i, k.advance()) offsets[i][0] = k.a, offsets[i][1] = k.b;
                    Cursor m(spec.m, first);
                    for (index_t row = first; row < last; row += ROWS) {
                        const index_t count = std::min(ROWS, last - row);
                        const T* a[ROWS];
                        T* c[ROWS];
                        for (index_t i = 0; i < count; ++i, m.advance()) a[i] = job.a + m.a, c[i] = job.c + m.c;
                        const bool accumulates = start > job.k_begin;
                        if (count == ROWS)
                            sum_channels<ROWS>(a, job.b(), offsets, depth, c, channels, accumulates, ends);
                        else if (count == 3)
                            sum_channels<3>(a, job.b(), offsets, depth, c, channels, accumulates, ends);
                        else
                            for (index_t i = 0; i < count; ++i)
                                sum_channels<1>(a + i, job.b(), offsets, depth, c + i, channels, accumulates, ends);
                    }
                }
            }
        });
}

// Returns false if the contraction is none of these.
template <class T, class Weight>
bool run_narrow_matmul(const Contraction& spec, char** data) {
    if (spec.is_packed) return false;
    const Axis batch = spec.batch[0], m = spec.m[0], k = spec.k[0];
    const bool has_vectors = spec.epilogue.has_bias || spec.epilogue.has_scale;
    const bool is_column = spec.n.size == 1 && std::is_same_v<T, Weight>;
    if (is_column && spec.batch.size() == 1 && batch.a == 1 && batch.b == 1 && batch.c == 1 &&
        (batch.bias == 1 || !has_vectors))
        return multiply_channels<T>(spec, data), true;
    // Packing a small matrix costs little, and gives the same bits for every layout.
    if (spec.k.size() > 1 || k.size * std::max(spec.n.size, m.size) < 256) return false;
    if (is_column && spec.m.size() == 1 && m.size > FEW_ROWS && ((k.a == 1 && k.b == 1) || m.a == 1))
        return multiply_vectors<T>(spec, data, true), true;
    if (extent(spec.m) <= FEW_ROWS && ((k.a == 1 && k.b == 1) || spec.n.b == 1))
        return multiply_vectors<T, Weight>(spec, data, false), true;
    return false;
}
