// Running results along the middle axis of (outer, length, inner), and sliding products. It needs reduction.cuh.

// The offset of the start of a line along the middle axis.
ALWAYS_INLINE index_t line_start(index_t line, index_t length, index_t inner) {
    return line / inner * length * inner + line % inner;
}

// Each `chunk` of a line starts afresh.
template <class T, bool MULTIPLIES>
void run_in_chunks(const T* x, T* out, index_t lines, index_t length, index_t inner, index_t chunk) {
    for (const index_t i : grid_stride(lines * ceil_div(length, chunk))) {
        const index_t base = line_start(i % lines, length, inner), begin = i / lines * chunk;
        T running = out[base + begin * inner] = x[base + begin * inner];
        for (const index_t at : Steps{begin + 1, 1, std::min(begin + chunk, length)})
            out[base + at * inner] = running = Accumulation<T, MULTIPLIES>::combine(running, x[base + at * inner]);
    }
}

// Completes the last sum of each whole chunk. Done in order, it keeps the sums of positive terms from ever falling.
template <class T>
void carry_to_ends(T* sums, index_t lines, index_t length, index_t inner, index_t chunk) {
    for (const index_t line : grid_stride(lines)) {
        T* own = sums + line_start(line, length, inner);
        for (const index_t at : Steps{2 * chunk - 1, chunk, length})
            own[at * inner] = SumOf<T>::combine(own[(at - chunk) * inner], own[at * inner]);
    }
}

template <class T>
void carry_to_rest(T* sums, index_t lines, index_t length, index_t inner, index_t chunk) {
    for (const index_t i : grid_stride(lines * length)) {
        const index_t at = i / inner % length, within = at % chunk;
        if (at >= chunk && within != chunk - 1) sums[i] = SumOf<T>::combine(sums[i - (within + 1) * inner], sums[i]);
    }
}

// h[i] = a[i] * h[i - 1] + b[i], where zero stays zero whatever the factor.
template <class T>
void recur(const T* a, const T* b, T* out, index_t lines, index_t length, index_t inner) {
    for (const index_t line : grid_stride(lines)) {
        const index_t base = line_start(line, length, inner);
        T h = {};
        for (const index_t i : Steps{base, inner, base + length * inner})
            out[i] = h = value_of(convert<Bool>(h)) ? SumOf<T>::combine(ProdOf<T>::combine(a[i], h), b[i]) : b[i];
    }
}

// `count` elements of the full convolution, from `first` on. A `team` of threads adds up each.
template <class T>
void convolve(const T* a, const T* v, T* out, index_t count, index_t first, index_t a_length, index_t v_length, int team) {
    const index_t per_block = blockDim.x / team, member = threadIdx.x % team;
    const auto add = [](T left, T right) { return SumOf<T>::combine(left, right); };
    for (const index_t block : block_stride(ceil_div(count, per_block))) {
        const index_t i = block * per_block + threadIdx.x / team, shift = first + i;
        const index_t begin = std::max<index_t>(shift + 1 - a_length, 0), end = i < count ? std::min(shift + 1, v_length) : 0;
        T sum = {};
        for (const index_t k : Steps{begin + member, team, end}) sum = add(sum, ProdOf<T>::combine(a[shift - k], v[k]));
        sum = across_team(sum, add, team);
        if (i < count && member == 0) out[i] = sum;
    }
}
