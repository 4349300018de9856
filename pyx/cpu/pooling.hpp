// Pooling with channels last, vectorised across channels.
// data: x, y, winners (max only); backward: the gradient of y, winners (max only), the gradient of x.
// A winner is the position in the image of a window's first maximum, as an integer of x's width.

struct Span {
    index_t begin, end;
    index_t size() const { return end - begin; }
};

// The inputs that an output covers.
ALWAYS_INLINE Span window_of(const WindowAxis& axis, index_t output) {
    const index_t start = output * axis.stride - axis.pad;
    return {std::max<index_t>(start, 0), std::min(start + axis.window, axis.input)};
}

ALWAYS_INLINE index_t divisor_along(const WindowAxis& axis, int mode, index_t output) {
    if (mode == POOL_MEAN) return window_of(axis, output).size();
    if (mode == POOL_MEAN_OF_PADDED) return std::min(axis.window, axis.input + 2 * axis.pad - output * axis.stride);
    return 1;
}

// The windows of one row of outputs.
struct PoolRow {
    const Pooling& spec;
    Span depths, heights;
    index_t divisor;

    PoolRow(const Pooling& spec, index_t row) : spec(spec) {
        const index_t depth = row / spec.height.output % spec.depth.output, height = row % spec.height.output;
        depths = window_of(spec.depth, depth);
        heights = window_of(spec.height, height);
        divisor = divisor_along(spec.depth, spec.mode, depth) * divisor_along(spec.height, spec.mode, height);
    }

    index_t pixel(index_t depth, index_t height, index_t width) const {
        return (depth * spec.height.input + height) * spec.width.input + width;
    }

    template <class Body>
    ALWAYS_INLINE void for_each_pixel(Span widths, Body body) const {
        for (index_t depth = depths.begin; depth < depths.end; ++depth)
            for (index_t height = heights.begin; height < heights.end; ++height) {
                const index_t first = pixel(depth, height, widths.begin);
                for (index_t at = first; at < first + widths.size(); ++at) body(at);
            }
    }
};

template <class T>
void pool_row(const PoolRow row, const T* image, T* y, Bits<T>* winners) {
    const index_t channels = row.spec.channels;
    for (index_t output = 0; output < row.spec.width.output; ++output) {
        const Span widths = window_of(row.spec.width, output);
        const double divisor = double(row.divisor * divisor_along(row.spec.width, row.spec.mode, output));
        for_each_vector<T>(channels, [&](index_t channel, index_t lanes) INLINE_LAMBDA {
            const index_t at = output * channels + channel;
            if (winners) {
                Vec<T> best = splat(-INFINITE<T>);
                auto winner = splat(Bits<T>(row.pixel(row.depths.begin, row.heights.begin, widths.begin)));
                row.for_each_pixel(widths, [&](index_t pixel) INLINE_LAMBDA {
                    const Vec<T> value = load(image + pixel * channels + channel, lanes);
                    const auto better = (value > best) | (value != value);
                    best = better ? value : best;
                    winner = better ? splat(Bits<T>(pixel)) : winner;
                });
                store(y + at, best, lanes);
                store(winners + at, winner, lanes);
            } else {
                // float32 would drift over a large window. A vector wider than a register would live in memory.
                constexpr int PARTS = LANES<T> / LANES<double>;
                union {
                    Vec<T> whole;
                    typename VectorOf<T, LANES<double>>::type parts[PARTS];
                } value;
                Vec<double> sums[PARTS] = {};
                row.for_each_pixel(widths, [&](index_t pixel) INLINE_LAMBDA {
                    value.whole = load(image + pixel * channels + channel, lanes);
                    UNROLLED
                    for (int i = 0; i < PARTS; ++i) sums[i] += __builtin_convertvector(value.parts[i], Vec<double>);
                });
                UNROLLED
                for (int i = 0; i < PARTS; ++i)
                    value.parts[i] = __builtin_convertvector(sums[i] / divisor, decltype(+value.parts[i]));
                store(y + at, value.whole, lanes);
            }
        });
    }
}

template <class T>
void spread_row(const PoolRow row, const T* gradient, const Bits<T>* winners, T* image) {
    const index_t channels = row.spec.channels;
    for (index_t output = 0; output < row.spec.width.output; ++output) {
        const Span widths = window_of(row.spec.width, output);
        const T divisor = T(row.divisor * divisor_along(row.spec.width, row.spec.mode, output));
        for_each_vector<T>(channels, [&](index_t channel, index_t lanes) INLINE_LAMBDA {
            const index_t at = output * channels + channel;
            const Vec<T> whole = load(gradient + at, lanes), share = winners ? whole : whole / divisor;
            const auto winner = winners ? load(winners + at, lanes) : Vec<Bits<T>>{};
            row.for_each_pixel(widths, [&](index_t pixel) INLINE_LAMBDA {
                T* to = image + pixel * channels + channel;
                const Vec<T> part = winners ? (winner == Bits<T>(pixel) ? share : Vec<T>{}) : share;
                store(to, load(to, lanes) + part, lanes);
            });
        });
    }
}

template <class T>
void run_pooling(const Pooling& spec, char** data) {
    const bool is_max = spec.mode == POOL_MAX;
    const index_t image_size = spec.depth.input * spec.height.input * spec.width.input * spec.channels;
    const index_t rows = spec.depth.output * spec.height.output, row_size = spec.width.output * spec.channels;
    const T* input = reinterpret_cast<T*>(data[0]);
    if (!spec.backward) {
        parallel_ranges(spec.batch * rows, image_size / rows, [&](index_t begin, index_t end) {
            for (index_t row = begin; row < end; ++row)
                pool_row(PoolRow(spec, row), input + row / rows * image_size,
                         reinterpret_cast<T*>(data[1]) + row * row_size,
                         is_max ? reinterpret_cast<Bits<T>*>(data[2]) + row * row_size : nullptr);
        });
        return;
    }
    // Windows may overlap, so an image belongs to one task.
    parallel_ranges(spec.batch, image_size, [&](index_t begin, index_t end) {
        for (index_t sample = begin; sample < end; ++sample) {
            T* image = reinterpret_cast<T*>(data[1 + is_max]) + sample * image_size;
            std::memset(image, 0, image_size * sizeof(T));
            for (index_t row = sample * rows; row < (sample + 1) * rows; ++row)
                spread_row(PoolRow(spec, row), input + row * row_size,
                           is_max ? reinterpret_cast<Bits<T>*>(data[1]) + row * row_size : nullptr, image);
        }
    });
}
