// Winograd's rounding error comes from a whole tile of 6x6 pixels, but has to be small beside the terms in each
// output's own window of 3x3. This finds the outputs for which it may not be, and gives them the direct sum.
//
// Magnitudes are weighted by their channel's scale in the weights. A window's strength is their sum, over a bound on
// the L2 norm of its tile. The error beside the window's terms is inversely proportional to that and to the filter's
// evenness.

// Calibrated against float64, for errors of at most 1e-4 of the terms. Dense inputs and random filters give 1 or more.
constexpr float LEAST_TRUSTED = 1.0f / 20;  // of strength times evenness
// With fewer terms of the size of its largest, a window could meet nothing but weights that happen to be small.
constexpr float FEWEST_TERMS = 4;
// Where the channels are alike, their errors add up, and grow with the tile's sum instead of its L2 norm.
constexpr float LEAST_SHARE_OF_TILE = 1.0f / 48;

class Mender {
public:
    // `workspace` holds two planes of norms with the padding, and 17 floats for each tile.
    Mender(const Winograd& spec, char* x, char* weights, char* survey, const Finisher<float>& finisher, char* workspace)
        : spec_(spec), in_(TiledImage::input(spec, x)),
          out_(TiledImage::output(spec, reinterpret_cast<char*>(finisher.result))),
          weights_(reinterpret_cast<float*>(weights)), survey_(spec, survey), finisher_(finisher),
          tiles_(spec.batch * in_.down * in_.across), pitch_(4 * in_.across + 2), plane_((4 * in_.down + 2) * pitch_),
          sums_(reinterpret_cast<float*>(workspace)), peaks_(sums_ + spec.batch * plane_),
          strengths_(peaks_ + spec.batch * plane_), weakest_(strengths_ + 16 * tiles_) {
        float best = 0;
        for (index_t filter = 0; filter < spec.filters; filter += PANEL<float>) {
            const float evenness = survey_.evenness_of_panel(spec, filter);
            best = std::max(best, evenness), least_even_ = std::min(least_even_, evenness);
        }
        const float of_dense_input = std::sqrt(float(spec.channels)) / 2;
        is_hopeless_ = !is_trusted(of_dense_input, best);
        std::fill(weakest_, weakest_ + tiles_, is_hopeless_ ? REJECTED : 0);
    }

    // Whether the filters are so uneven, as masked or pruned ones are, that all the outputs get the direct sum.
    bool is_hopeless() const { return is_hopeless_; }

    // Notes the norms of a tile's pixels, but for those that a later tile has too.
    void measure(index_t tile, float* const* pixels) const {
        const int rows = tile / in_.across % in_.down == in_.down - 1 ? 6 : 4;
        const bool is_last = tile % in_.across == in_.across - 1;
        const index_t corner = corner_of(tile);
        for (int row = 0; row < rows; ++row) {
            measure_pixels<4>(pixels + row * 6, corner + row * pitch_);
            if (is_last) measure_pixels<2>(pixels + row * 6 + 4, corner + row * pitch_ + 4);
        }
    }

    // For a tile with a result that is not finite. Several threads may find that out.
    void reject(index_t tile) const {
        float rejected = REJECTED;
        __atomic_store(weakest_ + tile, &rejected, __ATOMIC_RELAXED);
    }

    // Once all tiles are measured and finished. Returns the number of outputs that got the direct sum.
    index_t mend() const {
        std::atomic<index_t> doubted{0}, mended{0};
        parallel_ranges(tiles_, 256, [&](index_t begin, index_t end) {
            index_t count = 0;
            for (index_t tile = begin; tile < end; ++tile) count += !is_trusted(judge(tile), least_even_);
            doubted += count;
        });
        if (doubted == 0) return 0;
        // Each part packs its panel again.
        const index_t panels = ceil_div(spec_.filters, PANEL<float>);
        const index_t parts = std::min(ceil_div(doubted, 16), ceil_div(4 * thread_count(), panels));
        parallel_for(parts * panels, [&](index_t task) {
            const index_t part = task / panels;
            mended += mend_panel(task % panels * PANEL<float>, tiles_ * part / parts, tiles_ * (part + 1) / parts);
        });
        return mended;
    }

private:
    using Quad = VectorOf<float, 4>::type;
    static constexpr float REJECTED = -1, EXACT = INFINITE<float>;
    static constexpr index_t BATCH = 8 * TILE_ROWS;  // of pixels that are multiplied together

