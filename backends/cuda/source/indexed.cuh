// Gather and scatter, by offsets. It needs radix_sort.cuh.

// `shape` is (*outer, the indices, *inner), and the indices are its axis PICKED, whose strides here are 0. Its last axis
// counts packs.
// Calls move(the index's number, an offset in the array, an offset in the values).
template <class Index, int PICKED, int AXES, class Move>
ALWAYS_INLINE void for_each_moved(Indices<AXES> shape, Indices<AXES> in_array, Indices<AXES> in_values, Move move) {
    for (const index_t i : grid_stride(shape.product())) {
        const auto place = unravel<Index>(i, shape);
        move(place[PICKED], dot(place, in_array), dot(place, in_values));
    }
}

template <class T, int WIDTH, class Index, int PICKED, int AXES>
void gather(const index_t* offsets, const T* array, T* values, Indices<AXES> shape, Indices<AXES> in_array,
            Indices<AXES> in_values, index_t step) {
    for_each_moved<Index, PICKED>(shape, in_array, in_values, [=](index_t k, index_t element, index_t value) {
        store(values + value + k * step, load<WIDTH>(array + element + offsets[k]));
    });
}

template <class T, int WIDTH, class Index, int PICKED, int AXES>
void scatter(const Sorted* sorted, const T* values, T* array, Indices<AXES> shape, Indices<AXES> in_array,
             Indices<AXES> in_values, index_t step) {
    for_each_moved<Index, PICKED>(shape, in_array, in_values, [=](index_t k, index_t element, index_t value) {
        if (ends_run(sorted, k, shape[PICKED]))
            store(array + element + sorted[k].key, load<WIDTH>(values + value + sorted[k].position * step));
    });
}
