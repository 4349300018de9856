// Layer normalisation of the rows of a dense (rows, size), or RMS normalisation, which has neither mean nor beta.
// data: x, gamma, beta; y, statistics. backward: the gradient of y, x, gamma, statistics; the gradient of x, and for
// each LAYER_NORM_ROWS rows their terms of the gradients of gamma and of beta.

// The mean is split into a pivot and a small rest, so that a large one costs no precision.
template <class T>
struct RowStatistics {
    static constexpr bool CENTRED = true;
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
struct RowScale {
    static constexpr bool CENTRED = false;
    T scale;

    RowScale(const T* x, index_t size, double epsilon) {
        const auto [squares] = sum_row<T, 1>(size, [=](index_t at, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
            const Vec<T> value = load(x + at, lanes, T(0));
            *sums = multiply_add(value, value, *sums);
        });
        scale = T(1 / std::sqrt(squares / size + epsilon));
    }

    ALWAYS_INLINE Vec<T> normalized(const T* x, index_t lanes) const { return load(x, lanes, T(0)) * scale; }
};

template <class T, class Statistics>
void layer_norm_forward(const LayerNorm& spec, T** data) {
    const index_t size = spec.size;
    T** results = data + (Statistics::CENTRED ? 3 : 2);
    parallel_ranges(spec.rows, 2 * size + 64, [&](index_t begin, index_t end) {
        for (index_t row = begin; row < end; ++row) {
            const T *x = data[0] + row * size, *gamma = data[1], *beta = Statistics::CENTRED ? data[2] : nullptr;
            T* y = results[0] + row * size;
            const Statistics statistics(x, size, spec.epsilon);
            reinterpret_cast<Statistics*>(results[1])[row] = statistics;
            for_each_vector<T>(size, [=](index_t at, index_t lanes) INLINE_LAMBDA {
                const Vec<T> scaled = statistics.normalized(x + at, lanes) * load(gamma + at, lanes);
                store(y + at, Statistics::CENTRED ? scaled + load(beta + at, lanes) : scaled, lanes);
            });
        }
    });
}

template <class T, class Statistics>
void layer_norm_row_backward(const T* g, const T* x, const T* gamma, const Statistics statistics, index_t size,
                             T* x_gradient, T* gamma_terms, T* beta_terms) {
    const auto totals = sum_row<T, 2>(size, [=](index_t at, index_t lanes, Vec<T>* sums) INLINE_LAMBDA {
        const Vec<T> cotangent = load(g + at, lanes), moment = cotangent * statistics.normalized(x + at, lanes);
        const Vec<T> gain = load(gamma + at, lanes);
        store(gamma_terms + at, load(gamma_terms + at, lanes) + moment, lanes);
        if constexpr (Statistics::CENTRED) {
            store(beta_terms + at, load(beta_terms + at, lanes) + cotangent, lanes);
            sums[0] = multiply_add(cotangent, gain, sums[0]);
        }
        sums[1] = multiply_add(moment, gain, sums[1]);
    });
    const T mean = T(totals[0] / size), projection = T(totals[1] / size);
    for_each_vector<T>(size, [=](index_t at, index_t lanes) INLINE_LAMBDA {
        const Vec<T> cotangent = load(g + at, lanes) * load(gamma + at, lanes);
        const Vec<T> centred = cotangent - mean - statistics.normalized(x + at, lanes) * projection;
        store(x_gradient + at, centred * statistics.scale, lanes);
    });
}

template <class T, class Statistics>
void layer_norm_backward(const LayerNorm& spec, T** data) {
    const index_t size = spec.size, term_count = Statistics::CENTRED ? 2 * size : size;
    const auto* statistics = reinterpret_cast<Statistics*>(data[3]);
    parallel_ranges(
        ceil_div(spec.rows, LAYER_NORM_ROWS), 2 * LAYER_NORM_ROWS * size, [&](index_t begin, index_t end) {
            for (index_t row = begin * LAYER_NORM_ROWS; row < std::min(end * LAYER_NORM_ROWS, spec.rows); ++row) {
                T* terms = data[5] + row / LAYER_NORM_ROWS * term_count;
                if (row % LAYER_NORM_ROWS == 0) std::fill_n(terms, term_count, T(0));
                layer_norm_row_backward(data[0] + row * size, data[1] + row * size, data[2], statistics[row],
                                        size, data[4] + row * size, terms, terms + size);
            }
        });
}

template <class T, class Statistics>
void run_row_norm(const LayerNorm& spec, T** data) {
    (spec.backward ? layer_norm_backward<T, Statistics> : layer_norm_forward<T, Statistics>)(spec, data);
}

template <class T>
void run_layer_norm(const LayerNorm& spec, char** data) {
    const auto run = spec.centred ? run_row_norm<T, RowStatistics<T>> : run_row_norm<T, RowScale<T>>;
    run(spec, reinterpret_cast<T**>(data));
}
