// Resizing along one axis, for adaptive pooling and interpolation.
// data: spans, x, y for a mean; spans, sources, weights, x, y for a weighted sum; spans, x, the winners of the last
// pass (if any), y, winners for a maximum. An output's span is its bin of inputs, or its part of sources and weights.
//
// Each lane works out one result alone, so the bits depend on neither the layout nor the number of threads.

// WIDTH values of type T that are computed in the type As, which may be wider. A WIDTH of 1 is a plain number.
template <class T, class As, int WIDTH>
struct Packet {
    using Stored = std::conditional_t<WIDTH == 1, T, typename VectorOf<T, WIDTH>::type>;
    using Value = std::conditional_t<WIDTH == 1, As, typename VectorOf<As, WIDTH>::type>;

    static ALWAYS_INLINE Value read(const T* from) {
        Stored stored;
        std::memcpy(&stored, from, sizeof stored);
        if constexpr (WIDTH == 1 || std::is_same_v<T, As>) return stored;
#if VECTOR_BYTES == 64
        else return _mm512_maskz_cvtps_pd(0xff, stored);  // GCC would convert it in halves
#elif VECTOR_BYTES == 32
        else return _mm256_cvtps_pd(stored);
#else
        else return __builtin_convertvector(stored, Value);
#endif
    }

    static ALWAYS_INLINE void write(T* to, Value value) {
        Stored stored;
        if constexpr (WIDTH == 1) stored = T(value);
        else stored = __builtin_convertvector(value, Stored);
        std::memcpy(to, &stored, sizeof stored);
    }
};

// Dense (size, inner) operands. Winners are null where there are none.
template <class T>
struct Slab {
    T *x, *y;
    Bits<T>*x_winners, *y_winners;
    index_t inner;

    ALWAYS_INLINE Slab moved(index_t in_x, index_t in_y) const {
        return {x + in_x, y + in_y, x_winners ? x_winners + in_x : nullptr, y_winners ? y_winners + in_y : nullptr,
                inner};
    }
};

// A rule's `apply` computes COUNT packets of one output, from `column` on, and `reach` gives what outputs read.
template <class T>
struct MeanRule {
    static constexpr int WIDEST = LANES<double>;
    const Span* spans;

    Span reach(Span outputs) const { return {spans[outputs.begin].begin, spans[outputs.end - 1].end}; }

    template <int WIDTH, int COUNT>
    ALWAYS_INLINE void apply(const Slab<T>& slab, index_t output, index_t column) const {
        using P = Packet<T, double, WIDTH>;
        const Span bin = spans[output];
        typename P::Value sums[COUNT] = {};
        const T* from = slab.x + bin.begin * slab.inner + column;
        for (index_t left = bin.size(); left > 0; --left, from += slab.inner) {
            UNROLLED
            for (int k = 0; k < COUNT; ++k) sums[k] += P::read(from + k * WIDTH);
        }
        // Rounding to float hides the error of the reciprocal.
        const double size = double(bin.size()), share = 1 / size;
        T* to = slab.y + output * slab.inner + column;
        UNROLLED
        for (int k = 0; k < COUNT; ++k) P::write(to + k * WIDTH, sizeof(T) == 4 ? sums[k] * share : sums[k] / size);
    }
};

template <class T, class Sum>
struct WeightedRule {
    static constexpr int WIDEST = LANES<Sum>;
    const Span* spans;
    const index_t* sources;
    const Sum* weights;

    Span reach(Span outputs) const {
        const index_t begin = spans[outputs.begin].begin, end = spans[outputs.end - 1].end;
        if (begin == end) return {0, 0};
        index_t lowest = sources[begin], highest = lowest;
        for (index_t tap = begin; tap < end; ++tap) {
            lowest = std::min(lowest, sources[tap]);
            highest = std::max(highest, sources[tap]);
        }
        return {lowest, highest + 1};
    }

