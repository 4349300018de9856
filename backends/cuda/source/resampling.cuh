// Resizes (outer, inputs, inner) to (outer, outputs, inner), a thread for each result, in the CPU's order.
// `shape` is the result's. An output's span is its bin of inputs, or its part of the sources and weights.

struct Span {
    index_t begin, end;
};

// Calls body(result, its span, the position of its first input).
template <class Index, class Body>
ALWAYS_INLINE void for_each_result(const Span* spans, Indices<3> shape, index_t inputs, Body body) {
    for (const index_t i : grid_stride(shape.product())) {
        const auto at = unravel<Index>(i, shape);
        body(i, Range{spans[at[1]].begin, 1, spans[at[1]].end}, at[0] * inputs * shape[2] + at[2]);
    }
}

template <class T, class Index>
void mean(const Span* spans, const T* x, T* y, Indices<3> shape, index_t inputs, index_t) {
    for_each_result<Index>(spans, shape, inputs, [=](index_t i, Range bin, index_t base) {
        double sum = 0;
        for (const index_t input : bin) sum += x[base + input * shape[2]];
        y[i] = T(sum / double(bin.stop - bin.at));
    });
}

template <class T, class Index, class Sum>
void weighted(const Span* spans, const index_t* sources, const Sum* weights, const T* x, T* y,
              Indices<3> shape, index_t inputs, index_t) {
    for_each_result<Index>(spans, shape, inputs, [=](index_t i, Range taps, index_t base) {
        Sum sum = 0;
        for (const index_t tap : taps) {
            const Sum term = weights[tap] * x[base + sources[tap] * shape[2]];
            sum = tap == taps.at ? term : sum + term;  // a lone tap keeps the sign of a zero
        }
        y[i] = T(sum);
    });
}

// The first maximum, or the first NaN. Its winner is its place times `step`, plus its winner from the last pass.
template <class T, class Index>
void max_again(const Span* spans, const T* x, const Winner<T>* earlier, T* y, Winner<T>* winners, Indices<3> shape,
               index_t inputs, index_t step) {
    for_each_result<Index>(spans, shape, inputs, [=](index_t i, Range bin, index_t base) {
        index_t place = bin.at;
        T best = x[base + place * shape[2]];
        for (const index_t input : bin)
            if (const T value = x[base + input * shape[2]]; !(value <= best) && best == best) best = value, place = input;
        y[i] = best;
        winners[i] = Winner<T>(place * step + (earlier ? earlier[base + place * shape[2]] : 0));
    });
}

// The gradient of a maximum, into cleared images. A thread takes one channel of one image, so its sums have one order.
template <class T, class Index>
void to_winners(const T* gradient, const Winner<T>* winners, T* images, Indices<3> shape, index_t inputs, index_t) {
    const index_t inner = shape[2];
    for (const index_t i : grid_stride(shape[0] * inner)) {
        T* image = images + i / inner * shape[1] * inner + i % inner;
        const index_t first = i / inner * inputs * inner + i % inner;
        for (const index_t at : Range{first, inner, first + inputs * inner}) image[winners[at] * inner] += gradient[at];
    }
}
