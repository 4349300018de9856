// The gradient of a 3x3 convolution's weights by Winograd's method.

inline void add_parts(float* total, const float* parts, index_t size, index_t count) {
    parallel_ranges(count ? size : 0, count + 1, [&](index_t begin, index_t end) {
        for (const float* part = parts; part < parts + count * size; part += size)
            for (index_t i = begin; i < end; ++i) total[i] += part[i];
    });
}

// Turns a vector of sums in 37 planes into the nine taps' entries, and returns the square of their error's scale.
ALWAYS_INLINE Pack finish_entries(const float* sums, index_t plane, float* to, index_t tap_step, index_t lanes,
                                  FiniteCheck& check) {
    Pack peak = {};
    const auto read = [&](int i) INLINE_LAMBDA {
        const Pack value = load(sums + i * plane);
        peak = larger(peak, magnitude(value) * ErrorScale::GAINS[i]);
        return value;
    };
    transform<WeightGradientRule>(read, [&](int i, Pack value) INLINE_LAMBDA {
        check.see(value);
        store(to + i * tap_step, value, lanes);
    });
    return ErrorScale::of_chunk(load(sums + POINTS * plane), peak);
}

// Each task sums a chunk of the tiles for a block of the weights. A 37th point multiplies the squares of the tiles'
// peaks, for the ErrorScale.
// Returns the number of entries that were mended, or -1 if the direct kernel has to do it all.
// data: x, the gradient of y, the gradient of the weights as (3, 3, channels, filters), space for that of each chunk
// but the first, space for each chunk's error scales and for a float for each tile.
inline index_t find_weight_gradient(const Winograd& spec, char** data) {
    constexpr index_t SIDE = 128, DEPTH = 48, PLANES = POINTS + 1, WIDTH = PANEL<float>;
    static_assert(PLANES * 4 * (SIDE * SIDE + DEPTH * (2 * SIDE + 16) + 48) <= SCRATCH_BYTES);
    const TiledImage in = TiledImage::input(spec, data[0]), out = TiledImage::output(spec, data[1]);
    const index_t tiles = spec.batch * in.down * in.across, size = spec.channels * spec.filters;
    const index_t across = ceil_div(spec.filters, SIDE), blocks = ceil_div(spec.channels, SIDE) * across;
    float *result = reinterpret_cast<float*>(data[2]), *parts = reinterpret_cast<float*>(data[3]);
    float *scales = reinterpret_cast<float*>(data[4]), *tile_sizes = scales + spec.chunks * size;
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
        float *inputs = reinterpret_cast<float*>(thread_scratch()), *cotangents = inputs + PLANES * in_plane;
        float* sums = cotangents + PLANES * out_plane;
        for (index_t first = begin; first < end; first += depth) {
            const index_t count = std::min(depth, end - first);
            for (index_t tile = 0; tile < count; ++tile) {
                float *pixels[POINTS], *cotangent = cotangents + tile * PANEL<float>;
                in.find<6>(first + tile, channel, pixels, zero_pixel);
                transform_tile<InputRule, true>(pixels, channels, inputs + tile * row, PANEL<float>, in_plane);
                out.find<4>(first + tile, filter, pixels, zero_pixel);
                transform_tile<OutputGradientRule, true>(pixels, filters, cotangent, depth * PANEL<float>, out_plane);
                Pack peaks = {};
                for (index_t start = 0; start < filters; start += LANES<float>) {
                    float* place = cotangent + POINTS * out_plane + start / WIDTH * depth * WIDTH + start % WIDTH;
                    peaks += load(place);
                    ErrorScale::square(place, ErrorScale::GRADIENT_UNIT);
                }
                for (index_t start = 0; start < channels; start += LANES<float>)
                    ErrorScale::square(inputs + POINTS * in_plane + tile * row + start, ErrorScale::INPUT_UNIT);
                if (task % blocks == 0) tile_sizes[first + tile] = sum_of_lanes<float>(peaks);
            }
            Prefetcher prefetcher;
            if (blocks == 1) {
                const index_t next = first + count, last = std::min(tiles, next + depth);
                prefetcher.add_tiles(in, next, last, 6), prefetcher.add_tiles(out, next, last, 4);
                prefetcher.spread_over(PLANES * padded / WIDTH * ceil_div(channels, TILE_ROWS));
            }
            for (int point = 0; point < PLANES; ++point)
                for (index_t column = 0; column < filters; column += PANEL<float>)
                    multiply_panel(inputs + point * in_plane, 1, row, cotangents + point * out_plane + column * depth,
                                   sums + point * sum_plane + column * channels, PANEL<float>, channels, count,
                                   filters - column, first > begin, prefetcher);
        }
        float* to = (chunk ? parts + (chunk - 1) * 9 * size : result) + channel * spec.filters + filter;
        float* scale = scales + chunk * size + channel * spec.filters + filter;
        FiniteCheck check;
        for (index_t own = 0; own < channels; ++own, to += spec.filters, scale += spec.filters)
            for_each_vector<float>(filters, [&](index_t start, index_t lanes) INLINE_LAMBDA {
                const float* from = sums + (start / WIDTH * channels + own) * WIDTH + start % WIDTH;
                store(scale + start, finish_entries(from, sum_plane, to + start, size, lanes, check), lanes);
            });
        if (!check.passes()) is_finite = false;
    });
    if (!is_finite) return -1;
    add_parts(result, parts, 9 * size, spec.chunks - 1);
    add_parts(scales, scales + size, size, spec.chunks - 1);
    for (index_t i = 0; i < size; ++i) scales[i] = ErrorScale::least_terms(scales[i]);
    return GradientCheck(spec, in, out, result, scales, tile_sizes).run();
}
