// Batch normalisation of a dense (outer, channels, inner): chunks of sums, each channel's affine map, and the result.
// The sums run from the end and the result from the start, so each begins with what the cache still holds.

using Moments = SumPair<double>;

// out = (x - centre) * factor + offset, plus g * gain in the backward pass. Subtracting first keeps large means exact.
template <class T>
struct alignas(16) Affine {
    T centre, factor, offset, gain;

    // What rounding takes from a large mean goes into the offset.
    static ALWAYS_INLINE Affine through(double mean, double factor, double offset, double gain) {
        const bool is_finite = std::fabs(mean) < infinity<double>();
        return {T(mean), T(factor), T(is_finite ? offset - (mean - T(mean)) * factor : offset), T(gain)};
    }
};

// A thread's share: the same channels at many positions. A pack runs across channels if they are last, and otherwise
// along the inner axis. `lanes` threads with different channels lie side by side, and `chunks` blocks take turns.
template <int PACK, bool IS_LAST, class Index>
struct ChannelShare {
    static constexpr int WIDTH = PACK, CHANNELS = IS_LAST ? WIDTH : 1;
    index_t channels, inner, channel, chunk;
    Range positions;

    static ALWAYS_INLINE index_t blocks(Indices<3> shape, index_t chunks, int lanes) {
        return chunks * ceil_div(shape[1], lanes * CHANNELS);
    }
    ALWAYS_INLINE ChannelShare(index_t block, Indices<3> shape, index_t chunks, int lanes)
        : channels(shape[1]), inner(IS_LAST ? 1 : shape[2] / WIDTH) {
        const Index groups = Index(ceil_div(channels, lanes * CHANNELS));
        const int team = blockDim.x / lanes;
        chunk = Index(block) / groups;
        channel = (index_t(Index(block) % groups) * lanes + threadIdx.x % lanes) * CHANNELS;
        positions = {chunk * team + threadIdx.x / lanes, chunks * team, channel < channels ? shape[0] * inner : 0};
    }
    ALWAYS_INLINE index_t offset(index_t position) const {
        if (IS_LAST) return position * channels + channel;
        const index_t sample = Index(position) / Index(inner);
        return ((sample * (channels - 1) + channel) * inner + position) * WIDTH;
    }
    ALWAYS_INLINE index_t offset_from_end(index_t position) const { return offset(positions.stop - 1 - position); }

    // Into (channels, chunks). The whole block has to call it.
    ALWAYS_INLINE void store_sums(Pack<Moments, CHANNELS> own, Moments* sums, index_t chunks, int lanes) const {
        add_down_block(own, lanes);
        if (threadIdx.x >= lanes || channel >= channels) return;
        UNROLLED
        for (int k = 0; k < CHANNELS; ++k) sums[(channel + k) * chunks + chunk] = own[k];
    }
};

// Sums x - first and its square, where `first` is the channel's first value, which keeps the variance from cancelling.
// That may be an outlier, so a thread measures from a value of its own and makes up the difference in doubles.
template <class T, class Share>
void sum_moments(const T* x, Moments* sums, Indices<3> shape, index_t chunks, int lanes) {
    constexpr int WIDTH = Share::WIDTH, CHANNELS = Share::CHANNELS;
    using Sum = Partial<T>;
    for (const index_t block : block_stride(Share::blocks(shape, chunks, lanes))) {
        const Share share(block, shape, chunks, lanes);
        Pack<Moments, CHANNELS> moments = {};
        if (share.positions.at < share.positions.stop) {
            const auto fetch = [&](index_t position) { return load<WIDTH>(x + share.offset_from_end(position)); };
            const auto firsts = load<CHANNELS>(x + share.offset(0));
            const auto centres = converted<Sum>(fetch(share.positions.at));
            Pack<SumPair<Sum>, CHANNELS> own = {};
            int count = 0;
            in_batches<4>(share.positions, fetch, [&](index_t, const Pack<T, WIDTH>& pack) {
                count += WIDTH / CHANNELS;
                UNROLLED
                for (int lane = 0; lane < WIDTH; ++lane) {
                    const int k = lane % CHANNELS;
                    const Sum centred = value_of(pack[lane]) - centres[k];
                    own[k] = {own[k].first + centred, std::fma(centred, centred, own[k].second)};
                }
            });
            UNROLLED
            for (int k = 0; k < CHANNELS; ++k) {
                const double shift = double(centres[k]) - value_of(firsts[k]), total = own[k].first + count * shift;
                moments[k] = {total, own[k].second + shift * (own[k].first + total)};
            }
        }
        share.store_sums(moments, sums, chunks, lanes);
    }
}

