// The nine entries that a channel and a filter have in the weights' gradient share one rounding error, which has to be
// small beside each entry's own absolute terms.
//
// These add up to at least the entry's magnitude, which settles most entries. The others add up their terms until they
// have enough. An entry that never has enough is left with the direct sum.
//
// Long searches come from a channel or a filter that is mostly zero. So one walk visits the nonzero pixels of each
// channel of x, for a vector of filters at a time, and leaves what takes too long to a walk over each filter's
// gradient.

// Calibrated against float64, for errors of at most 1e-4 of the terms.
constexpr float TERMS_PER_ERROR_SCALE = 1.0f / 32;

// The square of the error's scale is the sum, over the tiles, of the squared product of both sides' peaks.
struct ErrorScale {
    // These centre the usual sizes in the range that squares leave. Beyond it, the scale is too large, which is safe.
    static constexpr float INPUT_UNIT = 0x1p-4f, GRADIENT_UNIT = 0x1p-24f, UNIT = INPUT_UNIT * GRADIENT_UNIT;

    // The most that each point's sum counts in an entry.
    static constexpr std::array<float, POINTS> GAINS = [] {
        const float along[] = {AT_ZERO, -AT_NEAR, -AT_NEAR, AT_FAR * FAR2, AT_FAR * FAR2, 1};
        std::array<float, POINTS> gains{};
        for (int point = 0; point < POINTS; ++point) gains[point] = along[point / 6] * along[point % 6];
        return gains;
    }();

    static ALWAYS_INLINE void square(float* peaks, float unit) {
        const Pack peak = load(peaks), scaled = larger(peak * (1 / unit), splat(0x1p-31f));
        store(peaks, peak == 0 ? peak : scaled * scaled);
    }

    // Where the tiles are alike their errors add up faster, and show in the largest of the 36 sums.
    static ALWAYS_INLINE Pack of_chunk(Pack squares, Pack largest_sum) {
        const Pack scaled = largest_sum * (0.1875f / UNIT);
        return larger(scaled * scaled, squares);
    }

    // What an entry's absolute terms have to reach.
    static ALWAYS_INLINE float least_terms(float squares) {
        return squares == squares ? std::sqrt(squares) * (UNIT * TERMS_PER_ERROR_SCALE) : INFINITE<float>;
    }
};

class GradientCheck {
public:
    // `needed` has the least terms for each channel and filter, and `tile_sizes` how large the gradient of y is.
    GradientCheck(const Winograd& spec, const TiledImage& in, const TiledImage& out, float* result, const float* needed,
                  const float* tile_sizes)
        : spec_(spec), in_(in), out_(out), result_(result), needed_(needed), is_left_(spec.filters),
          taps_left_(spec.channels * spec.filters) {
        const index_t tiles = out.down * out.across;
        for (index_t sample = 0; sample < spec.batch; ++sample) {
            const float *sizes = tile_sizes + sample * tiles, *largest = std::max_element(sizes, sizes + tiles);
            starts_.push_back({*largest, sample, (largest - sizes) / out.across * 4});
        }
        // Late in training, a few samples have most of the gradient.
        std::stable_sort(starts_.begin(), starts_.end(), [](auto& a, auto& b) { return a.size > b.size; });
        const index_t pixels = spec.batch * out.height * out.width;
        longest_first_walk_ = 256 + pixels / 16;
        budget_ = 9 * spec.channels * spec.filters * (64 + pixels / SLOWNESS);
    }

