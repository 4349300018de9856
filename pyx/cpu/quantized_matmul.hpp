// Quantizes an input, multiplies it by quantized weights, and looks rows of those up. quantized.hpp lists the operands.
// No multiplication is fused with an addition here, so the floats too are the same in every instruction set.

constexpr int PANEL_VECTORS = QUANTIZED_PANEL / LANES<float>;
constexpr index_t LINE_BYTES = 4 * QUANTIZED_PANEL;

template <int BITS>
using WeightScale = std::conditional_t<BITS == 8, float, BFloat16>;

// How a matrix of this depth is stored.
template <int BITS>
struct QuantizedLayout {
    index_t groups, spans, bytes, scales;  // of a panel

    explicit QuantizedLayout(index_t depth)
        : groups(ceil_div(depth, GROUP_SIZE<BITS>)), spans(ceil_div(depth, SPAN)), bytes(spans * BITS * LINE_BYTES),
          scales(QUANTIZED_PANEL * (BITS == 8 ? 1 : groups)) {}
};

// As integers, magnitudes keep their order, and NaN is the largest.
constexpr auto larger = [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; };

ALWAYS_INLINE float largest_lane(Words sizes) { return reinterpret<float>(fold<std::int32_t>(sizes, larger)); }

// Lanes 2i get the sum of lanes 2i and 2i + 1. The others stay as they are.
ALWAYS_INLINE Vec<float> with_neighbours(Vec<float> x) { return x + Vec<float>(Vec<std::uint64_t>(x) >> 32); }

// The largest magnitude becomes a whole number of steps, as many as integer_dot.hpp allows.
template <int BITS>
ALWAYS_INLINE void quantize_group(const float* x, InputGroup<BITS>& group) {
    constexpr int SIZE = GROUP_SIZE<BITS>;
    constexpr float ROUNDER = Math<float>::ROUNDER, TINY = 0x1p-100f;
    Words largest = Words(splat(TINY)), widest = Words(splat(2 * TINY));
    UNROLLED
    for (int half = 0; half < SIZE / 2; half += LANES<float>) {
        const int at = half / 16 * SPAN + half % 16;
        const Vec<float> first = load(x + at), second = load(x + at + 16);
        const Vec<float> sizes[] = {Math<float>::abs(first), Math<float>::abs(second)};
        largest = larger(largest, larger(Words(sizes[0]), Words(sizes[1])));
        // Twice the sum of the positive ones among four, or of the negative ones.
        const Vec<float> sum = with_neighbours(first + second);
        widest = larger(widest, Words(with_neighbours(sizes[0] + sizes[1]) + Math<float>::abs(sum)));
    }
    float limit = largest_lane(largest), steps = 127;
    limit += limit - limit;  // an infinity spoils the row as NaN does
    if constexpr (BITS == 8) {
        const float allowed = 252 * (limit / largest_lane(widest));  // rounding may add 2 to a sum of 126
        steps = float(int(allowed > 31 ? allowed : 31));
    }
    const float factor = steps / limit;
    std::uint32_t sum = 0;
    INDEPENDENT_ITERATIONS
    NOT_UNROLLED
    for (int at = 0; at < SIZE; ++at) {
        const std::uint32_t rounded = reinterpret<std::uint32_t>(x[at] * factor + ROUNDER);
        group.values[at] = std::int8_t(rounded), sum += rounded;
    }
    group.scale = limit / steps;
    group.start = std::int16_t(sum) * -(1 << (BITS - 1));
}

template <int BITS>
void quantize_input(const Quantized& spec, char** data) {
    constexpr int SIZE = GROUP_SIZE<BITS>;
    const index_t depth = spec.depth, groups = ceil_div(depth, SIZE);
    parallel_ranges(spec.rows, 2 * depth, [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end; ++row) {
            const float* x = reinterpret_cast<const float*>(data[0]) + row * depth;
            InputGroup<BITS>* group = reinterpret_cast<InputGroup<BITS>*>(data[1]) + row % QUANTIZED_BLOCK;
            group += row / QUANTIZED_BLOCK * QUANTIZED_BLOCK * groups;
            for (index_t left = depth; left > 0; left -= SIZE, x += SIZE, group += QUANTIZED_BLOCK) {
                float last[SIZE];
                if (left < SIZE) std::fill(std::copy(x, x + left, last), last + SIZE, 0.0f);
                quantize_group<BITS>(left < SIZE ? last : x, *group);
            }
        }
    });
}