// Sums the cotangent, and its product with x - mean. The cotangent is g, plus the addend if ADDS, and if GATED it is
// zero where the gate is not positive. Only a gated one has an addend, and is stored.
template <class T, class Share, bool GATED, bool ADDS>
void sum_cotangents(const T* x, const T* g, const T* gate, const T* addend, const double* means, T* cotangents,
                    Moments* sums, Indices<3> shape, index_t chunks, int lanes) {
    constexpr int WIDTH = Share::WIDTH, CHANNELS = Share::CHANNELS;
    using Sum = Partial<T>;
    struct Operands {
        Pack<T, WIDTH> x, g, addend, gate;
    };
    for (const index_t block : block_stride(Share::blocks(shape, chunks, lanes))) {
        const Share share(block, shape, chunks, lanes);
        Pack<Real<T>, CHANNELS> centres;
        Pack<SumPair<Sum>, CHANNELS> own = {};
        UNROLLED
        for (int k = 0; k < CHANNELS; ++k) centres[k] = Real<T>(means[std::min(share.channel + k, shape[1] - 1)]);
        const auto fetch = [&](index_t position) {
            const index_t at = share.offset_from_end(position);
            Operands operands = {load<WIDTH>(x + at), load<WIDTH>(g + at)};
            if (ADDS) operands.addend = load<WIDTH>(addend + at);
            if (GATED) operands.gate = load<WIDTH>(gate + at);
            return operands;
        };
        in_batches<2>(share.positions, fetch, [&](index_t position, Operands at) {
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) {
                const int k = lane % CHANNELS;
                if (ADDS) at.g[lane] = convert<T>(value_of(at.g[lane]) + value_of(at.addend[lane]));
                if (GATED) at.g[lane] = value_of(at.gate[lane]) > 0 ? at.g[lane] : T();
                const Sum u = value_of(at.g[lane]), centred = Sum(value_of(at.x[lane])) - centres[k];
                own[k] = {own[k].first + u, std::fma(u, centred, own[k].second)};
            }
            if (GATED) store_global(cotangents + share.offset_from_end(position), at.g);
        });
        Pack<Moments, CHANNELS> moments;
        UNROLLED
        for (int k = 0; k < CHANNELS; ++k) moments[k] = {own[k].first, own[k].second};
        share.store_sums(moments, sums, chunks, lanes);
    }
}

// Calls finish(channel, total) once for each channel. A team within a warp adds up its chunks.
template <class Finish>
ALWAYS_INLINE void for_each_total(const Moments* sums, index_t channels, index_t chunks, int team, Finish finish) {
    const int member = threadIdx.x % team;
    for (const index_t channel : team_stride(channels, team)) {
        Moments total = {};
        in_batches<4>(
            Range{member, team, channel < channels ? chunks : 0},
            [&](index_t chunk) { return sums[channel * chunks + chunk]; },
            [&](index_t, Moments part) { total = total + part; });
        total = across_warp(total, Plus(), team);
        if (channel < channels && member == 0) finish(channel, total);
    }
}