    // Returns the number of entries that got the direct sum, or -1 if the direct kernel would be faster. Neither that
    // nor any entry depends on the threads.
    index_t run() {
        parallel_ranges(spec_.channels, 9 * spec_.filters + 1024, [&](index_t begin, index_t end) {
            for (index_t channel = begin; channel < end && budget_ >= 0; ++channel) check_channel(channel);
        });
        std::vector<index_t> filters;
        for (index_t filter = 0; filter < spec_.filters; ++filter)
            if (is_left_[filter]) filters.push_back(filter);
        parallel_for(filters.size(), [&](index_t task) {
            if (budget_ >= 0) check_filter(filters[task]);
        });
        return budget_ < 0 ? -1 : mended_.load();
    }

private:
    static constexpr int STRIDE = 8;        // pixels between two looks at what is settled
    static constexpr index_t SLOWNESS = 6;  // of a term here, beside one in the direct kernel

    struct Start {
        float size;
        index_t sample, row;
    };

    // A vector of entries of one tap.
    struct Doubt {
        Pack sums, excess;  // the excess is what rounding has added to the sums, as in Kahan's summation
        Pack missing;       // from the sums of absolute terms that would settle them
        std::int32_t tap, start, lanes;
    };

    // Nonzero pixels, and for each tap the pixels that they meet on the other side.
    struct Pixels {
        float values[STRIDE];
        const float* others[9][STRIDE];
    };

    static ALWAYS_INLINE bool any_positive(Pack values) {
#if VECTOR_BYTES == 32
        return _mm256_movemask_ps(__m256(values > 0));
#else
        return fold<float>(values, larger) > 0;
#endif
    }

    float* entry(index_t tap, index_t channel, index_t filter) const {
        return result_ + (tap * spec_.channels + channel) * spec_.filters + filter;
    }

    // Returns the end of the doubts that remain.
    static Doubt* add_terms(const Pixels& pixels, Doubt* begin, Doubt* end) {
        Doubt* kept = begin;
        for (const Doubt* doubt = begin; doubt != end; ++doubt) {
            const std::int32_t tap = doubt->tap, start = doubt->start, lanes = doubt->lanes;
            Pack sum = -doubt->excess, absolute = {};
            const auto add = [&](index_t width) INLINE_LAMBDA {
                UNROLLED
                for (int i = 0; i < STRIDE; ++i) {
                    const Pack terms = load(pixels.others[tap][i] + start, width) * pixels.values[i];
                    sum += terms, absolute += magnitude(terms);
                }
            };
            lanes == LANES<float> ? add(LANES<float>) : add(lanes);
            const Pack sums = doubt->sums + sum, missing = doubt->missing - absolute;
            *kept = {sums, sums - doubt->sums - sum, missing, tap, start, lanes};
            kept += any_positive(missing);
        }
        return kept;
    }

    // Adds the terms of a channel of `own` to the doubts, and drops those that are settled. Tap (i, j) meets the pixel
    // of `other` that lies `direction` times (i, j) away. Returns false if there are more than `most` nonzero pixels.
    bool walk(const TiledImage& own, index_t channel, const TiledImage& other, int direction, index_t most,
              Doubt* begin, Doubt*& end) {
        Pixels pixels;
        index_t count = 0, work = 0;
        const auto flush = [&] {
            work += (end - begin + 2) * STRIDE * LANES<float>;  // finding the pixels costs as much as two doubts
            end = add_terms(pixels, begin, end);
        };
        const auto goes_on = [&] { return begin != end && count <= most; };
        for (auto start = starts_.begin(); start != starts_.end() && goes_on(); ++start)
            for (index_t step = 0; step < own.height && goes_on(); ++step) {
                const index_t row = (start->row + step) % own.height + own.row_pad;
                const float* values = own.pixel(start->sample, row, own.column_pad, nullptr) + channel;
                const float* rows[3];
                for (int i = 0; i < 3; ++i)
                    rows[i] = other.pixel(start->sample, row + direction * i, other.column_pad, nullptr);
                for (index_t column = 0; column < own.width; ++column) {
                    const float value = values[column * own.channels];
                    if (value == 0) continue;
                    pixels.values[count % STRIDE] = value;
                    UNROLLED
                    for (int j = 0; j < 3; ++j) {
                        const index_t met = column + own.column_pad + direction * j - other.column_pad;
                        const bool is_inside = met >= 0 && met < other.width;
                        UNROLLED
                        for (int i = 0; i < 3; ++i)
                            pixels.others[3 * i + j][count % STRIDE] =
                                is_inside && rows[i] ? rows[i] + met * other.channels : zero_pixel;
                    }
                    if (++count % STRIDE == 0) flush();
                }
            }
        for (index_t i = count % STRIDE; i < STRIDE; ++i) {
            pixels.values[i] = 0;
            for (auto& others : pixels.others) others[i] = zero_pixel;
        }
        if (count % STRIDE) flush();
        budget_ -= work;
        return count <= most;
    }

