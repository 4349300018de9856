// The weights of Winograd's convolution: their transforms, and a survey of how even they are.

inline bool is_mirrored(const Winograd& spec) { return spec.strides[1] < 0 && spec.strides[2] < 0; }

// Copies `count` channels of a panel of filters to (count, 9, panel). Mirrored taps come in reverse order.
inline void gather_taps(const Winograd& spec, const float* weights, index_t filter, index_t channel, index_t count,
                        float* taps) {
    constexpr index_t WIDTH = PANEL<float>, AHEAD = 6;
    const bool mirrored = is_mirrored(spec);
    const index_t sign = mirrored ? -1 : 1, row_step = sign * spec.strides[1], column_step = sign * spec.strides[2];
    const index_t filter_step = spec.strides[0], channel_step = spec.strides[3];
    const index_t width = std::min(WIDTH, spec.filters - filter);
    const float* from =
        weights + filter * filter_step + channel * channel_step - mirrored * 2 * (row_step + column_step);
    if (width < WIDTH) std::fill(taps, taps + count * 9 * WIDTH, 0.0f);
    if (row_step == 3 && column_step == 1 && channel_step == 9) {
        transpose_block(from, filter_step, taps, WIDTH, width, 9 * count);
    } else if (row_step == 3 && column_step == 1) {
        for (index_t own = 0; own < count; ++own) {
            const float* later = from + std::min(own + AHEAD, count - 1) * channel_step;
            for (index_t ahead = 0; ahead < width; ahead += 2) __builtin_prefetch(later + ahead * filter_step);
            transpose_block(from + own * channel_step, filter_step, taps + own * 9 * WIDTH, WIDTH, width, 9);
        }
    } else {
        for (int tap = 0; tap < 9; ++tap) {
            const float* first = from + tap / 3 * row_step + tap % 3 * column_step;
            if (channel_step == 1) transpose_block(first, filter_step, taps + tap * WIDTH, 9 * WIDTH, width, count);
            else
                for (index_t own = 0; own < count; ++own)
                    copy_run(taps + (own * 9 + tap) * WIDTH, 1, first + own * channel_step, filter_step, width);
        }
    }
}

// What gather_taps will read, if the taps of a filter's channels or of a channel's filters lie together.
inline void prefetch_taps(const Winograd& spec, const float* weights, index_t filter, index_t channel, index_t count,
                          Prefetcher& prefetcher) {
    const index_t filter_step = spec.strides[0], channel_step = spec.strides[3];
    const index_t width = std::min<index_t>(PANEL<float>, spec.filters - filter);
    if (count == 0) return;
    const float* from = weights + filter * filter_step + channel * channel_step;
    if (channel_step == 9)
        for (index_t own = 0; own < width; ++own) prefetcher.add(from + own * filter_step, 9 * count);
    else if (filter_step == 9)
        for (index_t own = 0; own < count; ++own) prefetcher.add(from + own * channel_step, 9 * width);
}

// Transforms `count` channels of a panel of filters into 36 planes of (count, panel). `taps` holds 9 such planes.
inline void transform_panel(const Winograd& spec, const float* weights, index_t filter, index_t channel, index_t count,
                            float* taps, float* to, index_t plane) {
    constexpr index_t WIDTH = PANEL<float>;
    const bool mirrored = is_mirrored(spec);
    const index_t sign = mirrored ? -1 : 1;
    gather_taps(spec, weights, filter, channel, count, taps);
    for (index_t own = 0; own < count; ++own)
        for (index_t lane = 0; lane < WIDTH; lane += LANES<float>) {
            const float* first = taps + (own * 9 + 8 * mirrored) * WIDTH + lane;
            float* place = to + own * WIDTH + lane;
            transform<WeightRule>([=](int i) INLINE_LAMBDA { return load(first + sign * i * WIDTH); },
                                  [=](int i, Pack value) INLINE_LAMBDA { store(place + i * plane, value); });
        }
}

// Filters are taken this many at a time, and their transformed weights lie in the order in which they are read.
constexpr index_t FILTER_BLOCK = 64;

// data: the weights, and their transforms as (blocks of filters, 36, panels, channels, panel).
inline void transform_weights(const Winograd& spec, char** data) {
    constexpr index_t GROUP = 32;  // of channels
    const index_t channels = spec.channels, padded = in_whole_panels(spec.filters), groups = ceil_div(channels, GROUP);
    parallel_ranges(groups * padded / PANEL<float>, POINTS * GROUP * PANEL<float>, [&](index_t begin, index_t end) {
        for (index_t task = begin; task < end; ++task) {
            const index_t panel = task / groups * PANEL<float>, block = panel / FILTER_BLOCK * FILTER_BLOCK;
            const index_t plane = std::min(FILTER_BLOCK, padded - block) * channels, first = task % groups * GROUP;
            float* to = reinterpret_cast<float*>(data[1]) + (block * POINTS + panel - block) * channels;
            transform_panel(spec, reinterpret_cast<float*>(data[0]), panel, first, std::min(GROUP, channels - first),
                            reinterpret_cast<float*>(thread_scratch()), to + first * PANEL<float>, plane);
        }
    });
}

// What the weights say about the windows that can be trusted (see winograd_mending.hpp).
struct Survey {
    // Each channel's mean magnitude. A faint channel, such as training leaves dead, is not counted on for any term, and
    // yet taken to cause as much error as its neighbours.
    float *term_scales, *error_scales;
    float* evenness;  // of each filter, once its channels are divided by their scales: 1 if its weights are all alike

