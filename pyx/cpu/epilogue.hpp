// Finishes results as an Epilogue says. A bias, a residual and bounds give the bits of those operators run one by one.

template <class T>
struct Finisher {
    const T *centre, *bias, *scale, *residual;
    T* result;
    bool has_bounds;
    T lowest, highest, zero;

    // `operands` start at the epilogue's first.
    Finisher(const Epilogue& spec, char** operands)
        : has_bounds(spec.has_bounds), lowest(spec.lowest), highest(spec.highest),
          zero(lowest == 0 || highest == 0 ? 0.0 : -0.0) {
        const auto next = [&](bool has) { return has ? reinterpret_cast<T*>(*operands++) : nullptr; };
        centre = next(spec.has_scale), scale = next(spec.has_scale), bias = next(spec.has_bias);
        residual = next(spec.has_residual), result = next(true);
    }

    bool has_work() const { return bias || scale || residual || has_bounds; }

    // Stores the sums of the channels from `channel` on at `to`, which lies in the result.
    ALWAYS_INLINE void finish(T* to, Vec<T> sums, index_t channel, index_t lanes) const {
        if (scale) sums = (sums - load(centre + channel, lanes)) * load(scale + channel, lanes);
        if (bias) sums += load(bias + channel, lanes);
        if (residual) sums += load(residual + (to - result), lanes);
        store(to, has_bounds ? bounded(sums) : sums, lanes);
    }

    // The same for the first `count` of some pixels that lie `step` apart.
    template <int PIXELS>
    ALWAYS_INLINE void finish_pixels(T* to, index_t step, Vec<T> (&sums)[PIXELS], index_t count, index_t channel,
                                     index_t lanes) const {
        const auto for_each_sum = [&](auto change) INLINE_LAMBDA {
            UNROLLED
            for (int i = 0; i < PIXELS; ++i) change(sums[i], i);
        };
        if (scale) {
            const Vec<T> from = load(centre + channel, lanes), by = load(scale + channel, lanes);
            for_each_sum([=](Vec<T>& sum, int) INLINE_LAMBDA { sum = (sum - from) * by; });
        }
        if (bias) for_each_sum([by = load(bias + channel, lanes)](Vec<T>& sum, int) INLINE_LAMBDA { sum += by; });
        if (residual)
            for_each_sum([&](Vec<T>& sum, int i) INLINE_LAMBDA {
                if (i < count) sum += load(residual + (to - result) + i * step, lanes);
            });
        if (has_bounds) for_each_sum([&](Vec<T>& sum, int) INLINE_LAMBDA { sum = bounded(sum); });
        for_each_sum([&](Vec<T>& sum, int i) INLINE_LAMBDA {
            if (i < count) store(to + i * step, sum, lanes);
        });
    }

    // Strict comparisons are one instruction each, but would let -0.0 pass a bound of 0. Adding `zero` prevents that.
    ALWAYS_INLINE Vec<T> bounded(Vec<T> sums) const {
        return Math<T>::at_most(Math<T>::at_least(sums + zero, splat(lowest)), splat(highest));
    }

    void finish_row(T* to, const T* sums, index_t channel, index_t count) const {
        const Finisher own = *this;  // which no store can be taken to change
        for_each_vector<T>(count, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            own.finish(to + start, load(sums + start, lanes), channel + start, lanes);
        });
    }
};
