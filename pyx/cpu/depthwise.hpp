// A depthwise convolution that needs no padded copy: a tap outside the image reads a row of zeros.
// data: x, the weights as (window height, window width, channels), the epilogue's operands, the result.

constexpr int DEPTHWISE_PIXELS = 7;

// source(tap, pixel) gives the channels that a result reads for a tap.
template <class Source>
ALWAYS_INLINE void convolve_pixels(index_t channels, index_t taps, const float* weights, Source source, index_t pixels,
                                   float* out, const Finisher<float>& finisher) {
    for_each_vector<float>(channels, [&](index_t channel, index_t lanes) INLINE_LAMBDA {
        Vec<float> sums[DEPTHWISE_PIXELS] = {};
        for (index_t tap = 0; tap < taps; ++tap) {
            const Vec<float> weight = load(weights + tap * channels + channel, lanes);
            UNROLLED
            for (int i = 0; i < DEPTHWISE_PIXELS; ++i)
                sums[i] = multiply_add(load(source(tap, i) + channel, lanes), weight, sums[i]);
        }
        UNROLLED
        for (int i = 0; i < DEPTHWISE_PIXELS; ++i)
            if (i < pixels) finisher.finish(out + i * channels + channel, sums[i], channel, lanes);
    });
}

inline void convolve_depthwise_row(const Depthwise& spec, char** data, index_t row, const float* zeros) {
    const WindowAxis down = spec.height, across = spec.width;
    const index_t channels = spec.channels, taps = down.window * across.window;
    const float *weights = reinterpret_cast<float*>(data[1]);
    const float* image = reinterpret_cast<float*>(data[0]) + row / down.output * down.input * across.input * channels;
    const Finisher<float> finisher(spec.epilogue, data + 2);
    const index_t top = row % down.output * down.stride - down.pad, step = across.stride * channels;
    const bool has_all_rows = top >= 0 && top + (down.window - 1) * down.dilate < down.input;
    index_t offsets[MOST_DEPTHWISE_TAPS];
    for (index_t y = 0, tap = 0; y < down.window; ++y)
        for (index_t x = 0; x < across.window; ++x)
            offsets[tap++] = ((top + y * down.dilate) * across.input + x * across.dilate) * channels;
    for (index_t column = 0; column < across.output; column += DEPTHWISE_PIXELS) {
        const index_t pixels = std::min<index_t>(DEPTHWISE_PIXELS, across.output - column);
        const index_t left = column * across.stride - across.pad;
        const index_t right = left + (DEPTHWISE_PIXELS - 1) * across.stride + (across.window - 1) * across.dilate;
        float* out = finisher.result + (row * across.output + column) * channels;
        if (has_all_rows && left >= 0 && right < across.input) {
            const float* first = image + left * channels;
            const auto source = [&](index_t tap, int pixel) INLINE_LAMBDA { return first + offsets[tap] + pixel * step; };
            convolve_pixels(channels, taps, weights, source, pixels, out, finisher);
            continue;
        }
        const float* sources[MOST_DEPTHWISE_TAPS][DEPTHWISE_PIXELS];
        for (index_t y = 0, tap = 0; y < down.window; ++y) {
            const bool has_row = std::uint64_t(top + y * down.dilate) < std::uint64_t(down.input);
            for (index_t x = 0; x < across.window; ++x, ++tap)
                for (int i = 0; i < DEPTHWISE_PIXELS; ++i) {
                    const index_t at = left + i * across.stride;
                    const bool is_inside = has_row && std::uint64_t(at + x * across.dilate) < std::uint64_t(across.input);
                    sources[tap][i] = is_inside ? image + (offsets[tap] + at * channels) : zeros;
                }
        }
        const auto source = [&](index_t tap, int pixel) INLINE_LAMBDA { return sources[tap][pixel]; };
        convolve_pixels(channels, taps, weights, source, pixels, out, finisher);
    }
}

inline void run_depthwise(const Depthwise& spec, char** data) {
    static_assert(MOST_DEPTHWISE_CHANNELS * sizeof(float) <= SCRATCH_BYTES);
    const index_t work = spec.width.output * spec.channels * spec.height.window * spec.width.window / 4;
    parallel_ranges(spec.batch * spec.height.output, work, [&](index_t begin, index_t end) {
        float* zeros = reinterpret_cast<float*>(thread_scratch());
        std::fill_n(zeros, spec.channels, 0.0f);
        for (index_t row = begin; row < end; ++row) convolve_depthwise_row(spec, data, row, zeros);
    });
}