    void check_channel(index_t channel) {
        Doubt *const begin = reinterpret_cast<Doubt*>(thread_scratch()), *end = begin;
        for (int tap = 0; tap < 9; ++tap) {
            const float *entries = entry(tap, channel, 0), *all_needed = needed_ + channel * spec_.filters;
            for_each_vector<float>(spec_.filters, [&](index_t start, index_t lanes) INLINE_LAMBDA {
                const Pack needed = load(all_needed + start, lanes);
                const Pack missing = magnitude(load(entries + start, lanes)) < needed ? needed : Pack{};
                *end = {Pack{}, Pack{}, missing, tap, std::int32_t(start), std::int32_t(lanes)};
                end += any_positive(missing);
            });
        }
        const bool is_complete = walk(in_, channel, out_, -1, longest_first_walk_, begin, end);
        index_t mended = 0;
        for (const Doubt* doubt = begin; doubt != end; ++doubt)
            if (is_complete) {
                float* const entries = entry(doubt->tap, channel, doubt->start);
                store(entries, doubt->missing > 0 ? doubt->sums : load(entries, doubt->lanes), doubt->lanes);
                mended += sum_of_lanes<float>(doubt->missing > 0 ? splat(1.0f) : Pack{});
            } else {
                for (index_t filter = doubt->start; filter < doubt->start + doubt->lanes; ++filter)
                    if (doubt->missing[filter - doubt->start] > 0) {
                        taps_left_[filter * spec_.channels + channel] |= 1 << doubt->tap;
                        is_left_[filter].store(true, std::memory_order_relaxed);
                    }
            }
        mended_ += mended;
    }

    void check_filter(index_t filter) {
        Doubt *const begin = reinterpret_cast<Doubt*>(thread_scratch()), *end = begin;
        for (int tap = 0; tap < 9; ++tap)
            for_each_vector<float>(spec_.channels, [&](index_t start, index_t lanes) {
                *end = {Pack{}, Pack{}, Pack{}, tap, std::int32_t(start), std::int32_t(lanes)};
                for (index_t channel = start; channel < start + lanes; ++channel)
                    if (taps_left_[filter * spec_.channels + channel] >> tap & 1)
                        end->missing[channel - start] = needed_[channel * spec_.filters + filter];
                end += any_positive(end->missing);
            });
        walk(out_, filter, in_, 1, std::numeric_limits<index_t>::max(), begin, end);
        index_t mended = 0;
        for (const Doubt* doubt = begin; doubt != end; ++doubt)
            for (int lane = 0; lane < doubt->lanes; ++lane)
                if (doubt->missing[lane] > 0) {
                    *entry(doubt->tap, doubt->start + lane, filter) = doubt->sums[lane];
                    ++mended;
                }
        mended_ += mended;
    }

    const Winograd& spec_;
    const TiledImage in_, out_;
    float* const result_;
    const float* const needed_;
    std::vector<Start> starts_;
    index_t longest_first_walk_;
    // For the second walk: which filters, and a bit for each tap of (filters, channels).
    std::vector<std::atomic<bool>> is_left_;
    std::vector<std::uint16_t> taps_left_;
    std::atomic<index_t> budget_, mended_{0};  // the budget counts terms
};
