// Pooling with channels last, a thread for each result. An axis is (inputs, outputs, window, stride, pad).
// A winner is the position in the image of a window's first maximum.

enum PoolMode { POOL_MAX, POOL_SUM, POOL_MEAN, POOL_MEAN_OF_PADDED };

struct PoolAxis {
    index_t inputs, outputs, window, stride, pad;

    ALWAYS_INLINE PoolAxis(Indices<5> axis)
        : inputs(axis[0]), outputs(axis[1]), window(axis[2]), stride(axis[3]), pad(axis[4]) {}

    ALWAYS_INLINE Range inputs_of(index_t output) const {
        const index_t start = output * stride - pad;
        return {std::max<index_t>(start, 0), 1, std::min(start + window, inputs)};
    }
    ALWAYS_INLINE Range outputs_over(index_t input) const {
        return {ceil_div(std::max<index_t>(input + pad - window + 1, 0), stride), 1,
                std::min((input + pad) / stride + 1, outputs)};
    }
    ALWAYS_INLINE index_t divisor(int mode, index_t output) const {
        if (mode == POOL_MEAN) return inputs_of(output).stop - inputs_of(output).at;
        return mode == POOL_MEAN_OF_PADDED ? std::min(window, inputs + 2 * pad - output * stride) : 1;
    }
};

template <class T, int MODE, class Index>
void pool(const T* x, T* y, Winner<T>* winners, index_t batch, index_t channels, PoolAxis depth, PoolAxis height,
          PoolAxis width) {
    const Indices<5> shape{{batch, depth.outputs, height.outputs, width.outputs, channels}};
    for (const index_t i : grid_stride(shape.product())) {
        const auto at = unravel<Index>(i, shape);
        const T* image = x + at[0] * depth.inputs * height.inputs * width.inputs * channels + at[4];
        T best = 0;
        index_t winner = -1;
        double sum = 0;
        for (const index_t d : depth.inputs_of(at[1]))
            for (const index_t h : height.inputs_of(at[2]))
                for (const index_t w : width.inputs_of(at[3])) {
                    const index_t pixel = (d * height.inputs + h) * width.inputs + w;
                    const T value = image[pixel * channels];
                    if (MODE != POOL_MAX) sum += value;
                    else if (winner < 0 || value > best || value != value) best = value, winner = pixel;
                }
        if (MODE == POOL_MAX) y[i] = best, winners[i] = Winner<T>(winner);
        else y[i] = T(sum / double(depth.divisor(MODE, at[1]) * height.divisor(MODE, at[2]) * width.divisor(MODE, at[3])));
    }
}

// Each input looks through the windows that cover it, so no two threads add to one place.
template <class T, int MODE, class Index>
void pool_backward(const T* gradient, const Winner<T>* winners, T* out, index_t batch, index_t channels, PoolAxis depth,
                   PoolAxis height, PoolAxis width) {
    const Indices<5> shape{{batch, depth.inputs, height.inputs, width.inputs, channels}};
    for (const index_t i : grid_stride(shape.product())) {
        const auto at = unravel<Index>(i, shape);
        const index_t pixel = (at[1] * height.inputs + at[2]) * width.inputs + at[3];
        T sum = 0;
        for (const index_t d : depth.outputs_over(at[1]))
            for (const index_t h : height.outputs_over(at[2]))
                for (const index_t w : width.outputs_over(at[3])) {
                    const index_t from =
                        (((at[0] * depth.outputs + d) * height.outputs + h) * width.outputs + w) * channels + at[4];
                    if (MODE == POOL_MAX) sum += winners[from] == pixel ? gradient[from] : T(0);
                    else sum += gradient[from] / T(depth.divisor(MODE, d) * height.divisor(MODE, h) * width.divisor(MODE, w));
                }
        out[i] = sum;
    }
}
