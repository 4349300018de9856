// Gather, scatter and scatter-add. Indices are first turned into offsets, so a bad one is found before any write.

template <class T>
void locate(const T* indices, index_t* offsets, index_t count, index_t size, index_t stride, bool adds, bool wraps,
            Check check) {
    for (const index_t i : grid_stride(count)) {
        const index_t whole = convert<index_t>(indices[i]);
        const index_t at = whole < 0 && wraps && std::is_signed_v<T> ? whole + size : whole;
        const bool is_bad = T(whole) != indices[i] || at < 0 || at >= size;
        if (is_bad) check.report(i, indices[i]);
        offsets[i] = (adds ? offsets[i] : 0) + (is_bad ? 0 : at * stride);  // later kernels may still run
    }
}

// `shape` is (*outer, the indices, *inner), and the indices are its axis PICKED, whose strides here are 0.
// Calls move(the index's number, an offset in the array, an offset in the values).
template <class Index, int PICKED, int AXES, class Move>
ALWAYS_INLINE void for_each_moved(Indices<AXES> shape, Indices<AXES> in_array, Indices<AXES> in_values, Move move) {
    for (const index_t i : grid_stride(shape.product())) {
        const auto place = unravel<Index>(i, shape);
        move(place[PICKED], dot(place, in_array), dot(place, in_values));
    }
}

template <class T, class Index, int PICKED, int AXES>
void gather(const index_t* offsets, const T* array, T* values, Indices<AXES> shape, Indices<AXES> in_array,
            Indices<AXES> in_values, index_t step) {
    for_each_moved<Index, PICKED>(shape, in_array, in_values, [=](index_t k, index_t element, index_t value) {
        values[value + k * step] = array[element + offsets[k]];
    });
}

template <class T, class Index, int PICKED, int AXES>
void scatter(const Sorted* sorted, const T* values, T* array, Indices<AXES> shape, Indices<AXES> in_array,
             Indices<AXES> in_values, index_t step) {
    for_each_moved<Index, PICKED>(shape, in_array, in_values, [=](index_t k, index_t element, index_t value) {
        if (ends_run(sorted, k, shape[PICKED])) array[element + sorted[k].key] = values[value + sorted[k].position * step];
    });
}

template <class T, class Index, int PICKED, int AXES>
void scatter_add(const Sorted* sorted, const T* values, T* array, Indices<AXES> shape, Indices<AXES> in_array,
                 Indices<AXES> in_values, index_t step) {
    for_each_moved<Index, PICKED>(shape, in_array, in_values, [=](index_t k, index_t element, index_t value) {
        if (!starts_run(sorted, k)) return;
        T& target = array[element + sorted[k].key];
        T sum = target;
        do {
            const T term = values[value + sorted[k].position * step];
            if constexpr (IS_COMPLEX<T>) sum = {sum.real + term.real, sum.imag + term.imag};
            else sum = Add::apply(sum, term);
        } while (!ends_run(sorted, k++, shape[PICKED]));
        target = sum;
    });
}
