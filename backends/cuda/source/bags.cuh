// What embeddings need beside the sums of run_sums.cuh. Ids and bounds have been checked. Without bounds each entry is
// a bag of its own, and without weights each weight is 1.

// For each entry, the dot product of its row and its bag's cotangent, by a `team` of neighbouring threads.
// `sizes` are the numbers of bags and entries, and the table's width and stride.
template <class S, class T = Computed<S>>
void dots(const index_t* ids, const index_t* bounds, const void*, const S* table, const Computed<S>* cotangents,
          Computed<S>* out, Indices<4> sizes, int team) {
    const index_t count = sizes[1], width = sizes[2], stride = sizes[3];
    for (const index_t thread : grid_stride(ceil_div(count * team, 32) * 32)) {
        const index_t entry = std::min(thread / team, count - 1);
        const S* row = table + ids[entry] * stride;
        const T* cotangent = cotangents + (bounds ? bag_of(bounds, sizes[0], entry) : entry) * width;
        T sum = 0;
        for (const index_t column : Range{thread % team, team, width}) sum += computed(row[column]) * cotangent[column];
        sum = across_warp(sum, [](T a, T b) { return a + b; }, team);
        if (thread == entry * team) out[entry] = sum;
    }
}

// For each bag and column the first entry with the largest value or with a NaN, or -1 if the bag is empty.
template <class S, class T = Computed<S>>
void winners(const void*, const index_t* bounds, const void*, const S* rows, index_t* out, Indices<4> sizes) {
    const index_t width = sizes[2], stride = sizes[3];
    for (const index_t i : grid_stride(sizes[0] * width)) {
        T best = 0;
        index_t winner = -1;
        for (const index_t entry : Range{bounds[i / width], 1, bounds[i / width + 1]}) {
            const T value = computed(rows[entry * stride + i % width]);
            if (winner < 0 || (!(value <= best) && best == best)) best = value, winner = entry;
        }
        out[i] = winner;
    }
}

template <class S, int WIDTH>
void clear(S* table, index_t packs) {
    for (const index_t pack : grid_stride(packs)) store(table + pack * WIDTH, Pack<S, WIDTH>{});
}

// In the order of their ids: each entry's bag and weight, and whether it is the first with its id.
template <class T>
void reorder(const Sorted* sorted, const T* weights, index_t* bags, T* new_weights, Bool* firsts, index_t count) {
    for (const index_t k : grid_stride(count)) {
        bags[k] = sorted[k].bag;
        new_weights[k] = weights ? weights[sorted[k].position] : T(1);
        firsts[k] = {starts_run(sorted, k)};
    }
}

// Makes a bag of each row that is used.
inline void list_rows(const Sorted* sorted, const Bool* firsts, const index_t* ranks, index_t* starts, index_t* used,
                      index_t* found, index_t count, index_t tiles) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *found = ranks[tiles], starts[ranks[tiles]] = count;
    for_each_true(firsts, ranks, count, tiles, [=](index_t k, index_t rank) { starts[rank] = k, used[rank] = sorted[k].key; });
}
