// 3x3 convolution and its weights' gradient by Winograd's method. A block of tiles is transformed, multiplied and
// transformed back while it is in the cache. No tile's result depends on its block.

// Becomes NaN once it has seen a value that is not finite.
struct FiniteCheck {
    Pack zeros = {};

    ALWAYS_INLINE void see(Pack value) { zeros = multiply_add(value, Pack{}, zeros); }
    bool passes() const {
        bool all = true;
        for (int lane = 0; lane < LANES<float>; ++lane) all &= zeros[lane] == 0;
        return all;
    }
};

inline index_t in_whole_panels(index_t columns) { return ceil_div(columns, PANEL<float>) * PANEL<float>; }

// One side of the convolution, cut into tiles that lie 4 apart and start `pad` before the image.
struct TiledImage {
    float* data;
    index_t height, width, channels, row_pad, column_pad, down, across;

    static TiledImage input(const Winograd& spec, char* data) {
        const TiledImage out = output(spec, data);
        return {out.data, spec.height, spec.width, spec.channels, spec.row_pad, spec.column_pad, out.down, out.across};
    }
    static TiledImage output(const Winograd& spec, char* data) {
        const index_t height = spec.height + 2 * spec.row_pad - 2, width = spec.width + 2 * spec.column_pad - 2;
        return {
            reinterpret_cast<float*>(data), height, width, spec.filters, 0, 0, ceil_div(height, 4), ceil_div(width, 4)};
    }

    // The addresses of a channel in a tile's pixels, with `outside` for those beyond the image.
    template <int SIDE>
    ALWAYS_INLINE void find(index_t tile, index_t channel, float** pixels, float* outside) const {
        const index_t top = tile / across % down * 4 - row_pad, left = tile % across * 4 - column_pad;
        float* image = data + tile / (down * across) * height * width * channels + channel;
        for (index_t row = top; row < top + SIDE; ++row)
            for (index_t column = left; column < left + SIDE; ++column) {
                const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
                *pixels++ = is_inside ? image + (row * width + column) * channels : outside;
            }
    }

    // Transforms `count` channels of a tile into 36 planes. A panel's worth of them lies together, and the next one
    // `panel_step` further on.
    template <class Rule>
    void transform_tile(index_t tile, index_t channel, index_t count, float* to, index_t panel_step,
                        index_t plane) const {
        static float zeros[MOST_WINOGRAD_CHANNELS] = {};
        float* pixels[Rule::FROM * Rule::FROM];
        find<Rule::FROM>(tile, channel, pixels, zeros);
        for_each_vector<float>(count, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            float* place = to + start / PANEL<float> * panel_step + start % PANEL<float>;
            transform<Rule>([&](int i) INLINE_LAMBDA { return load(pixels[i] + start, lanes); },
                            [&](int i, Pack value) INLINE_LAMBDA { store(place + i * plane, value); });
        });
    }
};

// c[row] += the sum over k of a[row * row_step + k * k_step] * panel[k], for one panel.
ALWAYS_INLINE void multiply_panel(const float* a, index_t row_step, index_t k_step, const float* panel, float* c,
                                  index_t c_step, index_t rows, index_t depth, index_t columns, bool accumulates) {
    const Run run{0, 0, depth};
    ProductTile<float> tile{{}, {}, &run, &run + 1, k_step, accumulates};
    for (index_t first = 0; first < rows; first += TILE_ROWS) {
        UNROLLED
        for (int row = 0; row < TILE_ROWS; ++row)
            tile.a[row] = a + (first + row) * row_step, tile.c[row] = c + (first + row) * c_step;
        const index_t width = std::min<index_t>(PANEL<float>, ceil_div(columns, LANES<float>) * LANES<float>);
        multiply_tile<float>(tile, std::min<index_t>(TILE_ROWS, rows - first), panel, nullptr, 0, width);
    }
}

