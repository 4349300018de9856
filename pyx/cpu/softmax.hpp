// Softmax and its relatives over the rows of a dense (rows, classes).
// data: x, y. Cross-entropy: x, labels, loss; backward: x, labels, the gradient of the loss, the gradient of x.
// Labels come as doubles, so that one check covers fractions, NaN and range.

template <class T>
struct SoftmaxRow {
    T peak;
    double sum;

    // Stores exp(x - peak) in `exponentials`, if given.
    SoftmaxRow(const T* x, index_t classes, T* exponentials) {
        // The peak may pass over a NaN, which reaches every result by way of the sum.
        const auto larger = [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; };
        Vec<T> peaks = splat(-INFINITE<T>);
        for_each_vector<T>(classes, [&](index_t start, index_t lanes) INLINE_LAMBDA {
            peaks = larger(load(x + start, lanes, -INFINITE<T>), peaks);
        });
        const T shift = peak = fold<T>(peaks, larger);
        sum = sum_row<T, 1>(classes, [=](index_t start, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
            const Vec<T> exponential = Math<T>::exp(load(x + start, lanes, -INFINITE<T>) - shift);
            if (exponentials) store(exponentials + start, exponential, lanes);
            *sums += exponential;
        })[0];
    }
};

template <class T>
void softmax_row(int mode, const T* x, index_t classes, index_t label, T gradient, T* out) {
    const bool keeps_exponentials = mode == SOFTMAX || mode == CROSS_ENTROPY_BACKWARD;
    const SoftmaxRow<T> row(x, classes, keeps_exponentials ? out : nullptr);
    if (mode == CROSS_ENTROPY) {
        *out = T(double(row.peak) - x[label] + std::log(row.sum));
    } else if (mode == LOG_SOFTMAX) {
        const T peak = row.peak, log_sum = T(std::log(row.sum));
        for (index_t i = 0; i < classes; ++i) out[i] = x[i] - peak - log_sum;
    } else {
        const T scale = T(gradient / row.sum), of_label = out[label];
        for (index_t i = 0; i < classes; ++i) out[i] *= scale;
        if (mode == CROSS_ENTROPY_BACKWARD) out[label] = T((of_label / row.sum - 1) * gradient);
    }
}

template <class T>
index_t run_softmax(const Softmax& spec, char** data) {
    const bool backward = spec.mode == CROSS_ENTROPY_BACKWARD, labelled = backward || spec.mode == CROSS_ENTROPY;
    const T* x = reinterpret_cast<T*>(data[0]);
    const double* labels = labelled ? reinterpret_cast<double*>(data[1]) : nullptr;
    const T* gradients = backward ? reinterpret_cast<T*>(data[2]) : nullptr;
    T* out = reinterpret_cast<T*>(data[1 + labelled + backward]);
    for (index_t row = 0; labelled && row < spec.rows; ++row)
        if (!(labels[row] >= 0 && labels[row] < spec.classes && labels[row] == index_t(labels[row]))) return row;
    const index_t out_size = spec.mode == CROSS_ENTROPY ? 1 : spec.classes;
    parallel_ranges(spec.rows, 4 * spec.classes + 64, [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end; ++row)
            softmax_row(spec.mode, x + row * spec.classes, spec.classes, labelled ? index_t(labels[row]) : 0,
                        backward ? gradients[row] : T(1), out + row * out_size);
    });
    return -1;
}
