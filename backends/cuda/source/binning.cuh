// Finding values' places among edges, and what follows from them. It needs sorting.cuh, ordering.cuh and reduction.cuh.

// As in NumPy, the first two edges that differ say whether they all rise or fall.
template <class T>
void digitize(const T* x, const T* edges, index_t* out, Fault* fault, index_t count, index_t size, bool right) {
    const index_t other = first_not(1, size, [=](index_t at) { return is_equal(edges[at], edges[0]); });
    const bool falls = other < size && !(value_of(edges[0]) < value_of(edges[other]));
    for (const index_t i : grid_stride(size - 1))
        if (value_of(edges[i + falls]) > value_of(edges[i + !falls])) fault->report(i);
    for (const index_t i : grid_stride(count)) out[i] = place_in(edges, size, x[i], right == falls, falls);
}

template <class T>
void find_bins(const T* x, const T* edges, index_t* out, Fault* fault, index_t count, index_t size) {
    for (const index_t i : grid_stride(size - 1))
        if (!(value_of(edges[i + 1]) >= value_of(edges[i]))) fault->report(i);
    for (const index_t i : grid_stride(count))
        out[i] = place_in(edges, size, x[i], true) - is_equal(x[i], edges[size - 1]);
}

template <class T>
void even_edges(const double* limits, T* edges, Fault* fault, index_t bins) {
    const double margin = limits[0] == limits[1] ? 0.5 : 0, low = limits[0] - margin, high = limits[1] + margin;
    if (!(low > -infinity<double>() && high < infinity<double>() && low <= high)) return fault->report(0);
    const auto edge = [=](index_t at) { return convert<T>(at == bins ? high : at * ((high - low) / bins) + low); };
    for (const index_t i : grid_stride(bins + 1)) {
        edges[i] = edge(i);
        if (i < bins && value_of(edge(i + 1)) <= value_of(edge(i))) fault->report(i);
    }
}

inline void count_in_bins(const index_t* sorted, index_t* counts, index_t bins, index_t count) {
    for (const index_t bin : grid_stride(bins))
        counts[bin] = place_in(sorted, count, bin, true) - place_in(sorted, count, bin, false);
}

// One thread adds up each bin, in the order of the input, which gives the CPU's bits.
template <class T>
void sum_in_bins(const index_t* sorted, const T* weights, T* totals, index_t bins, index_t count) {
    for (const index_t bin : grid_stride(bins)) {
        T total = {};
        for (const index_t at : Range{place_in(sorted, count, bin, false), 1, place_in(sorted, count, bin, true)})
            total = SumOf<T>::combine(total, weights[at]);
        totals[bin] = total;
    }
}

// For each row and each q, the first place at which the `running` sum of the weights reaches that share.
template <class Q>
void locate_weighted(const double* weights, const Q* q, const Bool* is_empty, const double* running, index_t* out,
                     Fault* fault, index_t rows, index_t size, index_t count) {
    for (const index_t i : grid_stride(rows * size))
        if (weights[i] < 0) fault->report(i);
    for (const index_t i : grid_stride(rows * count)) {
        const double *row = running + i / count * size, total = row[size - 1];
        if (!value_of(is_empty[i / count]) && !(total > 0 && total < infinity<double>())) fault->report(i);
        out[i] = first_not(0, size - 1, [=](index_t at) {
            return row[at] == 0 || goes_before(convert<Q>(row[at] / total), q[i % count]);
        });
    }
}

// `values` are `parts` apart.
ALWAYS_INLINE double interpolated(double x, const double* knots, const double* values, index_t size, index_t parts) {
    const index_t below = std::max<index_t>(place_in(knots, size, x, true) - 1, 0);
    if (below == size - 1 || x <= knots[below]) return values[below * parts];
    const double start = values[below * parts], end = values[(below + 1) * parts];
    const double slope = (end - start) / (knots[below + 1] - knots[below]);
    double result = slope * (x - knots[below]) + start;
    if (result != result) result = slope * (x - knots[below + 1]) + end;  // only one end may be infinite
    return result != result && start == end ? start : result;
}

// Complex values have two `parts`.
inline void interpolate(const double* x, const double* knots, const double* values, double* out, index_t count,
                        index_t size, index_t parts) {
    for (const index_t i : grid_stride(count * parts)) {
        const double at = x[i / parts];
        if (at != at && size > 1) out[i] = i % parts ? 0 : at;
        else out[i] = interpolated(at, knots, values + i % parts, size, parts);
    }
}
