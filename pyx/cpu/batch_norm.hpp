// Batch normalisation of a dense (outer, channels, inner): one pass for the sums, one for the result.
// data: x, gamma, beta, running mean, running variance, a residual (if any); y, mean, 1 / deviation, new running mean
// and variance; work.
// backward: the gradient of y, x, gamma, mean, 1 / deviation; the gradients of x, gamma and beta; work.
// The mean is in double, and `work` is (2 * chunks + 4, channels) doubles.

// For rows of `channels` values, adds u to `first` and u * (x - centre) to `second`, one row after another.
// u is g, or x - centre if there is no g.
template <bool HAS_G, class T>
void add_moments(const T* x, const T* g, index_t rows, index_t channels, const T* centres, double* first,
                 double* second) {
    const auto add_rows = [=](index_t row, auto count) INLINE_LAMBDA {
        constexpr int COUNT = decltype(count)::value;
        INDEPENDENT_ITERATIONS
        for (index_t channel = 0; channel < channels; ++channel) {
            double sum = first[channel], product_sum = second[channel];
            UNROLLED
            for (int i = 0; i < COUNT; ++i) {
                const index_t at = (row + i) * channels + channel;
                const double centred = double(x[at]) - centres[channel], u = HAS_G ? g[at] : centred;
                sum += u;
                product_sum += u * centred;
            }
            first[channel] = sum;
            second[channel] = product_sum;
        }
    };
    index_t row = 0;
    for (; row + 4 <= rows; row += 4) add_rows(row, std::integral_constant<int, 4>());
    for (; row < rows; ++row) add_rows(row, std::integral_constant<int, 1>());
}

// Planes are turned into rows in the cache, so both layouts add in one order and give the same bits. Training
// amplifies any difference, and a hybridized run would drift away from an imperative one.
template <bool HAS_G, class T>
void add_moments_of_planes(const BatchNorm& spec, const T* x, const T* g, index_t begin, index_t end, const T* centres,
                           double* sums) {
    constexpr index_t BLOCK_CHANNELS = 32, BLOCK_POSITIONS = 64;
    T *x_rows = reinterpret_cast<T*>(thread_scratch()), *g_rows = x_rows + BLOCK_CHANNELS * BLOCK_POSITIONS;
    for (index_t channel = 0; channel < spec.channels; channel += BLOCK_CHANNELS) {
        const index_t channels = std::min(BLOCK_CHANNELS, spec.channels - channel);
        for (index_t position = begin, rows; position < end; position += rows) {
            const index_t sample = position / spec.inner, pixel = position % spec.inner;
            const index_t at = (sample * spec.channels + channel) * spec.inner + pixel;
            rows = std::min({BLOCK_POSITIONS, spec.inner - pixel, end - position});
            transpose_block(x + at, spec.inner, x_rows, channels, channels, rows);
            if (HAS_G) transpose_block(g + at, spec.inner, g_rows, channels, channels, rows);
            add_moments<HAS_G>(x_rows, g_rows, rows, channels, centres + channel, sums + channel,
                               sums + spec.channels + channel);
        }
    }
}

// Leaves the two sums of each channel in the first two rows of `work`.
template <bool HAS_G, class T>
void sum_moments(const BatchNorm& spec, const T* x, const T* g, const T* centres, double* work) {
    const index_t channels = spec.channels, positions = spec.outer * spec.inner;
    parallel_for(spec.chunks, [&](index_t chunk) {
        const index_t begin = positions * chunk / spec.chunks, end = positions * (chunk + 1) / spec.chunks;
        double* sums = work + 2 * chunk * channels;
        std::fill(sums, sums + 2 * channels, 0.0);
        if (spec.inner > 1) return add_moments_of_planes<HAS_G>(spec, x, g, begin, end, centres, sums);
        add_moments<HAS_G>(x + begin * channels, HAS_G ? g + begin * channels : g, end - begin, channels, centres, sums,
                           sums + channels);
    });
    for (index_t chunk = 1; chunk < spec.chunks; ++chunk)
        for (index_t i = 0; i < 2 * channels; ++i) work[i] += work[2 * chunk * channels + i];
}

// out = (x - mean) * factor + offset, plus g * gain if there is a g. Subtracting first keeps large means exact.
template <bool HAS_G, class T>
void apply_affine(const BatchNorm& spec, const T* x, const T* g, const T* means, const T* factors, const T* offsets,
                  const T* gains, T* out, const Finisher<T> finisher) {
    const index_t channels = spec.channels, inner = spec.inner;
    const auto apply = [=](index_t at, index_t lanes, auto for_channel) INLINE_LAMBDA {
        Vec<T> result =
            multiply_add(load(x + at, lanes) - for_channel(means), for_channel(factors), for_channel(offsets));
        if constexpr (HAS_G) result = multiply_add(load(g + at, lanes), for_channel(gains), result);
        if constexpr (HAS_G) store(out + at, result, lanes);
        else finisher.finish(out + at, result, 0, lanes);
    };
    if (inner == 1) {
        parallel_ranges(spec.outer, channels, [=](index_t begin, index_t end) {
            for (index_t row = begin; row < end; ++row)
                for_each_vector<T>(channels, [=](index_t channel, index_t lanes) INLINE_LAMBDA {
                    apply(row * channels + channel, lanes,
                          [=](const T* values) INLINE_LAMBDA { return load(values + channel, lanes); });
                });
        });
        return;
    }
    parallel_ranges(spec.outer * channels, inner, [=](index_t begin, index_t end) {
        for (index_t plane = begin; plane < end; ++plane) {
            const index_t channel = plane % channels;
            for_each_vector<T>(inner, [=](index_t start, index_t lanes) INLINE_LAMBDA {
                apply(plane * inner + start, lanes,
                      [=](const T* values) INLINE_LAMBDA { return splat(values[channel]); });
            });
        }
    });
}