    template <int WIDTH, int COUNT>
    ALWAYS_INLINE void apply(const Slab<T>& slab, index_t output, index_t column) const {
        using P = Packet<T, Sum, WIDTH>;
        const Span taps = spans[output];
        typename P::Value sums[COUNT] = {};
        for (index_t tap = taps.begin; tap < taps.end; ++tap) {
            const T* from = slab.x + sources[tap] * slab.inner + column;
            const Sum weight = weights[tap];
            UNROLLED
            for (int k = 0; k < COUNT; ++k) {
                const auto term = weight * P::read(from + k * WIDTH);
                sums[k] = tap == taps.begin ? term : sums[k] + term;  // a lone tap keeps the sign of a zero
            }
        }
        T* to = slab.y + output * slab.inner + column;
        UNROLLED
        for (int k = 0; k < COUNT; ++k) P::write(to + k * WIDTH, sums[k]);
    }
};

// The first maximum, or the first NaN. Its winner is its place times `step`, plus its winner from the last pass.
template <class T>
struct MaxRule {
    static constexpr int WIDEST = LANES<T>;
    const Span* spans;
    index_t step;

    Span reach(Span outputs) const { return {spans[outputs.begin].begin, spans[outputs.end - 1].end}; }

    template <int WIDTH, int COUNT>
    ALWAYS_INLINE void apply(const Slab<T>& slab, index_t output, index_t column) const {
        using P = Packet<T, T, WIDTH>;
        using W = Packet<Bits<T>, Bits<T>, WIDTH>;
        const Span bin = spans[output];
        const auto winner_at = [&](index_t input, index_t at) INLINE_LAMBDA {
            return (slab.x_winners ? W::read(slab.x_winners + at) : typename W::Value{}) + Bits<T>(input * step);
        };
        typename P::Value best[COUNT];
        typename W::Value winners[COUNT];
        UNROLLED
        for (int k = 0; k < COUNT; ++k) {
            const index_t at = bin.begin * slab.inner + column + k * WIDTH;
            best[k] = P::read(slab.x + at);
            winners[k] = winner_at(bin.begin, at);
        }
        for (index_t input = bin.begin + 1; input < bin.end; ++input) {
            UNROLLED
            for (int k = 0; k < COUNT; ++k) {
                const index_t at = input * slab.inner + column + k * WIDTH;
                const auto value = P::read(slab.x + at);
                const auto stays = (value <= best[k]) | (best[k] != best[k]);
                best[k] = stays ? best[k] : value;
                winners[k] = stays ? winners[k] : winner_at(input, at);
            }
        }
        UNROLLED
        for (int k = 0; k < COUNT; ++k) {
            const index_t at = output * slab.inner + column + k * WIDTH;
            P::write(slab.y + at, best[k]);
            W::write(slab.y_winners + at, winners[k]);
        }
    }
};

template <class T, class Rule>
void resample_slab(const Rule rule, const Slab<T> slab, Span outputs, Span columns, index_t read_by_each = 0) {
    constexpr int WIDTH = Rule::WIDEST;
    constexpr index_t AHEAD = 4096 / sizeof(T), LINE = 64 / sizeof(T);
    for (index_t output = outputs.begin; output < outputs.end; ++output) {
        // Short rows are read down their columns, which the processor does not recognise as one stream.
        if (read_by_each) {
            for (index_t at = 0; at < read_by_each; at += LINE)
                __builtin_prefetch(slab.x + output * read_by_each + AHEAD + at);
            for (index_t at = 0; at < slab.inner; at += LINE)
                __builtin_prefetch(slab.y + output * slab.inner + AHEAD + at, 1);
        }
        index_t column = columns.begin;
        if (columns.size() < WIDTH) {
            for (; column < columns.end; ++column) rule.template apply<1, 1>(slab, output, column);
            continue;
        }
        for (; column + 4 * WIDTH <= columns.end; column += 4 * WIDTH)
            rule.template apply<WIDTH, 4>(slab, output, column);
        for (; column + 2 * WIDTH <= columns.end; column += 2 * WIDTH)
            rule.template apply<WIDTH, 2>(slab, output, column);
        for (; column < columns.end; column += WIDTH)  // the last packet overlaps the one before it
            rule.template apply<WIDTH, 1>(slab, output, std::min(column, columns.end - WIDTH));
    }
}

