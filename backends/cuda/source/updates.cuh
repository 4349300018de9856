// Lazy updates of rows, and the scaling that clipping by norm needs.

inline void check_rows(const index_t* indices, index_t count, index_t rows, Check check) {
    for (const index_t k : grid_stride(count))
        if (indices[k] < 0 || indices[k] >= rows || (k > 0 && indices[k] <= indices[k - 1])) check.report(k);
}

template <class S, int RULE, class... Numbers>
void update_rows(const index_t* indices, const S* gradients, S* weights, Computed<S>* first, Computed<S>* second,
                 index_t count, index_t width, bool decays, Numbers... numbers) {
    const double listed[] = {numbers...};
    const RowStep<Computed<S>> step(listed, decays);
    for (const index_t i : grid_stride(count * width))
        step.template apply<RULE>(gradients[i], weights, first, second, indices[i / width] * width + i % width);
}

template <class S>
void scale(S* values, index_t count, double factor) {
    for (const index_t i : grid_stride(count)) values[i] = stored<S>(Computed<S>(computed(values[i]) * factor));
}

// Each block leaves the sum of its share of the scaled values, or of their squares.
template <class S, bool SQUARES>
void sum_scaled(const S* values, double* sums, index_t count, double factor) {
    double sum = 0;
    for (const index_t i : grid_stride(count)) {
        const double scaled = computed(values[i]) * factor;
        sum += SQUARES ? scaled * scaled : scaled;
    }
    sum = across_team(sum, [](double a, double b) { return a + b; }, blockDim.x);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