// For each channel, in the space that follows the sums.
template <class T>
struct Coefficients {
    T *centres, *factors, *offsets, *gains;

    Coefficients(const BatchNorm& spec, double* work)
        : centres(reinterpret_cast<T*>(work + 2 * spec.chunks * spec.channels)), factors(centres + spec.channels),
          offsets(factors + spec.channels), gains(offsets + spec.channels) {}

    // (x - mean) * factor + offset. What rounding takes from a large mean goes into the offset.
    void set(index_t channel, double mean, double factor, double offset) {
        centres[channel] = T(mean);
        factors[channel] = T(factor);
        const bool is_rounded = std::isfinite(mean) && mean != centres[channel];
        offsets[channel] = T(is_rounded ? offset - (mean - centres[channel]) * factor : offset);
    }
};

template <class T>
void batch_norm_forward(const BatchNorm& spec, T** data, double* work) {
    const T *x = data[0], *gamma = data[1], *beta = data[2], *running_mean = data[3], *running_variance = data[4];
    const Finisher<T> finisher(spec.epilogue, reinterpret_cast<char**>(data + 5));
    T** outputs = data + 5 + spec.epilogue.operands();
    T *y = outputs[0], *scales = outputs[2], *new_mean = outputs[3], *new_variance = outputs[4];
    double* means = reinterpret_cast<double*>(outputs[1]);
    Coefficients<T> affine(spec, work);
    const double count = double(spec.outer * spec.inner), kept = spec.momentum;
    const bool measure = spec.batch_statistics && count > 0;
    if (measure) {
        // Summing distances from each channel's first value keeps the variance from cancelling.
        for (index_t channel = 0; channel < spec.channels; ++channel) affine.centres[channel] = x[channel * spec.inner];
        sum_moments<false, T>(spec, x, nullptr, affine.centres, work);
    }
    for (index_t channel = 0; channel < spec.channels; ++channel) {
        double mean = new_mean[channel] = running_mean[channel];
        double variance = new_variance[channel] = running_variance[channel];
        if (measure) {
            const double shift = work[channel] / count;
            mean = affine.centres[channel] + shift;
            variance = std::max(work[spec.channels + channel] / count - shift * shift, 0.0);
            new_mean[channel] = T(running_mean[channel] * kept + mean * (1 - kept));
            new_variance[channel] = T(running_variance[channel] * kept + variance * (1 - kept));
        }
        means[channel] = mean;
        scales[channel] = T(1 / std::sqrt(variance + spec.epsilon));
        affine.set(channel, mean, gamma[channel] * scales[channel], beta[channel]);
    }
    apply_affine<false, T>(spec, x, nullptr, affine.centres, affine.factors, affine.offsets, nullptr, y, finisher);
}

template <class T>
void batch_norm_backward(const BatchNorm& spec, T** data, double* work) {
    const T *g = data[0], *x = data[1], *gamma = data[2], *scales = data[4];
    const double* means = reinterpret_cast<double*>(data[3]);
    T *x_gradient = data[5], *gamma_gradient = data[6], *beta_gradient = data[7];
    Coefficients<T> affine(spec, work);
    const double count = double(spec.outer * spec.inner);
    for (index_t channel = 0; channel < spec.channels; ++channel) affine.centres[channel] = T(means[channel]);
    sum_moments<true>(spec, x, g, affine.centres, work);
    for (index_t channel = 0; channel < spec.channels; ++channel) {
        const double scale = scales[channel], sum = work[channel], rounding = means[channel] - affine.centres[channel];
        const double projection = (work[spec.channels + channel] - rounding * sum) * scale;
        const double gain = affine.gains[channel] = gamma[channel] * scales[channel];
        beta_gradient[channel] = T(sum);
        gamma_gradient[channel] = T(projection);
        if (spec.batch_statistics)
            affine.set(channel, means[channel], -gain * scale * projection / count, -gain * sum / count);
        else affine.set(channel, 0, gain, 0);
    }
    const Finisher<T> idle(spec.epilogue, reinterpret_cast<char**>(data + 5));
    if (spec.batch_statistics)
        apply_affine<true>(spec, x, g, affine.centres, affine.factors, affine.offsets, affine.gains, x_gradient, idle);
    else
        apply_affine<false, T>(spec, g, nullptr, affine.centres, affine.factors, affine.offsets, nullptr, x_gradient,
                               idle);
}

template <class T>
void run_batch_norm(const BatchNorm& spec, char** data) {
    double* work = reinterpret_cast<double*>(data[spec.backward ? 8 : 10 + spec.epilogue.operands()]);
    (spec.backward ? batch_norm_backward<T> : batch_norm_forward<T>)(spec, reinterpret_cast<T**>(data), work);
}
