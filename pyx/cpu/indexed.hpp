// Gather, scatter and scatter-add. Indices are first turned into offsets, so a bad one is found before any write.

// data: indices, offsets.
template <class T>
index_t locate_with(const IndexAxis& spec, const T* indices, index_t* offsets) {
    const index_t size = spec.size, stride = spec.stride, kept = spec.adds ? -1 : 0;
    // Outside [0, size) if the index is bad.
    const auto wrapped = [end = spec.wraps ? size : 0](T index) INLINE_LAMBDA {
        const index_t whole = convert<index_t>(index);
        if (std::is_unsigned_v<T>) return whole;
        return T(whole) != index ? -1 : whole < 0 ? whole + end : whole;
    };
    const auto is_bad = [size](index_t at) INLINE_LAMBDA { return std::uint64_t(at) >= std::uint64_t(size); };
    std::atomic<bool> failed{false};
    parallel_ranges(spec.count, 1, [&](index_t begin, index_t end) {
        index_t bad = 0;
        INDEPENDENT_ITERATIONS
        for (index_t i = begin; i < end; ++i) {
            const index_t at = wrapped(indices[i]);
            bad |= is_bad(at);
            offsets[i] = index_t(wrapping(offsets[i] & kept) + wrapping(at) * wrapping(stride));
        }
        if (bad) failed = true;
    });
    if (!failed) return -1;
    index_t first = 0;
    while (first + 1 < spec.count && !is_bad(wrapped(indices[first]))) ++first;
    return first;
}

inline index_t run_locate(const IndexAxis& spec, char** data) {
    index_t* offsets = reinterpret_cast<index_t*>(data[1]);
    if (spec.dtype == INT64) return locate_with(spec, reinterpret_cast<std::int64_t*>(data[0]), offsets);
    if (spec.dtype == UINT64) return locate_with(spec, reinterpret_cast<std::uint64_t*>(data[0]), offsets);
    return locate_with(spec, reinterpret_cast<double*>(data[0]), offsets);
}

template <int MODE, class T>
ALWAYS_INLINE void move_element(T& in_array, T& value) {
    if constexpr (MODE == GATHER) value = in_array;
    else if constexpr (MODE == SCATTER) in_array = value;
    else if constexpr (IS_COMPLEX<T>) in_array = {in_array.real + value.real, in_array.imag + value.imag};
    else in_array = Add::apply(in_array, value);
}

template <int MODE, class T>
ALWAYS_INLINE void move_run(T* array, T* values, const Axis& run) {
    if (run.a == 1 && run.b == 1) {
        INDEPENDENT_ITERATIONS
        for (index_t i = 0, count = run.size; i < count; ++i) move_element<MODE>(array[i], values[i]);
    } else {
        const Axis own = run;  // which a store through T* cannot be taken to change
        for (index_t i = 0; i < own.size; ++i) move_element<MODE>(array[i * own.a], values[i * own.b]);
    }
}

// Moves the rows position(0) to position(count - 1), in that order.
template <int MODE, class T, class Position>
ALWAYS_INLINE void move_rows(const Indexed& spec, T* array, const index_t* offsets, T* values, index_t count,
                             Position position) {
    constexpr index_t AHEAD = 8;
    const Axis run = spec.inner.back();
    const index_t step = spec.step, runs = extent(spec.inner) / run.size;
    const index_t fetched_bytes = run.a == 1 ? std::min<index_t>(run.size * sizeof(T), 512) : 1;
    if (run.size * runs == 1) {
        for (index_t k = 0; k < count; ++k) move_element<MODE>(array[offsets[position(k)]], values[position(k) * step]);
        return;
    }
    for (index_t k = 0; k < count; ++k) {
        const index_t later = position(std::min(k + AHEAD, count - 1));
        for (index_t byte = 0; byte < fetched_bytes; byte += 64) {
            __builtin_prefetch(reinterpret_cast<char*>(array + offsets[later]) + byte);
            __builtin_prefetch(reinterpret_cast<char*>(values + later * step) + byte);
        }
        T *row = array + offsets[position(k)], *row_values = values + position(k) * step;
        if (runs == 1) {
            move_run<MODE>(row, row_values, run);
            continue;
        }
        Cursor at(spec.inner, 0);
        for (index_t done = 0; done < runs; ++done, at.advance(run.size))
            move_run<MODE>(row + at.a, row_values + at.b, run);
    }
}

template <class T>
void gather(const Indexed& spec, T* array, const index_t* offsets, T* values) {
    parallel_ranges(extent(spec.outer) * spec.count, extent(spec.inner) + 1, [&](index_t begin, index_t end) {
        Cursor at(spec.outer, begin / spec.count);
        for (index_t first = begin % spec.count; begin < end; first = 0, at.advance()) {
            const index_t count = std::min(spec.count - first, end - begin);
            move_rows<GATHER>(spec, array + at.a, offsets, values + at.b, count, [=](index_t k) { return first + k; });
            begin += count;
        }
    });
}

// Each place in the array belongs to one task, which takes its values in order. So the last write wins, and sums have
// the same bits on any number of threads.
template <int MODE, class T>
void scatter(const Indexed& spec, T* array, const index_t* offsets, T* values) {
    constexpr index_t BATCH = 1024;
    const index_t outer = extent(spec.outer), elements = spec.count * extent(spec.inner);
    const index_t owners = elements >= 4 * TASK_ELEMENTS ? ceil_div(thread_count(), outer) : 1;
    const index_t share = (spec.highest - spec.lowest) / owners + 1;
    parallel_ranges(outer * owners, elements / owners, [&](index_t begin, index_t end) {
        for (index_t task = begin; task < end; ++task) {
            const Cursor at(spec.outer, task / owners);
            if (owners == 1) {
                move_rows<MODE>(spec, array + at.a, offsets, values + at.b, spec.count, [](index_t k) { return k; });
                continue;
            }
            const index_t lowest = spec.lowest + task % owners * share;
            for (index_t start = 0; start < spec.count; start += BATCH) {
                index_t owned[BATCH], count = 0;
                for (index_t i = start, stop = std::min(start + BATCH, spec.count); i < stop; ++i) {
                    owned[count] = i;
                    count += std::uint64_t(offsets[i] - lowest) < std::uint64_t(share);
                }
                move_rows<MODE>(spec, array + at.a, offsets, values + at.b, count, [&](index_t k) { return owned[k]; });
            }
        }
    });
}

// data: offsets, the operand that is read, the one that is written.
inline void run_indexed(const Indexed& spec, char** data) {
    const index_t* offsets = reinterpret_cast<index_t*>(data[0]);
    const auto add = [&](auto element) {
        using T = decltype(element);
        const bool is_integer = spec.dtype <= UINT64;  // the sign makes no difference to a wrapping sum
        if (is_integer ? std::is_unsigned_v<T> && sizeof(T) == spec.itemsize : dtype_of<T>() == spec.dtype)
            scatter<SCATTER_ADD>(spec, reinterpret_cast<T*>(data[2]), offsets, reinterpret_cast<T*>(data[1]));
    };
    if (spec.mode == SCATTER_ADD) {
        for_each_type(UnsignedIntegers(), add);
        for_each_type(Types<float, double, Complex<float>, Complex<double>>(), add);
        return;
    }
    with_width(spec.itemsize, [&](auto bits) {
        using T = decltype(bits);
        T *read = reinterpret_cast<T*>(data[1]), *written = reinterpret_cast<T*>(data[2]);
        spec.mode == GATHER ? gather(spec, read, offsets, written) : scatter<SCATTER>(spec, written, offsets, read);
    });
}