template <int BITS>
struct QuantizedTile {
    const InputGroup<BITS>* inputs;
    const char* values;
    const WeightScale<BITS>* scales;
    index_t spans;
    index_t values_apart, scales_apart, columns_apart;  // from one of its panels to the next
    index_t ahead, ahead_step;  // where among the values to fetch meanwhile, and how far to move on for each line
    const Finisher<float>* finisher;
    float* results;
    index_t column, columns;  // its first, and all that the results have
};

// One vector of the `line`th four values of k in one `half` of a span.
template <int BITS>
ALWAYS_INLINE Words weights_at(const char* span, int half, int line, int vector) {
    const char* from = span + (BITS == 8 ? 4 * half + line : line) * LINE_BYTES + vector * VECTOR_BYTES;
    const Words stored = load(reinterpret_cast<const std::int32_t*>(from));
    if constexpr (BITS == 4) return stored >> 4 * half & 0x0f0f0f0f;
    else return HAS_SIGNED_WEIGHTS ? stored ^ std::int32_t(0x80808080) : stored;
}

ALWAYS_INLINE Words four_inputs_at(const std::int8_t* from) {
    std::int32_t four;
    std::memcpy(&four, from, sizeof four);
    return splat(four);
}

// Adds the products of a span of weights with the inputs from `start` on in their groups.
template <int BITS, int ROWS>
ALWAYS_INLINE void add_span(Words (&sums)[ROWS][PANEL_VECTORS], const InputGroup<BITS>* inputs, index_t start,
                            const char* span, const char* ahead, index_t ahead_step) {
    constexpr int AT_ONCE = BITS == 8 ? LINES_AT_ONCE : 1;
    UNROLLED
    for (int step = 0; step < 8; step += AT_ONCE) {
        const int line = step / 2, half = step % 2;
        UNROLLED  // one fetch for each line of weights; a burst of them would stall
        for (int i = 0; i < (BITS == 8 ? AT_ONCE : half); ++i, ahead += ahead_step) __builtin_prefetch(ahead);
        Words weights[PANEL_VECTORS][AT_ONCE], factors[AT_ONCE];
        UNROLLED
        for (int vector = 0; vector < PANEL_VECTORS; ++vector) {
            UNROLLED
            for (int i = 0; i < AT_ONCE; ++i) weights[vector][i] = weights_at<BITS>(span, half + i, line, vector);
        }
        UNROLLED
        for (int row = 0; row < ROWS; ++row) {
            UNROLLED
            for (int i = 0; i < AT_ONCE; ++i)
                factors[i] = four_inputs_at(inputs[row].values + start + (half + i) * SPAN / 2 + 4 * line);
            UNROLLED
            for (int vector = 0; vector < PANEL_VECTORS; ++vector) {
                Words sum = sums[row][vector];
                if constexpr (BITS == 8) sum = add_bytes(sum, weights[vector], factors);
                else sum = add_nibbles(sum, weights[vector], factors);
                keep_in_register(sum);
                sums[row][vector] = sum;
            }
        }
    }
}

// Adds the products of one group of the inputs with the `spans` of a panel that it covers.
template <int BITS, int ROWS>
ALWAYS_INLINE void add_group(Vec<float> (&totals)[ROWS][PANEL_VECTORS], const InputGroup<BITS>* inputs, index_t spans,
                             const char* values, const WeightScale<BITS>* scales, const char* ahead,
                             index_t ahead_step) {
    const auto for_each_sum = [](auto body) INLINE_LAMBDA {
        UNROLLED
        for (int vector = 0; vector < PANEL_VECTORS; ++vector) {
            UNROLLED
            for (int row = 0; row < ROWS; ++row) body(row, vector);
        }
    };
    Words sums[ROWS][PANEL_VECTORS] = {};
    if (BITS == 8 && !HAS_SIGNED_WEIGHTS)
        for_each_sum([&](int row, int vector) INLINE_LAMBDA { sums[row][vector] = splat(inputs[row].start); });
    NOT_UNROLLED
    for (index_t span = 0; span < spans; ++span, values += BITS * LINE_BYTES, ahead += BITS * ahead_step)
        add_span<BITS, ROWS>(sums, inputs, span * SPAN, values, ahead, ahead_step);
    for_each_sum([&](int row, int vector) INLINE_LAMBDA {
        Words sum = sums[row][vector];
        Vec<float> scale = splat(inputs[row].scale);
        if constexpr (BITS == 4) {
            sum = total_of_nibbles(sum) + inputs[row].start;
            scale *= load_widened(scales + vector * LANES<float>);
        }
        totals[row][vector] += __builtin_convertvector(sum, Vec<float>) * scale;
    });
    if constexpr (BITS == 4) __builtin_prefetch(scales + 16 * QUANTIZED_PANEL);
}

