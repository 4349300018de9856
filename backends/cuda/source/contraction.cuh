// Each thread sums one chunk of one result's products. The bias goes to the first chunk, and may be null.

template <class T>
ALWAYS_INLINE T add_product(T sum, T a, T b) {
    if constexpr (IS_COMPLEX<T>)
        return {sum.real + (a.real * b.real - a.imag * b.imag), sum.imag + (a.real * b.imag + a.imag * b.real)};
    else if constexpr (std::is_same_v<T, Bool>) return {value_of(sum) || (value_of(a) && value_of(b))};
    else return Add::apply(sum, Multiply::apply(a, b));
}

template <class Factor, class Sum, int AXES, int SUMMED>
void contract(const Factor* a, const Factor* b, const Sum* bias, Sum* out, Indices<AXES> shape, Indices<AXES> a_strides,
              Indices<AXES> b_strides, Indices<AXES> out_strides, Indices<AXES> bias_strides, Indices<SUMMED> summed,
              Indices<SUMMED> a_steps, Indices<SUMMED> b_steps, index_t chunks, index_t chunk_stride) {
    const index_t results = shape.product(), depth = summed.product(), per_chunk = ceil_div(depth, chunks);
    for (const index_t item : grid_stride(results * chunks)) {
        const auto place = unravel(item % results, shape);
        const index_t chunk = item / results, begin = chunk * per_chunk, end = std::min(begin + per_chunk, depth);
        const Factor *left = a + dot(place, a_strides), *right = b + dot(place, b_strides);
        Sum sum = bias && chunk == 0 ? bias[dot(place, bias_strides)] : Sum();
        auto at = unravel(begin, summed);
        for (index_t term = begin; term < end; ++term) {
            sum = add_product(sum, convert<Sum>(left[dot(at, a_steps)]), convert<Sum>(right[dot(at, b_steps)]));
            bool carries = true;
            for (int axis = SUMMED - 1; axis >= 0; --axis)
                if (carries && (carries = ++at.values[axis] == summed[axis])) at.values[axis] = 0;
        }
        out[dot(place, out_strides) + chunk * chunk_stride] = sum;
    }
}
