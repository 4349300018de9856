// Batch normalisation of a dense (outer, channels, inner): chunks of sums, each channel's affine map, and the result.

struct Moments {
    double first, second;
};

// out = (x - centre) * factor + offset, plus g * gain in the backward pass. Subtracting first keeps large means exact.
template <class T>
struct Affine {
    T centre, factor, offset, gain;

    // What rounding takes from a large mean goes into the offset.
    static ALWAYS_INLINE Affine through(double mean, double factor, double offset, double gain) {
        const bool is_finite = std::fabs(mean) < infinity<double>();
        return {T(mean), T(factor), T(is_finite ? offset - (mean - T(mean)) * factor : offset), T(gain)};
    }
};

// Sums u and u * (x - centre) into (chunks, channels). Without g, u is x - centre and the centre is the channel's first
// value, which keeps the variance from cancelling. `lanes` channels lie side by side in a block of 256 threads.
template <class T>
void sum_moments(const T* x, const T* g, const double* means, Moments* sums, Indices<3> shape, index_t chunks, int lanes) {
    const index_t channels = shape[1], inner = shape[2], positions = shape[0] * inner;
    const index_t groups = ceil_div(channels, lanes), per_chunk = ceil_div(positions, chunks);
    const int team = blockDim.x / lanes, member = threadIdx.x / lanes;
    for (const index_t block : block_stride(chunks * groups)) {
        const index_t chunk = block / groups, channel = block % groups * lanes + threadIdx.x % lanes;
        Moments own = {};
        if (channel < channels && positions > 0) {
            const double centre = g ? T(means[channel]) : x[channel * inner];
            const index_t end = std::min((chunk + 1) * per_chunk, positions);
            for (const index_t position : Range{chunk * per_chunk + member, team, end}) {
                const index_t sample = inner == 1 ? position : position / inner;
                const index_t at = (sample * channels + channel - sample) * inner + position;
                const double centred = x[at] - centre, u = g ? g[at] : centred;
                own.first += u;
                own.second += u * centred;
            }
        }
        const auto add = [](Moments a, Moments b) { return Moments{a.first + b.first, a.second + b.second}; };
        own = across_team(own, add, team, lanes);
        if (channel < channels && member == 0) sums[chunk * channels + channel] = own;
    }
}

ALWAYS_INLINE Moments total_of(const Moments* sums, index_t channel, index_t channels, index_t chunks) {
    Moments total = {};
    for (index_t chunk = 0; chunk < chunks; ++chunk) {
        total.first += sums[chunk * channels + channel].first;
        total.second += sums[chunk * channels + channel].second;
    }
    return total;
}

template <class T>
void forward_affines(const T* x, const T* gamma, const T* beta, const T* running_mean, const T* running_variance,
                     double* means, T* scales, T* new_mean, T* new_variance, const Moments* sums, Affine<T>* affines,
                     Indices<3> shape, index_t chunks, bool measures, double epsilon, double kept) {
    const double count = double(shape[0] * shape[2]);
    for (const index_t channel : grid_stride(shape[1])) {
        double mean = running_mean[channel], variance = running_variance[channel];
        if (measures) {
            const Moments total = total_of(sums, channel, shape[1], chunks);
            const double shift = total.first / count;
            mean = x[channel * shape[2]] + shift;
            variance = std::max(total.second / count - shift * shift, 0.0);
        }
        new_mean[channel] = measures ? T(running_mean[channel] * kept + mean * (1 - kept)) : T(mean);
        new_variance[channel] = measures ? T(running_variance[channel] * kept + variance * (1 - kept)) : T(variance);
        means[channel] = mean;
        scales[channel] = T(1 / std::sqrt(variance + epsilon));
        affines[channel] = Affine<T>::through(mean, gamma[channel] * scales[channel], beta[channel], 0);
    }
}

template <class T>
void backward_affines(const T* gamma, const double* means, const T* scales, T* gamma_gradient, T* beta_gradient,
                      const Moments* sums, Affine<T>* affines, Indices<3> shape, index_t chunks, bool measures) {
    const double count = double(shape[0] * shape[2]);
    for (const index_t channel : grid_stride(shape[1])) {
        const Moments total = total_of(sums, channel, shape[1], chunks);
        const double mean = means[channel], scale = scales[channel], gain = gamma[channel] * scales[channel];
        const double projection = (total.second - (mean - T(mean)) * total.first) * scale;
        beta_gradient[channel] = T(total.first);
        gamma_gradient[channel] = T(projection);
        affines[channel] =
            measures ? Affine<T>::through(mean, -gain * scale * projection / count, -gain * total.first / count, gain)
                     : Affine<T>::through(0, gain, 0, 0);
    }
}

template <class T, class Index>
void apply_affines(const T* x, const T* g, const Affine<T>* affines, T* out, Indices<3> shape) {
    for (const index_t i : grid_stride(shape.product())) {
        const Affine<T> affine = affines[Index(i) / Index(shape[2]) % Index(shape[1])];
        const T result = (x[i] - affine.centre) * affine.factor + affine.offset;
        out[i] = g ? g[i] * affine.gain + result : result;
    }
}