// Slabs whose rows are too short for a vector are interleaved this many at a time, which gives each slab a lane.
constexpr index_t INTERLEAVED = 16;

// Like transpose_block, but ragged edges are covered by squares that overlap the others.
template <class T>
void transpose_whole(const T* from, index_t from_stride, T* to, index_t to_stride, index_t rows, index_t columns) {
    if (sizeof(T) != 4 || rows < SQUARE || columns < SQUARE)
        return transpose_block(from, from_stride, to, to_stride, rows, columns);
    for (index_t next_row = 0; next_row < rows; next_row += SQUARE)
        for (index_t next_column = 0; next_column < columns; next_column += SQUARE) {
            const index_t row = std::min(next_row, rows - SQUARE), column = std::min(next_column, columns - SQUARE);
            transpose_square(reinterpret_cast<const float*>(from + row * from_stride + column), from_stride,
                             reinterpret_cast<float*>(to + column * to_stride + row), to_stride);
        }
}

// Computes some outputs of `count` slabs, which read only `inputs`.
template <class T, class Rule>
void resample_interleaved(const Resampling& spec, const Rule& rule, const Slab<T>& first, index_t count, Span inputs,
                          Span outputs) {
    const index_t x_stride = spec.inputs * spec.inner, y_stride = spec.outputs * spec.inner;
    const index_t x_size = inputs.size() * spec.inner, y_size = outputs.size() * spec.inner;
    if (count * (x_size + y_size) * sizeof(T) * (first.y_winners ? 2 : 1) > SCRATCH_BYTES) {
        for (index_t slab = 0; slab < count; ++slab)
            resample_slab(rule, first.moved(slab * x_stride, slab * y_stride), outputs, {0, spec.inner});
        return;
    }
    T *x = reinterpret_cast<T*>(thread_scratch()), *y = x + count * x_size;
    Bits<T>* winners = reinterpret_cast<Bits<T>*>(y + count * y_size);
    const Slab<T> part = first.moved(inputs.begin * spec.inner, outputs.begin * spec.inner);
    const Slab<T> mixed{x, y, first.x_winners ? winners + count * y_size : nullptr, winners, spec.inner * count};
    transpose_whole(part.x, x_stride, x, count, count, x_size);
    if (part.x_winners) transpose_whole(part.x_winners, x_stride, mixed.x_winners, count, count, x_size);
    resample_slab(rule, mixed.moved(-inputs.begin * mixed.inner, -outputs.begin * mixed.inner), outputs,
                  {0, mixed.inner});
    transpose_whole(y, count, part.y, y_stride, y_size, count);
    if (part.y_winners) transpose_whole(winners, count, part.y_winners, y_stride, y_size, count);
}

