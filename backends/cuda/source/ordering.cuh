// Sorting and searching in rows that lie end to end, in NumPy's order. It needs sorting.cuh.

// NaN comes last. Among complex numbers, those with NaN in the imaginary part precede those with it in the real part.
template <class T>
ALWAYS_INLINE bool goes_before(T first, T second) {
    const auto a = value_of(first), b = value_of(second);
    if constexpr (IS_COMPLEX<T>) {
        const auto nans = [](T z) { return 2 * (z.real != z.real) + (z.imag != z.imag); };
        if (nans(a) != nans(b)) return nans(a) < nans(b);
        return a.real < b.real || (!(b.real < a.real) && a.imag < b.imag);
    } else {
        return a < b || (b != b && a == a);
    }
}

template <class T>
ALWAYS_INLINE bool is_equal(T a, T b) {
    if constexpr (IS_COMPLEX<T>) return a.real == b.real && a.imag == b.imag;
    else return value_of(a) == value_of(b);
}

// The number of a row's elements that go before `value`, which may include its equals.
template <class T>
ALWAYS_INLINE index_t place_in(const T* row, index_t size, T value, bool after_equals, bool descending = false) {
    return first_not(0, size, [=](index_t at) {
        const bool swaps = after_equals != descending;
        return goes_before(swaps ? value : row[at], swaps ? row[at] : value) != after_equals;
    });
}

// One pass of a stable merge sort, which joins each `fan` runs of `width` within a row.
template <class T>
void merge_in_rows(const T* values, const index_t* positions, T* merged, index_t* merged_positions, index_t count,
                   index_t size, index_t width, index_t fan, bool descending, bool has_positions) {
    for (const index_t i : grid_stride(count)) {
        const T value = values[i];
        const index_t column = i % size, row = i - column, own = column - column % width;
        const index_t first = column - column % (width * fan);
        index_t place = row + first + column - own;
        for (const index_t run : Range{first, width, std::min(first + width * fan, size)})
            if (run != own) place += place_in(values + row + run, std::min(width, size - run), value, run < own, descending);
        merged[place] = value;
        merged_positions[place] = has_positions ? positions[i] : column;
    }
}

template <class T>
void take_in_rows(const T* values, const index_t* positions, T* out, index_t count, index_t size) {
    for (const index_t i : grid_stride(count)) out[i] = values[i - i % size + positions[i]];
}

inline void invert_in_rows(const index_t* positions, index_t* ranks, index_t count, index_t size) {
    for (const index_t i : grid_stride(count)) ranks[i - i % size + positions[i]] = i % size;
}

template <class T>
void search_sorted(const T* sorted, const T* values, index_t* out, index_t count, index_t size, bool after_equals) {
    for (const index_t i : grid_stride(count)) out[i] = place_in(sorted, size, values[i], after_equals);
}

// With `mixes_signs`, one side has the bits of uint64 in an int64, so what looks negative equals nothing on the other.
template <class T>
void is_member(const T* sorted, const T* values, Bool* out, index_t count, index_t size, bool inverts, bool mixes_signs) {
    for (const index_t i : grid_stride(count)) {
        const index_t at = place_in(sorted, size, values[i], false);
        const bool is_found = at < size && is_equal(sorted[at], values[i]) && !(mixes_signs && goes_before(values[i], T()));
        out[i] = {is_found != inverts};
    }
}