// Transforms `count` channels of a panel of filters into 36 planes of (count, panel). `taps` is room for 9 such planes.
inline void transform_panel(const Winograd& spec, const float* weights, index_t filter, index_t channel, index_t count,
                            float* taps, float* to, index_t plane) {
    constexpr index_t WIDTH = PANEL<float>, AHEAD = 6;
    const bool is_mirrored = spec.strides[1] < 0 && spec.strides[2] < 0;
    const index_t sign = is_mirrored ? -1 : 1, row_step = sign * spec.strides[1], column_step = sign * spec.strides[2];
    const index_t filter_step = spec.strides[0], channel_step = spec.strides[3];
    const index_t width = std::min(WIDTH, spec.filters - filter);
    const float* from =
        weights + filter * filter_step + channel * channel_step - is_mirrored * 2 * (row_step + column_step);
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
    for (index_t own = 0; own < count; ++own)
        for (index_t lane = 0; lane < WIDTH; lane += LANES<float>) {
            const float* first = taps + (own * 9 + 8 * is_mirrored) * WIDTH + lane;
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

inline bool finish_tile(const TiledImage& out, const Finisher<float> finisher, index_t tile, index_t filter,
                        index_t count, const float* sums, index_t plane) {
    float* pixels[16];
    out.find<4>(tile, filter, pixels, nullptr);
    FiniteCheck check;
    for_each_vector<float>(count, [&](index_t start, index_t lanes) INLINE_LAMBDA {
        transform<OutputRule>([&](int i) INLINE_LAMBDA { return load(sums + i * plane + start); },
                              [&](int i, Pack value) INLINE_LAMBDA {
                                  check.see(value);
                                  if (pixels[i]) finisher.finish(pixels[i] + start, value, filter + start, lanes);
                              });
    });
    return check.passes();
}

// data: the transformed weights, x, the weights for the fallback, the epilogue's operands, y.
inline bool convolve(const Winograd& spec, char** data) {
    const Finisher<float> finisher(spec.epilogue, data + 3);
    const TiledImage in = TiledImage::input(spec, data[1]);
    const TiledImage out = TiledImage::output(spec, data[3 + spec.epilogue.operands()]);
    const index_t channels = spec.channels, padded = in_whole_panels(spec.filters),
                  tiles = spec.batch * in.down * in.across;
    const index_t row = ceil_div(channels, LINE_FLOATS) * LINE_FLOATS | LINE_FLOATS;

    // Few tiles keep both transforms in L2. Weights that L2 cannot hold anyway are better read for more at a time.
    const index_t most = channels * padded <= 64 * 64 ? 12 : channels <= 512 ? 36 : 24;
    static_assert(POINTS * 4 * (24 * (MOST_WINOGRAD_CHANNELS + 16 + FILTER_BLOCK) + 32) <= SCRATCH_BYTES);
    const index_t row_tiles = ceil_div(tiles, TILE_ROWS), filter_blocks = ceil_div(padded, FILTER_BLOCK);
    index_t blocks = ceil_div(tiles, most), parts = 1;
    while (blocks * parts < 4 * thread_count() && blocks * parts % thread_count()) {
        if (parts < filter_blocks && (tiles / blocks < 24 || blocks == row_tiles)) ++parts;
        else if (blocks < row_tiles) ++blocks;
        else break;
    }

    std::atomic<bool> is_finite{true};
    parallel_for(blocks * parts, [&](index_t task) {
        const auto tile_at = [&](index_t block) { return std::min(tiles, row_tiles * block / blocks * TILE_ROWS); };
        const index_t first = tile_at(task / parts), count = tile_at(task / parts + 1) - first, part = task % parts;
        const index_t in_plane = count * row | LINE_FLOATS, out_plane = count * FILTER_BLOCK + LINE_FLOATS;
        float *inputs = reinterpret_cast<float*>(thread_scratch()), *sums = inputs + POINTS * in_plane;
        for (index_t tile = 0; tile < count; ++tile)
            in.transform_tile<InputRule>(first + tile, 0, channels, inputs + tile * row, PANEL<float>, in_plane);
        for (index_t block = filter_blocks * part / parts; block < filter_blocks * (part + 1) / parts; ++block) {
            const index_t filter = block * FILTER_BLOCK, filters = std::min(FILTER_BLOCK, spec.filters - filter);
            const float* panel = reinterpret_cast<float*>(data[0]) + filter * POINTS * channels;
            for (int point = 0; point < POINTS; ++point)
                for (index_t column = 0; column < filters; column += PANEL<float>, panel += channels * PANEL<float>)
                    multiply_panel(inputs + point * in_plane, row, 1, panel, sums + point * out_plane + column,
                                   FILTER_BLOCK, count, channels, filters - column, false);
            for (index_t tile = 0; tile < count; ++tile)
                if (!finish_tile(out, finisher, first + tile, filter, filters, sums + tile * FILTER_BLOCK, out_plane))
                    is_finite = false;
        }
    });
    return is_finite;
}

// With few tiles the transformed weights would outweigh them. So the tiles are all transformed first, and the weights a
// piece at a time, just before they are used.
// data: x, the weights, the epilogue's operands, y, room for the transformed tiles.
inline bool convolve_few_tiles(const Winograd& spec, char** data) {
    constexpr index_t WIDTH = PANEL<float>, DEPTH = 64, WEIGHT_PLANE = DEPTH * WIDTH + LINE_FLOATS;
    static_assert(4 * (POINTS + 9) * (WEIGHT_PLANE + MOST_FEW_TILES * WIDTH + LINE_FLOATS) <= SCRATCH_BYTES);
    const Finisher<float> finisher(spec.epilogue, data + 2);
    char** const results = data + 2 + spec.epilogue.operands();
    const TiledImage in = TiledImage::input(spec, data[0]), out = TiledImage::output(spec, results[0]);
    const index_t tiles = spec.batch * in.down * in.across, in_plane = tiles * DEPTH + LINE_FLOATS;
    const auto inputs_at = [&](index_t channel) {
        return reinterpret_cast<float*>(results[1]) + channel / DEPTH * POINTS * in_plane;
    };
    parallel_ranges(ceil_div(spec.channels, DEPTH) * tiles, 2 * POINTS * DEPTH, [&](index_t begin, index_t end) {
        for (index_t task = begin; task < end; ++task) {
            const index_t channel = task / tiles * DEPTH, tile = task % tiles;
            in.transform_tile<InputRule>(tile, channel, std::min(DEPTH, spec.channels - channel),
                                         inputs_at(channel) + tile * DEPTH, WIDTH, in_plane);
        }
    });
    std::atomic<bool> is_finite{true};
    parallel_for(ceil_div(spec.filters, WIDTH), [&](index_t panel) {
        const index_t filter = panel * WIDTH, filters = std::min(WIDTH, spec.filters - filter);
        const index_t out_plane = tiles * WIDTH | LINE_FLOATS;
        float *taps = reinterpret_cast<float*>(thread_scratch()), *weights = taps + 9 * WEIGHT_PLANE;
        float* sums = weights + POINTS * WEIGHT_PLANE;
        for (index_t channel = 0; channel < spec.channels; channel += DEPTH) {
            const index_t depth = std::min(DEPTH, spec.channels - channel);
            transform_panel(spec, reinterpret_cast<float*>(data[1]), filter, channel, depth, taps, weights,
                            WEIGHT_PLANE);
            for (int point = 0; point < POINTS; ++point)
                multiply_panel(inputs_at(channel) + point * in_plane, DEPTH, 1, weights + point * WEIGHT_PLANE,
                               sums + point * out_plane, WIDTH, tiles, depth, filters, channel > 0);
        }
        for (index_t tile = 0; tile < tiles; ++tile)
            if (!finish_tile(out, finisher, tile, filter, filters, sums + tile * WIDTH, out_plane)) is_finite = false;
    });
    return is_finite;
}

// Each task sums a chunk of the tiles for a block of the weights.
// data: x, the gradient of y, room for each chunk's gradient, the gradient of the weights as (3, 3, channels, filters).
inline bool find_weight_gradient(const Winograd& spec, char** data) {
    constexpr index_t SIDE = 128, DEPTH = 48;
    static_assert(POINTS * 4 * (SIDE * SIDE + DEPTH * (2 * SIDE + 16) + 48) <= SCRATCH_BYTES);
    const TiledImage in = TiledImage::input(spec, data[0]), out = TiledImage::output(spec, data[1]);
    const index_t tiles = spec.batch * in.down * in.across, size = spec.channels * spec.filters;
    const index_t across = ceil_div(spec.filters, SIDE), blocks = ceil_div(spec.channels, SIDE) * across;
    float *parts = reinterpret_cast<float*>(data[2]), *result = reinterpret_cast<float*>(data[3]);
    std::atomic<bool> is_finite{true};
    parallel_for(spec.chunks * blocks, [&](index_t task) {
        const index_t chunk = task / blocks, channel = task % blocks / across * SIDE, filter = task % across * SIDE;
        const index_t channels = std::min(SIDE, spec.channels - channel),
                      filters = std::min(SIDE, spec.filters - filter);
        const index_t begin = tiles * chunk / spec.chunks, end = tiles * (chunk + 1) / spec.chunks;
        const index_t depth = ceil_div(end - begin, ceil_div(end - begin, DEPTH)), padded = in_whole_panels(filters);
        const index_t row = ceil_div(channels, LINE_FLOATS) * LINE_FLOATS | LINE_FLOATS;
        const index_t in_plane = depth * row | LINE_FLOATS, out_plane = depth * padded + LINE_FLOATS;
        const index_t sum_plane = channels * padded + LINE_FLOATS;
        float *inputs = reinterpret_cast<float*>(thread_scratch()), *heads = inputs + POINTS * in_plane;
        float* sums = heads + POINTS * out_plane;
        for (index_t first = begin; first < end; first += depth) {
            const index_t count = std::min(depth, end - first);
            for (index_t tile = 0; tile < count; ++tile) {
                in.transform_tile<InputRule>(first + tile, channel, channels, inputs + tile * row, PANEL<float>,
                                             in_plane);
                out.transform_tile<OutputGradientRule>(first + tile, filter, filters, heads + tile * PANEL<float>,
                                                       depth * PANEL<float>, out_plane);
            }
            for (int point = 0; point < POINTS; ++point)
                for (index_t column = 0; column < filters; column += PANEL<float>)
                    multiply_panel(inputs + point * in_plane, 1, row, heads + point * out_plane + column * depth,
                                   sums + point * sum_plane + column * channels, PANEL<float>, channels, count,
                                   filters - column, first > begin);
        }
        float* to = (chunk ? parts + (chunk - 1) * 9 * size : result) + channel * spec.filters + filter;
        FiniteCheck check;
        for (index_t own = 0; own < channels; ++own, to += spec.filters)
            for_each_vector<float>(filters, [&](index_t start, index_t lanes) INLINE_LAMBDA {
                const float* from =
                    sums + (start / PANEL<float> * channels + own) * PANEL<float> + start % PANEL<float>;
                transform<WeightGradientRule>([&](int i) INLINE_LAMBDA { return load(from + i * sum_plane); },
                                              [&](int i, Pack value) INLINE_LAMBDA {
                                                  check.see(value);
                                                  store(to + i * size + start, value, lanes);
                                              });
            });
        if (!check.passes()) is_finite = false;
    });
    parallel_ranges(9 * size * (spec.chunks > 1), spec.chunks, [&](index_t begin, index_t end) {
        for (const float* part = parts; part < parts + (spec.chunks - 1) * 9 * size; part += 9 * size)
            for (index_t i = begin; i < end; ++i) result[i] += part[i];
    });
    return is_finite;
}

inline bool run_winograd(const Winograd& spec, char** data) {
    if (spec.mode == WINOGRAD_WEIGHTS) return transform_weights(spec, data), true;
    if (spec.mode == WINOGRAD_FEW_TILES) return convolve_few_tiles(spec, data);
    return spec.mode == WINOGRAD_CONVOLVE ? convolve(spec, data) : find_weight_gradient(spec, data);
}
