// A depthwise convolution that needs no padded copy: a tap outside the image reads a row of zeros.
// data: x, the weights as (window height, window width, channels), the epilogue's operands, the result.

constexpr int DEPTHWISE_PIXELS = 7;

// The inputs that a run of results reads in one row of the window. STRIDE is that of a window three wide without gaps,
// whose results share their inputs, and otherwise 0.
template <int STRIDE>
struct DepthwiseRow {
    const WindowAxis& across;

    index_t count() const { return STRIDE ? (DEPTHWISE_PIXELS - 1) * STRIDE + 3 : across.window * DEPTHWISE_PIXELS; }

    index_t column(index_t input) const {
        return STRIDE ? input : input / DEPTHWISE_PIXELS * across.dilate + input % DEPTHWISE_PIXELS * across.stride;
    }

    template <class Weight, class Input>
    ALWAYS_INLINE void add_to(Vec<float>* sums, Weight weight, Input input) const {
        if constexpr (STRIDE != 0) {
            const Vec<float> weights[] = {weight(0), weight(1), weight(2)};
            UNROLLED
            for (int at = 0; at < (DEPTHWISE_PIXELS - 1) * STRIDE + 3; ++at) {
                const Vec<float> value = input(at);
                UNROLLED
                for (int x = 0; x < 3; ++x)
                    if (const int i = (at - x) / STRIDE; at >= x && (at - x) % STRIDE == 0 && i < DEPTHWISE_PIXELS)
                        sums[i] = multiply_add(value, weights[x], sums[i]);
            }
        } else {
            for (index_t x = 0; x < across.window; ++x) {
                const Vec<float> factor = weight(x);
                UNROLLED
                for (int i = 0; i < DEPTHWISE_PIXELS; ++i)
                    sums[i] = multiply_add(input(x * DEPTHWISE_PIXELS + i), factor, sums[i]);
            }
        }
    }
};

template <int STRIDE>
void convolve_depthwise_row(const Depthwise& spec, char** data, index_t row, const float* zeros) {
    const WindowAxis down = spec.height, across = spec.width;
    const DepthwiseRow<STRIDE> reading{across};
    const index_t channels = spec.channels, top = row % down.output * down.stride - down.pad;
    const float* weights = reinterpret_cast<float*>(data[1]);
    const float* image = reinterpret_cast<float*>(data[0]) + row / down.output * down.input * across.input * channels;
    const Finisher<float> finisher(spec.epilogue, data + 2);
    for (index_t column = 0; column < across.output; column += DEPTHWISE_PIXELS) {
        const float* sources[MOST_DEPTHWISE_TAPS * DEPTHWISE_PIXELS];
        for (index_t y = 0, input_row = top; y < down.window; ++y, input_row += down.dilate) {
            const std::uint64_t valid = std::uint64_t(input_row) < std::uint64_t(down.input) ? across.input : 0;
            const index_t inputs = reading.count();
            UNROLLED
            for (index_t input = 0; input < inputs; ++input) {
                const index_t at = column * across.stride - across.pad + reading.column(input);
                sources[y * inputs + input] =
                    std::uint64_t(at) < valid ? image + (input_row * across.input + at) * channels : zeros;
            }
        }
        const index_t pixels = std::min<index_t>(DEPTHWISE_PIXELS, across.output - column);
        float* out = finisher.result + (row * across.output + column) * channels;
        for_each_vector<float>(channels, [&](index_t channel, index_t lanes) INLINE_LAMBDA {
            Vec<float> sums[DEPTHWISE_PIXELS] = {};
            for (index_t y = 0; y < down.window; ++y) {
                const float* taps = weights + y * across.window * channels + channel;
                reading.add_to(
                    sums, [&](index_t x) INLINE_LAMBDA { return load(taps + x * channels, lanes); },
                    [&](index_t at) INLINE_LAMBDA { return load(sources[y * reading.count() + at] + channel, lanes); });
            }
            finisher.finish_pixels(out + channel, channels, sums, pixels, channel, lanes);
        });
    }
}

inline void run_depthwise(const Depthwise& spec, char** data) {
    static_assert(MOST_DEPTHWISE_CHANNELS * sizeof(float) <= SCRATCH_BYTES);
    const index_t work = spec.width.output * spec.channels * spec.height.window * spec.width.window / 4;
    const index_t stride = spec.width.window == 3 && spec.width.dilate == 1 ? spec.width.stride : 0;
    const auto convolve_row = stride == 1   ? convolve_depthwise_row<1>
                              : stride == 2 ? convolve_depthwise_row<2>
                                            : convolve_depthwise_row<0>;
    parallel_ranges(spec.batch * spec.height.output, work, [&](index_t begin, index_t end) {
        float* zeros = reinterpret_cast<float*>(thread_scratch());
        std::fill_n(zeros, spec.channels, 0.0f);
        for (index_t row = begin; row < end; ++row) convolve_row(spec, data, row, zeros);
    });
}