// Without chunks it takes the running statistics. The new ones may take the place of the old.
template <class T, class V>
void forward_affines(const T* x, const V* gamma, const V* beta, const V* running_mean, const V* running_variance,
                     double* means, Real<T>* scales, V* new_mean, V* new_variance, FaultRecord* guard,
                     const Moments* sums, Affine<Real<T>>* affines, Indices<3> shape, index_t chunks, int team,
                     double epsilon, double kept) {
    const double count = double(shape[0] * shape[2]);
    for_each_total(sums, shape[1], chunks, team, [&](index_t channel, Moments total) {
        V next_mean = running_mean[channel], next_variance = running_variance[channel];
        double mean = value_of(next_mean), variance = value_of(next_variance);
        if (chunks) {
            const double shift = total.first / count;
            mean = value_of(x[channel * shape[2]]) + shift;
            variance = std::max(total.second / count - shift * shift, 0.0);
            const auto moved = [=](V old, double seen) {
                return convert<V>(Real<T>(value_of(old) * kept + seen * (1 - kept)));
            };
            const V candidate = moved(next_variance, variance);
            if (!std::is_same_v<T, Half> || std::fabs(value_of(candidate)) < infinity<Real<T>>())
                next_mean = moved(next_mean, mean), next_variance = candidate;
        }
        const Real<T> scale = Real<T>(1 / std::sqrt(variance + epsilon));
        affines[channel] = Affine<Real<T>>::through(mean, value_of(gamma[channel]) * scale, value_of(beta[channel]), 0);
        means[channel] = mean, scales[channel] = scale;
        if (!has_fault(guard)) new_mean[channel] = next_mean, new_variance[channel] = next_variance;
    });
}

template <class V>
void backward_affines(const V* gamma, const double* means, const Real<V>* scales, V* gamma_gradient, V* beta_gradient,
                      const Moments* sums, Affine<Real<V>>* affines, Indices<3> shape, index_t chunks, int team,
                      bool measures) {
    using Map = Affine<Real<V>>;
    const double count = double(shape[0] * shape[2]);
    for_each_total(sums, shape[1], chunks, team, [&](index_t channel, Moments total) {
        const double mean = means[channel], scale = scales[channel], gain = value_of(gamma[channel]) * scales[channel];
        const double projection = (total.second - (mean - Real<V>(mean)) * total.first) * scale;
        beta_gradient[channel] = convert<V>(total.first);
        gamma_gradient[channel] = convert<V>(projection);
        const double factor = -gain * scale * projection / count, offset = -gain * total.first / count;
        affines[channel] = measures ? Map::through(mean, factor, offset, gain) : Map::through(0, gain, 0, 0);
    });
}

enum SecondOperand { NO_SECOND, RESIDUAL, COTANGENT };

// The result is rounded before a residual is added, so it has the bits of the separate operators.
template <class T, class Share, int SECOND>
void apply_affines(const T* x, const T* second, const Affine<Real<T>>* affines, T* out, Indices<3> shape,
                   index_t chunks, int lanes, Real<T> lowest, Real<T> highest) {
    constexpr int WIDTH = Share::WIDTH, CHANNELS = Share::CHANNELS;
    using Operands = std::pair<Pack<T, WIDTH>, Pack<T, WIDTH>>;
    for (const index_t block : block_stride(Share::blocks(shape, chunks, lanes))) {
        const Share share(block, shape, chunks, lanes);
        if (share.positions.at >= share.positions.stop) continue;
        Pack<Affine<Real<T>>, CHANNELS> maps;
        UNROLLED
        for (int k = 0; k < CHANNELS; ++k) maps[k] = affines[share.channel + k];
        const auto fetch = [&](index_t position) {
            Operands operands = {load<WIDTH>(x + share.offset(position))};
            if (SECOND != NO_SECOND) operands.second = load<WIDTH>(second + share.offset(position));
            return operands;
        };
        in_batches<SECOND == NO_SECOND ? 4 : 2>(share.positions, fetch, [&](index_t position, Operands at) {
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) {
                const auto map = maps[lane % CHANNELS];
                Real<T> result = std::fma(value_of(at.first[lane]) - map.centre, map.factor, map.offset);
                if (SECOND == RESIDUAL) result = value_of(convert<T>(result)) + value_of(at.second[lane]);
                if (SECOND == COTANGENT) result = std::fma(value_of(at.second[lane]), map.gain, result);
                else result = Minimum::apply(Maximum::apply(result, lowest), highest);
                at.first[lane] = convert<T>(result);
            }
            store_global(out + share.offset(position), at.first);
        });
    }
}