    Survey(const Winograd& spec, char* data)
        : term_scales(reinterpret_cast<float*>(data)), error_scales(term_scales + spec.channels),
          evenness(error_scales + spec.channels) {}

    float evenness_of_panel(const Winograd& spec, index_t filter) const {
        return *std::min_element(evenness + filter, evenness + std::min<index_t>(spec.filters, filter + PANEL<float>));
    }
};

// Statistics of the scaled magnitudes in a vector of filters.
struct FilterSums {
    Pack taps[9], peak, exponents;

    // A float's bits grow with its logarithm, which is near enough for a geometric mean.
    ALWAYS_INLINE void add_channel(const float* first, float inverse_scale, bool is_faint) {
        Vec<std::int32_t> bits = {};
        Pack own_peak = {};
        UNROLLED
        for (int tap = 0; tap < 9; ++tap) {
            const Pack value = magnitude(load(first + tap * PANEL<float>)) * inverse_scale;
            taps[tap] += value, own_peak = larger(own_peak, value), bits += Vec<std::int32_t>(value) >> 4;
        }
        peak = larger(peak, own_peak);
        if (!is_faint) exponents += __builtin_convertvector(bits, Pack);
    }

    void add(const FilterSums& other) {
        for (int tap = 0; tap < 9; ++tap) taps[tap] += other.taps[tap];
        peak = larger(peak, other.peak), exponents += other.exponents;
    }

    // The error grows with the root mean square, which is at most sqrt(peak * mean). A window's terms can be counted on
    // for the geometric mean, which zeros pull down, and less if they meet the weakest tap.
    float evenness(int lane, index_t channels) const {
        double total = 0, weakest = taps[0][lane];
        for (const Pack& tap : taps) total += tap[lane], weakest = std::min<double>(weakest, tap[lane]);
        if (total == 0) return 1;  // its results are exact
        if (!std::isfinite(total) || channels == 0) return 0;
        const double count = 9.0 * channels;
        const float geometric_mean = reinterpret<float>(std::int32_t(16.0 * exponents[lane] / count));
        return geometric_mean / std::sqrt(peak[lane] * total / count) * (9 * weakest / total);
    }
};

// data: the weights, space for each group's FilterSums, the Survey.
inline void survey_weights(const Winograd& spec, char** data) {
    constexpr index_t GROUP = SURVEYED_CHANNELS, WIDTH = PANEL<float>;
    constexpr float FAINT = 0x1p-14f;  // beside the group's largest scale
    static_assert(sizeof(FilterSums) == SURVEY_STATISTICS * sizeof(Pack));
    const index_t padded = in_whole_panels(spec.filters), groups = ceil_div(spec.channels, GROUP);
    const Survey survey(spec, data[2]);
    const auto sums_at = [&](index_t group, index_t filter) {
        return data[1] + (group * padded + filter) * SURVEY_STATISTICS * sizeof(float);
    };
    const auto survey_group = [&](index_t group) {
        const index_t channel = group * GROUP, count = std::min(GROUP, spec.channels - channel);
        float* const taps = reinterpret_cast<float*>(thread_scratch());
        Pack totals[GROUP] = {};
        for (index_t filter = 0; filter < padded; filter += WIDTH) {
            float* const panel = taps + filter * 9 * GROUP;
            gather_taps(spec, reinterpret_cast<float*>(data[0]), filter, channel, count, panel);
            for (index_t own = 0; own < count; ++own)
                for (index_t lane = 0; lane < WIDTH; lane += LANES<float>) {
                    Pack total = {};
                    UNROLLED
                    for (int tap = 0; tap < 9; ++tap) total += magnitude(load(panel + (own * 9 + tap) * WIDTH + lane));
                    totals[own] += total;
                }
        }
        float *const scales = survey.term_scales + channel, inverses[GROUP], largest = 0;
        for (index_t own = 0; own < count; ++own) {
            const float total = sum_of_lanes<float>(totals[own]);
            scales[own] = total == 0 ? 0 : std::max(total / (9 * spec.filters), std::numeric_limits<float>::min());
            largest = std::max(largest, scales[own]);
        }
        for (index_t own = 0; own < count; ++own) {
            const bool is_faint = scales[own] != 0 && scales[own] < FAINT * largest;
            const float error_scale = survey.error_scales[channel + own] = is_faint ? largest : scales[own];
            inverses[own] = error_scale == 0 ? 0 : 1 / error_scale;
            if (is_faint) scales[own] = 0;
        }
        for (index_t filter = 0; filter < spec.filters; filter += LANES<float>) {
            const float* first = taps + filter / WIDTH * WIDTH * 9 * GROUP + filter % WIDTH;
            FilterSums sums = {};
            for (index_t own = 0; own < count; ++own)
                sums.add_channel(first + own * 9 * WIDTH, inverses[own], scales[own] == 0);
            std::memcpy(sums_at(group, filter), &sums, sizeof sums);
        }
    };
    parallel_ranges(groups, 9 * GROUP * padded, [&](index_t begin, index_t end) {
        for (index_t group = begin; group < end; ++group) survey_group(group);
    });
    const index_t used = spec.channels - std::count(survey.term_scales, survey.term_scales + spec.channels, 0.0f);
    for_each_vector<float>(spec.filters, [&](index_t filter, index_t lanes) {
        FilterSums sums = {}, part;
        for (index_t group = 0; group < groups; ++group)
            std::memcpy(&part, sums_at(group, filter), sizeof part), sums.add(part);
        for (int lane = 0; lane < lanes; ++lane) survey.evenness[filter + lane] = sums.evenness(lane, used);
    });
}
