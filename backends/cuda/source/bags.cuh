// Sums of a table's rows over ragged bags, and their transposes, in the CPU's order. Ids and bounds have been checked.
// Without bounds each entry is a bag of its own, and without weights each weight is 1.

ALWAYS_INLINE Range entries_of(const index_t* bounds, index_t bag) {
    return bounds ? Range{bounds[bag], 1, bounds[bag + 1]} : Range{bag, 1, bag + 1};
}

ALWAYS_INLINE index_t bag_of(const index_t* bounds, index_t bags, index_t entry) {
    return bounds ? first_not(0, bags, [=](index_t bag) { return bounds[bag + 1] <= entry; }) : entry;
}

// The sum of summand(entry).
template <class T, class Summand>
ALWAYS_INLINE T sum_of(Range entries, Summand summand) {
    if (entries.stop - entries.at > MOST_NARROW_TERMS) {
        double sum = 0;
        for (const index_t entry : entries) sum += summand(entry);
        return T(sum);
    }
    T sum = 0;
    for (const index_t entry : entries) sum += summand(entry);
    return sum;
}

// `sizes` are the numbers of bags and entries, and the table's width and stride.
template <class S, class T = Computed<S>>
void pool(const index_t* ids, const index_t* bounds, const Computed<S>* weights, const S* table, Computed<S>* out,
          Indices<4> sizes) {
    const index_t width = sizes[2], stride = sizes[3];
    for (const index_t i : grid_stride(sizes[0] * width)) {
        const S* column = table + i % width;
        out[i] = sum_of<T>(entries_of(bounds, i / width), [=](index_t entry) {
            return (weights ? weights[entry] : T(1)) * computed(column[ids[entry] * stride]);
        });
    }
}

// For each entry, the dot product of its row and its bag's cotangent.
template <class S, class T = Computed<S>>
void dots(const index_t* ids, const index_t* bounds, const void*, const S* table, const Computed<S>* cotangents,
          Computed<S>* out, Indices<4> sizes) {
    const index_t width = sizes[2], stride = sizes[3];
    for (const index_t entry : grid_stride(sizes[1])) {
        const S* row = table + ids[entry] * stride;
        const T* cotangent = cotangents + bag_of(bounds, sizes[0], entry) * width;
        out[entry] = sum_of<T>({0, 1, width}, [=](index_t column) { return computed(row[column]) * cotangent[column]; });
    }
}

// For each bag and column the first entry with the largest value or with a NaN, or -1 if the bag is empty.
template <class S, class T = Computed<S>>
void winners(const void*, const index_t* bounds, const void*, const S* rows, index_t* out, Indices<4> sizes) {
    const index_t width = sizes[2], stride = sizes[3];
    for (const index_t i : grid_stride(sizes[0] * width)) {
        T best = 0;
        index_t winner = -1;
        for (const index_t entry : entries_of(bounds, i / width)) {
            const T value = computed(rows[entry * stride + i % width]);
            if (winner < 0 || (!(value <= best) && best == best)) best = value, winner = entry;
        }
        out[i] = winner;
    }
}

// In the order of their ids: each entry's bag and weight, and whether it is the first with its id.
template <class T>
void reorder(const Sorted* sorted, const index_t* bounds, const T* weights, index_t* bags, T* new_weights, Bool* firsts,
             index_t bag_count, index_t count) {
    for (const index_t k : grid_stride(count)) {
        bags[k] = bag_of(bounds, bag_count, sorted[k].position);
        new_weights[k] = weights ? weights[sorted[k].position] : T(1);
        firsts[k] = {starts_run(sorted, k)};
    }
}

// Into a cleared table.
template <class T>
void spread(const Sorted* sorted, const index_t* bags, const T* weights, const T* cotangents, T* table, index_t count,
            index_t width) {
    for (const index_t i : grid_stride(count * width)) {
        const index_t first = i / width, column = i % width;
        if (!starts_run(sorted, first)) continue;
        index_t last = first;
        while (!ends_run(sorted, last, count)) ++last;
        table[sorted[first].key * width + column] =
            sum_of<T>({first, 1, last + 1}, [=](index_t k) { return weights[k] * cotangents[bags[k] * width + column]; });
    }
}

// Makes a bag of each row that is used.
inline void list_rows(const Sorted* sorted, const Bool* firsts, const index_t* ranks, index_t* starts, index_t* used,
                      index_t* found, index_t count, index_t tiles) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *found = ranks[tiles], starts[ranks[tiles]] = count;
    for_each_true(firsts, ranks, count, tiles, [=](index_t k, index_t rank) { starts[rank] = k, used[rank] = sorted[k].key; });
}
