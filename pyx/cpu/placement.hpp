// Writes each element of a dense result once: a part comes from a source, and the rest is one value.
// data: source, that value, result.

template <int STEP, class T>
ALWAYS_INLINE void interleave(T* to, const T* from, T rest, index_t pairs) {
    INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < pairs; ++i) to[2 * i] = rest, to[2 * i + 1] = from[i * STEP];
}

template <class T>
ALWAYS_INLINE void place_row(const PlacedAxis& row, const T* from, const T* rest, T* to) {
    const index_t end = row.start + (row.count - 1) * row.step + 1;
    if (row.step > 2 || (row.step == 2 && row.source_stride == 0)) {
        copy_run(to, 1, rest, 0, row.size);
        return copy_run(to + row.start, row.step, from, row.source_stride, row.count);
    }
    if (row.step == 1) {
        copy_run(to, 1, rest, 0, row.start);
        copy_run(to + row.start, 1, from, row.source_stride, row.count);
    } else {
        const index_t alone = row.start == 0;  // a first value that has nothing before it
        if (alone) *to = *from;
        else copy_run(to, 1, rest, 0, row.start - 1);
        T* pairs = to + row.start + 2 * alone - 1;
        if (row.source_stride == 1) interleave<1>(pairs, from + alone, *rest, row.count - alone);
        else interleave<-1>(pairs, from - alone, *rest, row.count - alone);
    }
    copy_run(to + end, 1, rest, 0, row.size - end);
}

template <class T>
void place_rows(const Placement& spec, const T* source, const T* rest, T* result, index_t begin, index_t end) {
    const PlacedAxis *axes = spec.axes.data(), row = spec.axes.back();
    const int last = int(spec.axes.size()) - 1;
    index_t index[MAX_DIMS];
    for (index_t axis = last - 1, left = begin; axis >= 0; left /= axes[axis--].size)
        index[axis] = left % axes[axis].size;
    for (T* to = result + begin * row.size; begin < end; ++begin, to += row.size) {
        const T* from = source;
        for (int axis = 0; from && axis < last; ++axis) {
            const index_t distance = index[axis] - axes[axis].start, step = axes[axis].step;
            const index_t place = step == 1 ? distance : distance / step;
            const bool is_placed = distance >= 0 && place < axes[axis].count && place * step == distance;
            from = is_placed ? from + place * axes[axis].source_stride : nullptr;
        }
        if (from) place_row(row, from, rest, to);
        else copy_run(to, 1, rest, 0, row.size);
        for (int axis = last - 1; axis >= 0 && ++index[axis] == axes[axis].size; --axis) index[axis] = 0;
    }
}

inline void run_placement(const Placement& spec, char** data) {
    index_t rows = 1;
    for (std::size_t axis = 0; axis + 1 < spec.axes.size(); ++axis) rows *= spec.axes[axis].size;
    parallel_ranges(rows, spec.axes.back().size, [&](index_t begin, index_t end) {
        with_width(spec.itemsize, [&](auto bits) {
            const auto operands = reinterpret_cast<decltype(bits)**>(data);
            place_rows(spec, operands[0], operands[1], operands[2], begin, end);
        });
    });
}