template <int BITS, int ROWS, int PANELS = 1>
__attribute__((noinline)) void multiply_quantized_tile(const QuantizedTile<BITS>& given) {
    constexpr index_t GROUP_SPANS = GROUP_SIZE<BITS> / SPAN;
    const QuantizedTile<BITS> tile = given;
    UNROLLED
    for (int row = 0; row < ROWS; ++row) __builtin_prefetch(tile.results + row * tile.columns + QUANTIZED_PANEL - 1, 1);
    const InputGroup<BITS>* inputs = tile.inputs;
    const WeightScale<BITS>* scales = tile.scales;
    const char *values = tile.values, *ahead = values + tile.ahead;
    const index_t ahead_step = PANELS > 1 ? LINE_BYTES : tile.ahead_step;
    Vec<float> totals[PANELS][ROWS][PANEL_VECTORS] = {};
    for (index_t left = tile.spans; left > 0; left -= GROUP_SPANS, inputs += QUANTIZED_BLOCK) {
        const index_t spans = BITS == 4 ? 1 : std::min(left, GROUP_SPANS);
        NOT_UNROLLED
        for (int panel = 0; panel < PANELS; ++panel)
            add_group<BITS, ROWS>(totals[panel], inputs, spans, values + panel * tile.values_apart,
                                  scales + panel * tile.scales_apart, ahead + panel * tile.values_apart, ahead_step);
        values += GROUP_SPANS * BITS * LINE_BYTES, ahead += GROUP_SPANS * BITS * ahead_step;
        if constexpr (BITS == 4) scales += QUANTIZED_PANEL;
    }
    const Finisher<float> finisher = *tile.finisher;
    for (int panel = 0; panel < PANELS; ++panel) {
        const index_t first = panel * tile.columns_apart;
        const index_t width = std::min(QUANTIZED_PANEL, tile.columns - tile.column - first);
        for_each_vector<float>(width, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            NOT_UNROLLED
            for (int row = 0; row < ROWS; ++row) {
                Vec<float> total = totals[panel][row][start / LANES<float>];
                if constexpr (BITS == 8) total *= load(scales + panel * tile.scales_apart + start);
                float* to = tile.results + row * tile.columns + first + start;
                finisher.finish(to, total, tile.column + first + start, lanes);
            }
        });
    }
}

template <int BITS, int... ROWS>
auto quantized_tile_of(index_t rows, std::integer_sequence<int, ROWS...>) {
    static constexpr decltype(&multiply_quantized_tile<BITS, 1>) KERNELS[] = {
        multiply_quantized_tile<BITS, ROWS + 1>...};
    return KERNELS[rows - 1];
}

template <int BITS>
class QuantizedMatmul {
public:
    QuantizedMatmul(const Quantized& spec, char** data)
        : spec_(spec), data_(data), layout_(spec.depth), finisher_(spec.epilogue, data + 3) {}

    // A task takes a panel at a time through a part of the rows, whose inputs stay in the cache.
    void run() const {
        const index_t panels = ceil_div(spec_.columns, QUANTIZED_PANEL), blocks = ceil_div(spec_.rows, QUANTIZED_BLOCK);
        if (spec_.rows == 1) {
            const index_t work = 2 * STREAMS * spec_.depth;
            return parallel_ranges(ceil_div(panels, STREAMS), work, [&](index_t begin, index_t end) {
                multiply_one_row(begin * STREAMS, std::min(end * STREAMS, panels));
            });
        }
        const index_t cached = std::clamp<index_t>(CACHED_INPUTS / (QUANTIZED_BLOCK * spec_.depth), 1, MOST_BLOCKS);
        const index_t parts = ceil_div(blocks, cached);
        const auto row_at = [&](index_t part) { return std::min(spec_.rows, blocks * part / parts * QUANTIZED_BLOCK); };
        parallel_ranges(parts * panels, (spec_.rows / parts + 3) * spec_.depth, [&](index_t begin, index_t end) {
            for (index_t item = begin; item < end; ++item)
                multiply_rows(row_at(item / panels), row_at(item / panels + 1), item % panels);
        });
    }

private:
    static constexpr int TILE_ROWS = BITS == 8 ? INT8_TILE_ROWS : INT4_TILE_ROWS, STREAMS = 2;
    static constexpr index_t CACHED_INPUTS = 160 << 10, MOST_BLOCKS = 8, NEAR_AHEAD = 512;
    static_assert(QUANTIZED_BLOCK % TILE_ROWS == 0);

