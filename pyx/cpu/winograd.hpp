// 3x3 convolution by Winograd's method. A block of tiles is transformed, multiplied and transformed back while it is in
// the cache. No tile's result depends on its block. Both kernels return the number of outputs that were mended.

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

// data: the transformed weights, x, the weights, their survey, the epilogue's operands, y, the Mender's workspace.
inline index_t convolve(const Winograd& spec, char** data) {
    const Finisher<float> finisher(spec.epilogue, data + 4);
    char** const results = data + 4 + spec.epilogue.operands();
    const Mender mender(spec, data[1], data[2], data[3], finisher, results[1]);
    if (mender.is_hopeless()) return mender.mend();
    const TiledImage in = TiledImage::input(spec, data[1]), out = TiledImage::output(spec, results[0]);
    const TiledImage residual = TiledImage::output(spec, results[-1]);  // if there is one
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

    parallel_for(blocks * parts, [&](index_t task) {
        const auto tile_at = [&](index_t block) { return std::min(tiles, row_tiles * block / blocks * TILE_ROWS); };
        const index_t first = tile_at(task / parts), count = tile_at(task / parts + 1) - first, part = task % parts;
        const index_t in_plane = count * row | LINE_FLOATS, out_plane = count * FILTER_BLOCK + LINE_FLOATS;
        float *inputs = reinterpret_cast<float*>(thread_scratch()), *sums = inputs + POINTS * in_plane;
        for (index_t tile = 0; tile < count; ++tile) {
            float* pixels[POINTS];
            in.find<6>(first + tile, 0, pixels, zero_pixel);
            transform_tile<InputRule>(pixels, channels, inputs + tile * row, PANEL<float>, in_plane);
            if (part == 0) mender.measure(first + tile, pixels);
        }
        Prefetcher prefetcher;
        if (parts == 1 && filter_blocks <= 2) {
            prefetcher.add_tiles(out, first, first + count, 4);
            if (finisher.residual) prefetcher.add_tiles(residual, first, first + count, 4);
            prefetcher.add_tiles(in, first + count, std::min(tiles, first + 2 * count), 6);
            const index_t panels = std::min(padded, FILTER_BLOCK) / PANEL<float>;
            prefetcher.spread_over(POINTS * panels * ceil_div(count, TILE_ROWS));
        }
        for (index_t block = filter_blocks * part / parts; block < filter_blocks * (part + 1) / parts; ++block) {
            const index_t filter = block * FILTER_BLOCK, filters = std::min(FILTER_BLOCK, spec.filters - filter);
            const float* panel = reinterpret_cast<float*>(data[0]) + filter * POINTS * channels;
            for (int point = 0; point < POINTS; ++point)
                for (index_t column = 0; column < filters; column += PANEL<float>, panel += channels * PANEL<float>)
                    multiply_panel(inputs + point * in_plane, row, 1, panel, sums + point * out_plane + column,
                                   FILTER_BLOCK, count, channels, filters - column, false, prefetcher);
            for (index_t tile = 0; tile < count; ++tile)
                if (!finish_tile(out, finisher, first + tile, filter, filters, sums + tile * FILTER_BLOCK, out_plane))
                    mender.reject(first + tile);
        }
    });
    return mender.mend();
}

// With few tiles the transformed weights would outweigh them. So the tiles are all transformed first, and the weights a
// piece at a time, just before they are used.
// data: x, the weights, their survey, the epilogue's operands, y, the Mender's workspace, space for the transformed
// tiles.
inline index_t convolve_few_tiles(const Winograd& spec, char** data) {
    constexpr index_t WIDTH = PANEL<float>, DEPTH = 64, WEIGHT_PLANE = DEPTH * WIDTH + LINE_FLOATS;
    static_assert(4 * (POINTS + 9) * (WEIGHT_PLANE + MOST_FEW_TILES * WIDTH + LINE_FLOATS) <= SCRATCH_BYTES);
    const Finisher<float> finisher(spec.epilogue, data + 3);
    char** const results = data + 3 + spec.epilogue.operands();
    const Mender mender(spec, data[0], data[1], data[2], finisher, results[1]);
    if (mender.is_hopeless()) return mender.mend();
    const TiledImage in = TiledImage::input(spec, data[0]), out = TiledImage::output(spec, results[0]);
    const index_t tiles = spec.batch * in.down * in.across, in_plane = tiles * DEPTH + LINE_FLOATS;
    const auto inputs_at = [&](index_t channel) {
        return reinterpret_cast<float*>(results[2]) + channel / DEPTH * POINTS * in_plane;
    };
    parallel_ranges(ceil_div(spec.channels, DEPTH) * tiles, 2 * POINTS * DEPTH, [&](index_t begin, index_t end) {
        for (index_t task = begin; task < end; ++task) {
            const index_t channel = task / tiles * DEPTH, tile = task % tiles;
            float* pixels[POINTS];
            in.find<6>(tile, channel, pixels, zero_pixel);
            if (channel == 0) mender.measure(tile, pixels);
            transform_tile<InputRule>(pixels, std::min(DEPTH, spec.channels - channel),
                                      inputs_at(channel) + tile * DEPTH, WIDTH, in_plane);
        }
    });
    parallel_for(ceil_div(spec.filters, WIDTH), [&](index_t panel) {
        const index_t filter = panel * WIDTH, filters = std::min(WIDTH, spec.filters - filter);
        const index_t out_plane = tiles * WIDTH | LINE_FLOATS;
        float *taps = reinterpret_cast<float*>(thread_scratch()), *weights = taps + 9 * WEIGHT_PLANE;
        float* sums = weights + POINTS * WEIGHT_PLANE;
        for (index_t channel = 0; channel < spec.channels; channel += DEPTH) {
            const index_t depth = std::min(DEPTH, spec.channels - channel);
            transform_panel(spec, reinterpret_cast<float*>(data[1]), filter, channel, depth, taps, weights,
                            WEIGHT_PLANE);
            Prefetcher prefetcher;
            prefetch_taps(spec, reinterpret_cast<float*>(data[1]), filter, channel + depth,
                          std::min(DEPTH, spec.channels - channel - depth), prefetcher);
            prefetcher.spread_over(POINTS * ceil_div(tiles, TILE_ROWS));
            for (int point = 0; point < POINTS; ++point)
                multiply_panel(inputs_at(channel) + point * in_plane, DEPTH, 1, weights + point * WEIGHT_PLANE,
                               sums + point * out_plane, WIDTH, tiles, depth, filters, channel > 0, prefetcher);
        }
        for (index_t tile = 0; tile < tiles; ++tile)
            if (!finish_tile(out, finisher, tile, filter, filters, sums + tile * WIDTH, out_plane)) mender.reject(tile);
    });
    return mender.mend();
}

inline index_t run_winograd(const Winograd& spec, char** data) {
    switch (spec.mode) {
        case WINOGRAD_SURVEY: return survey_weights(spec, data), 0;
        case WINOGRAD_WEIGHTS: return transform_weights(spec, data), 0;
        case WINOGRAD_CONVOLVE: return convolve(spec, data);
        case WINOGRAD_FEW_TILES: return convolve_few_tiles(spec, data);
        default: return find_weight_gradient(spec, data);
    }
}
