// Running results along the middle axis of (outer, size, inner), and sliding products. It needs reduction.cuh.

// The offset of the start of a row along the middle axis.
ALWAYS_INLINE index_t row_start(index_t row, index_t size, index_t inner) {
    return row / inner * size * inner + row % inner;
}

// Each `chunk` of a row starts afresh.
template <class T, bool MULTIPLIES>
void run_in_chunks(const T* x, T* out, index_t rows, index_t size, index_t inner, index_t chunk) {
    for (const index_t i : grid_stride(rows * ceil_div(size, chunk))) {
        const index_t base = row_start(i % rows, size, inner), begin = i / rows * chunk;
        T running = out[base + begin * inner] = x[base + begin * inner];
        for (const index_t at : Range{begin + 1, 1, std::min(begin + chunk, size)})
            out[base + at * inner] = running = Accumulation<T, MULTIPLIES>::combine(running, x[base + at * inner]);
    }
}

// Completes the last sum of each whole chunk. Done in order, it keeps the sums of positive terms from ever falling.
template <class T>
void carry_to_ends(T* sums, index_t rows, index_t size, index_t inner, index_t chunk) {
    for (const index_t row : grid_stride(rows)) {
        T* own = sums + row_start(row, size, inner);
        for (const index_t at : Range{2 * chunk - 1, chunk, size})
            own[at * inner] = SumOf<T>::combine(own[(at - chunk) * inner], own[at * inner]);
    }
}

template <class T>
void carry_to_rest(T* sums, index_t rows, index_t size, index_t inner, index_t chunk) {
    for (const index_t i : grid_stride(rows * size)) {
        const index_t at = i / inner % size, within = at % chunk;
        if (at >= chunk && within != chunk - 1) sums[i] = SumOf<T>::combine(sums[i - (within + 1) * inner], sums[i]);
    }
}

// h[i] = a[i] * h[i - 1] + b[i], where zero stays zero whatever the factor.
template <class T>
void recur(const T* a, const T* b, T* out, index_t rows, index_t size, index_t inner) {
    for (const index_t row : grid_stride(rows)) {
        const index_t base = row_start(row, size, inner);
        T h = {};
        for (const index_t i : Range{base, inner, base + size * inner})
            out[i] = h = value_of(convert<Bool>(h)) ? SumOf<T>::combine(ProdOf<T>::combine(a[i], h), b[i]) : b[i];
    }
}

// `count` elements of the full convolution, from `first` on. A `team` of threads adds up each.
template <class T>
void convolve(const T* a, const T* v, T* out, index_t count, index_t first, index_t a_size, index_t v_size, int team) {
    const index_t per_block = blockDim.x / team, member = threadIdx.x % team;
    const auto add = [](T left, T right) { return SumOf<T>::combine(left, right); };
    for (const index_t block : block_stride(ceil_div(count, per_block))) {
        const index_t i = block * per_block + threadIdx.x / team, shift = first + i;
        const index_t begin = std::max<index_t>(shift + 1 - a_size, 0), end = i < count ? std::min(shift + 1, v_size) : 0;
        T sum = {};
        for (const index_t k : Range{begin + member, team, end}) sum = add(sum, ProdOf<T>::combine(a[shift - k], v[k]));
        sum = across_team(sum, add, team);
        if (i < count && member == 0) out[i] = sum;
    }
}