    QuantizedTile<BITS> tile_at(index_t panel, index_t panels_apart = 0) const {
        const index_t column = panel * QUANTIZED_PANEL;
        return {reinterpret_cast<const InputGroup<BITS>*>(data_[0]),
                data_[1] + panel * layout_.bytes,
                reinterpret_cast<const WeightScale<BITS>*>(data_[2]) + panel * layout_.scales,
                layout_.spans,
                panels_apart * layout_.bytes,
                panels_apart * layout_.scales,
                panels_apart * QUANTIZED_PANEL,
                NEAR_AHEAD,
                LINE_BYTES,
                &finisher_,
                finisher_.result + column,
                column,
                spec_.columns};
    }

    // The panels that are read together lie far apart, since memory delivers a few long streams faster than one.
    void multiply_one_row(index_t begin, index_t end) const {
        const index_t apart = (end - begin) / STREAMS;
        for (index_t panel = begin; panel < begin + apart; ++panel)
            multiply_quantized_tile<BITS, 1, STREAMS>(tile_at(panel, apart));
        for (index_t panel = begin + apart * STREAMS; panel < end; ++panel)
            multiply_quantized_tile<BITS, 1>(tile_at(panel));
    }

    void multiply_rows(index_t first, index_t end, index_t panel) const {
        const index_t tiles = ceil_div(end - first, TILE_ROWS), share = layout_.bytes / tiles;
        QuantizedTile<BITS> tile = tile_at(panel);
        const InputGroup<BITS>* const inputs = tile.inputs;
        if (tiles > 1) {
            // Each tile fetches its share of the next panel. Past the last, every fetch would walk the page tables.
            tile.ahead = tile.column + QUANTIZED_PANEL < spec_.columns ? layout_.bytes : 0;
            tile.ahead_step = LINE_BYTES / tiles;
        }
        for (index_t row = first; row < end; row += TILE_ROWS, tile.ahead += share) {
            tile.inputs = inputs + row / QUANTIZED_BLOCK * QUANTIZED_BLOCK * layout_.groups + row % QUANTIZED_BLOCK;
            tile.results = finisher_.result + row * spec_.columns + tile.column;
            const index_t rows = std::min<index_t>(TILE_ROWS, end - row);
            quantized_tile_of<BITS>(rows, std::make_integer_sequence<int, TILE_ROWS>())(tile);
        }
    }

    const Quantized& spec_;
    char** data_;
    const QuantizedLayout<BITS> layout_;
    const Finisher<float> finisher_;
};

template <int BITS>
void look_up_quantized(const Quantized& spec, char** data) {
    using Quad = VectorOf<float, 4>::type;
    using WholeQuad = VectorOf<std::int32_t, 4>::type;
    const QuantizedLayout<BITS> layout(spec.depth);
    const index_t depth = spec.depth;
    parallel_ranges(spec.rows, depth, [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end; ++row) {
            const index_t id = reinterpret_cast<const index_t*>(data[0])[row];
            const index_t panel = id / QUANTIZED_PANEL, place = id % QUANTIZED_PANEL;
            const auto* values = reinterpret_cast<const std::int32_t*>(data[1] + panel * layout.bytes);
            const auto* scales = reinterpret_cast<const WeightScale<BITS>*>(data[2]) + panel * layout.scales + place;
            const auto quad_at = [=](std::uint64_t k) INLINE_LAMBDA {
                const index_t line = BITS == 8 ? k / 4 : k / SPAN * 4 + k / 4 % 4;
                const std::int32_t four = values[line * QUANTIZED_PANEL + place] >> (BITS == 4 ? k / 16 % 2 * 4 : 0);
                const WholeQuad stored = WholeQuad{four, four >> 8, four >> 16, four >> 24} & ((1 << BITS) - 1);
                const Quad whole = __builtin_convertvector(stored - (1 << (BITS - 1)), Quad);
                if constexpr (BITS == 8) return whole * *scales;
                else return whole * bfloat16_to_float(scales[k / SPAN * QUANTIZED_PANEL]);
            };
            float* to = reinterpret_cast<float*>(data[3]) + row * depth;
            index_t k = 0;
            for (; k + 4 <= depth; k += 4) {
                const Quad quad = quad_at(k);
                std::memcpy(to + k, &quad, sizeof quad);
            }
            for (; k < depth; ++k) to[k] = quad_at(k / 4 * 4)[k % 4];
        }
    });
}

template <int BITS>
void run_quantized(const Quantized& spec, char** data) {
    if (spec.mode == QUANTIZE_INPUT) quantize_input<BITS>(spec, data);
    else if (spec.mode == QUANTIZED_MATMUL) QuantizedMatmul<BITS>(spec, data).run();
    else look_up_quantized<BITS>(spec, data);
}
