// What the kernels for embedding tables do to one element. Like scalars.hpp, it is compiled for the GPU too.

// The type that arithmetic on a stored type runs in.
template <class S>
using Computed = std::conditional_t<IS_16_BIT_FLOAT<S>, float, S>;

template <class S>
ALWAYS_INLINE Computed<S> computed(S value) { return value_of(value); }

template <class S>
ALWAYS_INLINE S stored(Computed<S> value) { return convert<S>(value); }

// A sum of more rows than this is taken in double, since float would drift.
constexpr index_t MOST_NARROW_TERMS = 1024;

enum RowRule { ROWS_SGD, ROWS_MOMENTUM, ROWS_ADAGRAD, ROWS_ADAM };

// The rules take the steps of the dense ones in train/optimizer in the same order, so a row gets the same bits.
// The numbers are the gradient's scale and bound, the weight decay, and then the rule's own.
template <class T>
struct RowStep {
    T rescale, bound, decay, rate, a, b, c, d, e;
    bool decays;

    ALWAYS_INLINE RowStep(const double* numbers, bool decays)
        : rescale(numbers[0]), bound(numbers[1]), decay(numbers[2]), rate(numbers[3]), a(numbers[4]), b(numbers[5]),
          c(numbers[6]), d(numbers[7]), e(numbers[8]), decays(decays) {}

    template <int RULE, class S>
    ALWAYS_INLINE void apply(S given, S* weights, T* first, T* second, index_t at) const {
        T weight = computed(weights[at]), gradient = computed(given) * rescale;
        gradient = gradient < -bound ? -bound : gradient;
        gradient = gradient > bound ? bound : gradient;
        gradient = decays ? gradient + decay * weight : gradient;
        if constexpr (RULE == ROWS_SGD) {
            weight -= rate * gradient;
        } else if constexpr (RULE == ROWS_MOMENTUM) {
            weight += first[at] = a * first[at] - rate * gradient;
        } else if constexpr (RULE == ROWS_ADAGRAD) {
            const T history = first[at] += gradient * gradient;
            weight -= rate * gradient / (std::sqrt(history) + a);
        } else {
            const T mean = first[at] = a * first[at] + b * gradient;
            const T variance = second[at] = c * second[at] + d * (gradient * gradient);
            weight -= rate * mean / (std::sqrt(variance) + e);
        }
        weights[at] = stored<S>(weight);
    }
};
