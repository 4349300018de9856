// Fills a dense (batch, heads, capacity, packs) with the used tokens of `source`, then the `added` ones, then zeros.
// If it lies where the source does, it gets only the added ones. Each head has `parts` blocks.

template <class T, int COUNT>
void copy_tokens(const T* source, const index_t* lengths, const index_t* order, const T* fresh, T* result,
                 Indices<4> shape, Indices<4> source_strides, Indices<4> fresh_strides, index_t source_count,
                 index_t added, index_t parts, bool per_sample, bool reorders, Check check) {
    const index_t heads = shape[1], capacity = shape[2], packs = shape[3];
    const bool is_in_place = result == source;
    for (const index_t task : block_stride(shape[0] * heads * parts)) {
        const index_t sample = task / parts / heads, head = task / parts % heads;
        index_t used = lengths[sample * per_sample], end = 0;
        if (used < 0 || used > source_count || used > capacity - added) {
            if (threadIdx.x == 0) check.report(sample, used);
            used = 0;
        } else {
            end = used + added;
        }
        const index_t chosen = reorders ? order[sample] : sample;
        const T* const earlier = source + chosen * source_strides[0] + head * source_strides[1];
        const T* const later = fresh + sample * fresh_strides[0] + head * fresh_strides[1];
        const index_t first = is_in_place ? used * packs : 0, stop = (is_in_place ? end : capacity) * packs;
        for (const index_t at : Range{first + task % parts * blockDim.x + threadIdx.x, parts * blockDim.x, stop}) {
            const index_t token = at / packs, feature = at % packs * COUNT;
            Pack<T, COUNT> pack = {};
            if (token < used) pack = load<COUNT>(earlier + token * source_strides[2] + feature);
            else if (token < end) pack = load<COUNT>(later + (token - used) * fresh_strides[2] + feature);
            store(result + (task / parts * capacity * packs + at) * COUNT, pack);
        }
    }
}