    static bool is_trusted(float strength, float evenness) {
        return strength == EXACT || strength * evenness >= LEAST_TRUSTED;
    }

    index_t corner_of(index_t tile) const {
        const Place place = in_.place_of(tile);
        return place.sample * plane_ + place.row * pitch_ + place.column;
    }

    template <int COUNT>
    ALWAYS_INLINE void measure_pixels(float* const* pixels, index_t at) const {
        Pack sums[COUNT] = {}, peaks[COUNT] = {};
        for_each_vector<float>(spec_.channels, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            const Pack for_terms = load(survey_.term_scales + start, lanes);
            const Pack for_error = load(survey_.error_scales + start, lanes);
            UNROLLED
            for (int i = 0; i < COUNT; ++i) {
                const Pack value = magnitude(load(pixels[i] + start, lanes));
                sums[i] = multiply_add(value, for_terms, sums[i]), peaks[i] = larger(peaks[i], value * for_error);
            }
        });
        UNROLLED
        for (int i = 0; i < COUNT; ++i)
            sums_[at + i] = sum_of_lanes<float>(sums[i]), peaks_[at + i] = fold<float>(peaks[i], larger);
    }

    // Combines the norms in each of a tile's 16 windows, and returns what the whole tile comes to.
    template <class Combine>
    ALWAYS_INLINE float combine_windows(const float* norms, Quad (&windows)[4], Combine combine) const {
        Quad rows[6];
        UNROLLED
        for (int row = 0; row < 6; ++row) {
            Quad shifted[3];
            UNROLLED
            for (int i = 0; i < 3; ++i) std::memcpy(shifted + i, norms + row * pitch_ + i, sizeof(Quad));
            rows[row] = combine(combine(shifted[0], shifted[1]), shifted[2]);
        }
        UNROLLED
        for (int row = 0; row < 4; ++row) windows[row] = combine(combine(rows[row], rows[row + 1]), rows[row + 2]);
        const Quad halves = combine(windows[0], windows[3]);
        return combine(halves[0], halves[3]);
    }

    // Notes the strength of each of a tile's windows, and returns the least. Windows of zeros are finished here.
    float judge(index_t tile) const {
        float* const strengths = strengths_ + 16 * tile;
        Quad sums[4], peaks[4];
        float sum = INFINITE<float>, peak = 0;
        const Place place = in_.place_of(tile);
        if (weakest_[tile] != REJECTED) {
            const index_t corner = corner_of(tile);
            sum = combine_windows(sums_ + corner, sums, [](auto a, auto b) INLINE_LAMBDA { return a + b; });
            peak = combine_windows(peaks_ + corner, peaks, larger);
        }
        sum = std::max(sum, peak);
        if (sum == 0) return weakest_[tile] = EXACT;
        const float inverse_norm = 1 / (std::sqrt(sum) * std::sqrt(peak));
        const Quad exact = EXACT + Quad{}, columns = {0, 1, 2, 3};
        const bool is_in_range = std::isnormal(inverse_norm);
        Quad weakest = exact;
        for (int row = 0; row < 4; ++row) {
            Quad strength = {};
            if (is_in_range) {
                const Quad least = larger(FEWEST_TERMS * peaks[row], LEAST_SHARE_OF_TILE * sum + Quad{});
                strength = sums[row] >= least ? sums[row] * inverse_norm : strength;
            }
            const float width = place.row + row < out_.height ? out_.width - place.column : 0;
            strength = columns < width ? strength : exact;
            if (is_in_range && fold<float, 4>(-strength, larger) == 0)
                for (int column = 0; column < 4; ++column)
                    if (column < width && peaks[row][column] == 0) {
                        float* to = out_.pixel(place.sample, place.row + row, place.column + column, nullptr);
                        finisher_.finish_row(to, zero_pixel, 0, spec_.filters);
                        strength[column] = EXACT;
                    }
            std::memcpy(strengths + 4 * row, &strength, sizeof strength);
            weakest = strength < weakest ? strength : weakest;
        }
        return weakest_[tile] = -fold<float, 4>(-weakest, larger);
    }

    // Gives the direct sum to the outputs in these tiles that a panel of filters cannot trust, and counts them.
    index_t mend_panel(index_t filter, index_t begin, index_t end) const {
        const float evenness = survey_.evenness_of_panel(spec_, filter);
        float* const panel = reinterpret_cast<float*>(thread_scratch());
        Place places[BATCH];
        index_t count = 0;
        for (index_t tile = begin; tile < end; ++tile) {
            if (is_trusted(weakest_[tile], evenness)) continue;
            const Place corner = in_.place_of(tile);
            for (int pixel = 0; pixel < 16; ++pixel) {
                if (is_trusted(strengths_[16 * tile + pixel], evenness)) continue;
                if (count == 0) pack_panel(filter, panel);
                places[count++ % BATCH] = {corner.sample, corner.row + pixel / 4, corner.column + pixel % 4};
                if (count % BATCH == 0) sum_directly(places, BATCH, filter, panel);
            }
        }
        sum_directly(places, count % BATCH, filter, panel);
        return count * std::min<index_t>(PANEL<float>, spec_.filters - filter);
    }

    // As (9, channels, panel), in the scratch space.
    void pack_panel(index_t filter, float* to) const {
        constexpr index_t WIDTH = PANEL<float>, GROUP = 32;
        static_assert(4 * 9 * (MOST_WINOGRAD_CHANNELS + GROUP) * WIDTH <= SCRATCH_BYTES);
        float* const taps = to + 9 * spec_.channels * WIDTH;
        for (index_t channel = 0; channel < spec_.channels; channel += GROUP) {
            const index_t count = std::min(GROUP, spec_.channels - channel);
            gather_taps(spec_, weights_, filter, channel, count, taps);
            for (int tap = 0; tap < 9; ++tap) {
                float* plane = to + ((is_mirrored(spec_) ? 8 - tap : tap) * spec_.channels + channel) * WIDTH;
                for (index_t own = 0; own < count; ++own)
                    std::memcpy(plane + own * WIDTH, taps + (own * 9 + tap) * WIDTH, WIDTH * sizeof(float));
            }
        }
    }

    void sum_directly(const Place* places, index_t count, index_t filter, const float* panel) const {
        constexpr index_t WIDTH = PANEL<float>;
        alignas(64) float sums[BATCH][WIDTH];
        const Run run{0, 0, spec_.channels};
        for (int tap = 0; tap < 9; ++tap, panel += spec_.channels * WIDTH) {
            MatmulTile<float> tile{{}, {}, &run, &run + 1, 1, tap > 0};
            for (index_t first = 0; first < count; first += TILE_ROWS) {
                const index_t rows = std::min<index_t>(TILE_ROWS, count - first);
                for (index_t row = 0; row < rows; ++row) {
                    const Place& place = places[first + row];
                    tile.a[row] = in_.pixel(place.sample, place.row + tap / 3, place.column + tap % 3, zero_pixel);
                    tile.c[row] = sums[first + row];
                }
                multiply_tile<float>(tile, rows, panel, nullptr, 0, WIDTH);
            }
        }
        for (index_t i = 0; i < count; ++i) {
            float* to = out_.pixel(places[i].sample, places[i].row, places[i].column, nullptr) + filter;
            finisher_.finish_row(to, sums[i], filter, std::min(WIDTH, spec_.filters - filter));
        }
    }

    const Winograd& spec_;
    const TiledImage in_, out_;
    const float* const weights_;
    const Survey survey_;
    const Finisher<float> finisher_;
    const index_t tiles_, pitch_, plane_;
    float *const sums_, *const peaks_;         // of each input pixel's magnitudes
    float *const strengths_, *const weakest_;  // of each window, and the least in each tile
    float least_even_ = 1;
    bool is_hopeless_;
};
