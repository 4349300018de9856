// Softmax and its relatives over the rows of a dense (rows, classes). A team of threads shares each row.

// Calls finish(row, columns, peak, sum) in each thread, with its share of the columns.
template <class T, class Finish>
ALWAYS_INLINE void for_each_row(const T* x, index_t rows, index_t classes, int team, Finish finish) {
    const index_t per_block = blockDim.x / team;
    for (const index_t block : block_stride(ceil_div(rows, per_block))) {
        const index_t row = block * per_block + threadIdx.x / team;
        const Range columns{threadIdx.x % team, team, row < rows ? classes : 0};
        T peak = -infinity<T>();
        for (const index_t column : columns) peak = Maximum::apply(peak, x[row * classes + column]);
        peak = across_team(peak, [](T a, T b) { return Maximum::apply(a, b); }, team);
        double sum = 0;
        for (const index_t column : columns) sum += std::exp(x[row * classes + column] - peak);
        sum = across_team(sum, [](double a, double b) { return a + b; }, team);
        if (row < rows) finish(row, columns, peak, sum);
    }
}

template <class T, bool LOGARITHM>
void softmax(const T* x, T* out, index_t rows, index_t classes, int team) {
    for_each_row(x, rows, classes, team, [=](index_t row, Range columns, T peak, double sum) {
        const T factor = T(LOGARITHM ? std::log(sum) : 1 / sum);
        for (const index_t column : columns) {
            const T shifted = x[row * classes + column] - peak;
            out[row * classes + column] = LOGARITHM ? shifted - factor : std::exp(shifted) * factor;
        }
    });
}

// Labels come as doubles, so that one check covers fractions, NaN and range.
ALWAYS_INLINE bool is_class(const double* labels, index_t row, index_t classes, Check check) {
    if (labels[row] >= 0 && labels[row] < classes && labels[row] == std::floor(labels[row])) return true;
    check.report(row, labels[row]);
    return false;
}

template <class T>
void cross_entropy(const T* x, const double* labels, T* out, index_t rows, index_t classes, int team, Check check) {
    for_each_row(x, rows, classes, team, [=](index_t row, Range columns, T peak, double sum) {
        if (columns.at == 0 && is_class(labels, row, classes, check))
            out[row] = T(double(peak) - x[row * classes + index_t(labels[row])] + std::log(sum));
    });
}

template <class T>
void cross_entropy_backward(const T* x, const double* labels, const T* gradients, T* out, index_t rows, index_t classes,
                            int team, Check check) {
    for_each_row(x, rows, classes, team, [=](index_t row, Range columns, T peak, double sum) {
        if (!is_class(labels, row, classes, check)) return;
        const T scale = T(gradients[row] / sum);
        for (const index_t column : columns) {
            const T exponential = std::exp(x[row * classes + column] - peak);
            out[row * classes + column] =
                column == index_t(labels[row]) ? T((exponential / sum - 1) * gradients[row]) : exponential * scale;
        }
    });
}

inline void label_mask(const double* labels, Bool* mask, index_t rows, index_t classes, Check check) {
    for (const index_t i : grid_stride(rows * classes))
        mask[i] = {is_class(labels, i / classes, classes, check) && index_t(labels[i / classes]) == i % classes};
}