template <class T, class Rule>
void resample(const Resampling& spec, const Rule& rule, const Slab<T>& all) {
    const index_t x_size = spec.inputs * spec.inner, y_size = spec.outputs * spec.inner;
    if (spec.inner < Rule::WIDEST && spec.outer >= Rule::WIDEST) {
        constexpr index_t PIECE = 2048;  // of a long slab, so that the interleaved copy stays in the cache
        const index_t length = ceil_div(spec.outputs, ceil_div(x_size + y_size, PIECE));
        const index_t pieces = ceil_div(spec.outputs, length), items = ceil_div(spec.outer, INTERLEAVED) * pieces;
        return parallel_ranges(items, INTERLEAVED * (x_size + y_size) / pieces, [&](index_t begin, index_t end) {
            for (index_t item = begin; item < end; ++item) {
                const index_t slab = item / pieces * INTERLEAVED, output = item % pieces * length;
                const Span outputs{output, std::min(output + length, spec.outputs)};
                resample_interleaved(spec, rule, all.moved(slab * x_size, slab * y_size),
                                     std::min(INTERLEAVED, spec.outer - slab),
                                     pieces == 1 ? Span{0, spec.inputs} : rule.reach(outputs), outputs);
            }
        });
    }
    // Long rows are cut into strips, so that the inputs which neighbouring outputs share stay in the cache.
    constexpr index_t STRIP = 2048;
    const index_t strips = std::max<index_t>(1, spec.inner / STRIP), rows = spec.outer * strips * spec.outputs;
    const index_t read_by_each = x_size <= STRIP * spec.outputs && strips == 1 ? ceil_div(x_size, spec.outputs) : 0;
    parallel_ranges(rows, ceil_div(x_size + y_size, strips * spec.outputs), [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end;) {
            const index_t output = row % spec.outputs, count = std::min(spec.outputs - output, end - row);
            const index_t strip = row / spec.outputs % strips, slab = row / spec.outputs / strips;
            resample_slab(rule, all.moved(slab * x_size, slab * y_size), {output, output + count},
                          {strip * STRIP, strip + 1 == strips ? spec.inner : (strip + 1) * STRIP}, read_by_each);
            row += count;
        }
    });
}

// The gradient of a maximum, over all spatial axes at once. data: the gradient of y, winners, the gradient of x.
template <class T>
void add_to_winners(const Resampling& spec, const T* gradient, const Bits<T>* winners, T* images) {
    const index_t inner = spec.inner, size = spec.inputs * inner, image_size = spec.outputs * inner;
    parallel_ranges(spec.outer, size + image_size, [&](index_t begin, index_t end) {
        for (index_t slab = begin; slab < end; ++slab) {
            T* image = images + slab * image_size;
            std::memset(image, 0, image_size * sizeof(T));
            if (inner == 1) {
                for (index_t at = slab * size; at < (slab + 1) * size; ++at) image[winners[at]] += gradient[at];
                continue;
            }
            for (index_t at = slab * size; at < (slab + 1) * size; at += inner)
                for (index_t column = 0; column < inner; ++column)
                    image[winners[at + column] * inner + column] += gradient[at + column];
        }
    });
}

template <class T>
void run_resampling(const Resampling& spec, char** data) {
    const auto values = [&](int operand) { return reinterpret_cast<T*>(data[operand]); };
    const auto winners = [&](int operand) { return reinterpret_cast<Bits<T>*>(data[operand]); };
    const Span* spans = reinterpret_cast<Span*>(data[0]);
    const index_t* sources = reinterpret_cast<index_t*>(data[1]);
    switch (spec.mode) {
        case RESAMPLE_MEAN:
            return resample<T>(spec, MeanRule<T>{spans}, {values(1), values(2), nullptr, nullptr, spec.inner});
        case RESAMPLE_WEIGHTED:
            return resample<T>(spec, WeightedRule<T, T>{spans, sources, values(2)},
                               {values(3), values(4), nullptr, nullptr, spec.inner});
        case RESAMPLE_WEIGHTED_IN_DOUBLE:
            return resample<T>(spec, WeightedRule<T, double>{spans, sources, reinterpret_cast<double*>(data[2])},
                               {values(3), values(4), nullptr, nullptr, spec.inner});
        case RESAMPLE_MAX:
            return resample<T>(spec, MaxRule<T>{spans, spec.step},
                               {values(1), values(2), nullptr, winners(3), spec.inner});
        case RESAMPLE_MAX_AGAIN:
            return resample<T>(spec, MaxRule<T>{spans, spec.step},
                               {values(1), values(3), winners(2), winners(4), spec.inner});
        default:
            return add_to_winners(spec, values(0), winners(1), values(2));
    }
}
