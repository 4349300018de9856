// Layer normalisation of the rows of a dense (rows, size).
// data: x, gamma, beta; y, statistics. backward: the gradient of y, x, gamma, statistics; the gradient of x, and for
// each LAYER_NORM_ROWS rows their terms of the gradients of gamma and of beta.

// The mean is split into a pivot and a small rest, so that a large one costs no precision.
template <class T>
struct RowStatistics {
    T pivot, rest, scale;

    RowStatistics(const T* x, index_t size, double epsilon) {
        const T first = *x;
        const auto [total] = sum_row<T, 1>(size, [=](index_t at, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
            *sums += load(x + at, lanes, first) - first;
        });
        const T near = pivot = T(first + total / size);
        const auto [sum, squares] = sum_row<T, 2>(size, [=](index_t at, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
            const Vec<T> distance = load(x + at, lanes, near) - near;
            sums[0] += distance;
            sums[1] = multiply_add(distance, distance, sums[1]);
        });
        rest = T(sum / size);
        scale = T(1 / std::sqrt(std::max(squares / size - double(rest) * rest, 0.0) + epsilon));
    }

    ALWAYS_INLINE Vec<T> normalized(const T* x, index_t lanes) const {
        return (load(x, lanes, pivot) - pivot - rest) * scale;
    }
};

template <class T>
void layer_norm_forward(const LayerNorm& spec, T** data) {
    const index_t size = spec.size;
    parallel_ranges(spec.rows, 2 * size + 64, [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end; ++row) {
            const T *x = data[0] + row * size, *gamma = data[1], *beta = data[2];
            T* y = data[3] + row * size;
            const RowStatistics<T> statistics(x, size, spec.epsilon);
            reinterpret_cast<RowStatistics<T>*>(data[4])[row] = statistics;
            for_each_vector<T>(size, [=](index_t at, index_t lanes) INLINE_LAMBDA {
                store(y + at, statistics.normalized(x + at, lanes) * load(gamma + at, lanes) + load(beta + at, lanes),
                      lanes);
            });
        }
    });
}

template <class T>
void layer_norm_row_backward(const T* g, const T* x, const T* gamma, const RowStatistics<T> statistics, index_t size,
                             T* x_gradient, T* gamma_terms, T* beta_terms) {
    const auto totals = sum_row<T, 2>(size, [=](index_t at, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
        const Vec<T> cotangent = load(g + at, lanes), moment = cotangent * statistics.normalized(x + at, lanes);
        const Vec<T> gain = load(gamma + at, lanes);
        store(gamma_terms + at, load(gamma_terms + at, lanes) + moment, lanes);
        store(beta_terms + at, load(beta_terms + at, lanes) + cotangent, lanes);
        sums[0] = multiply_add(cotangent, gain, sums[0]);
        sums[1] = multiply_add(moment, gain, sums[1]);
    });
    const T mean = T(totals[0] / size), projection = T(totals[1] / size);
    for_each_vector<T>(size, [=](index_t at, index_t lanes) INLINE_LAMBDA {
        const Vec<T> cotangent = load(g + at, lanes) * load(gamma + at, lanes);
        const Vec<T> centred = cotangent - mean - statistics.normalized(x + at, lanes) * projection;
        store(x_gradient + at, centred * statistics.scale, lanes);
    });
}

template <class T>
void layer_norm_backward(const LayerNorm& spec, T** data) {
    const index_t size = spec.size;
    const auto* statistics = reinterpret_cast<RowStatistics<T>*>(data[3]);
    parallel_ranges(
        ceil_div(spec.rows, LAYER_NORM_ROWS), 2 * LAYER_NORM_ROWS * size, [&](index_t begin, index_t end) {
            for (index_t row = begin * LAYER_NORM_ROWS; row < std::min(end * LAYER_NORM_ROWS, spec.rows); ++row) {
                T* terms = data[5] + row / LAYER_NORM_ROWS * 2 * size;
                if (row % LAYER_NORM_ROWS == 0) std::fill_n(terms, 2 * size, T(0));
                layer_norm_row_backward(data[0] + row * size, data[1] + row * size, data[2], statistics[row],
                                        size, data[4] + row * size, terms, terms + size);
            }
        });
}

template <class T>
void run_layer_norm(const LayerNorm& spec, char** data) {
    (spec.backward ? layer_norm_backward<T> : layer_norm_forward<T>)(spec, reinterpret_cast<T**>(data));
}
