// What training does with gradients whose size changes at every step: lazy updates of rows, and clipping by norm.

// data: the rows' indices, their gradients, the weights, two states.
template <class S, int RULE, class T = Computed<S>>
void update_rows(const RowUpdate& spec, char** data) {
    const index_t* indices = reinterpret_cast<index_t*>(data[0]);
    parallel_ranges(spec.count, 2 * spec.width, [&](index_t begin, index_t end) {
        const index_t width = spec.width;
        const RowStep<T> step(spec.numbers, spec.decays);
        S* weights = reinterpret_cast<S*>(data[2]);
        T *first = reinterpret_cast<T*>(data[3]), *second = reinterpret_cast<T*>(data[4]);
        for (index_t k = begin; k < end; ++k) {
            const index_t later = indices[std::min(k + ROWS_AHEAD, end - 1)] * width, start = indices[k] * width;
            prefetch_row(weights + later, width);
            if (RULE != ROWS_SGD) prefetch_row(first + later, width);
            if (RULE == ROWS_ADAM) prefetch_row(second + later, width);
            const S* gradients = reinterpret_cast<S*>(data[1]) + k * width;
            INDEPENDENT_ITERATIONS
            for (index_t i = 0; i < width; ++i)
                step.template apply<RULE>(gradients[i], weights, first, second, start + i);
        }
    });
}

inline bool run_row_update(const RowUpdate& spec, char** data) {
    const index_t* indices = reinterpret_cast<index_t*>(data[0]);
    index_t bad = spec.count && (indices[0] < 0 || indices[spec.count - 1] >= spec.rows);
    for (index_t k = 1; k < spec.count; ++k) bad |= indices[k] <= indices[k - 1];
    if (bad) return false;
    with_float(spec.dtype, [&](auto element) {
        using S = decltype(element);
        switch (spec.rule) {
            case ROWS_SGD: return update_rows<S, ROWS_SGD>(spec, data);
            case ROWS_MOMENTUM: return update_rows<S, ROWS_MOMENTUM>(spec, data);
            case ROWS_ADAGRAD: return update_rows<S, ROWS_ADAGRAD>(spec, data);
            default: return update_rows<S, ROWS_ADAM>(spec, data);
        }
    });
    return true;
}

template <class S>
double sum_of_squares(const S* values, index_t count, double factor) {
    constexpr int PARTS = 16;
    double parts[PARTS] = {}, sum = 0;
    const auto square = [factor](S value) INLINE_LAMBDA {
        const double scaled = computed(value) * factor;
        return scaled * scaled;
    };
    index_t i = 0;
    for (; i + PARTS <= count; i += PARTS) {
        NOT_UNROLLED
        for (int part = 0; part < PARTS; ++part) parts[part] += square(values[i + part]);
    }
    for (; i < count; ++i) sum += square(values[i]);
    for (double part : parts) sum += part;
    return sum;
}

// data: the values and, if they are `summed`, a double.
inline void run_scaling(const Scaling& spec, char** data) {
    std::vector<double> sums(ceil_div(spec.count, TASK_ELEMENTS));
    with_float(spec.dtype, [&](auto element) {
        using S = decltype(element);
        parallel_for(sums.size(), [&](index_t task) {
            S* values = reinterpret_cast<S*>(data[0]) + task * TASK_ELEMENTS;
            const index_t count = std::min(spec.count - task * TASK_ELEMENTS, TASK_ELEMENTS);
            const double factor = spec.factor;
            if (spec.summed) sums[task] = sum_of_squares(values, count, factor);
            else for (index_t i = 0; i < count; ++i) values[i] = stored<S>(Computed<S>(computed(values[i]) * factor));
        });
    });
    double total = 0;
    for (double sum : sums) total += sum;
    if (spec.summed) *reinterpret_cast<double*>(data[1]) = total;
}
