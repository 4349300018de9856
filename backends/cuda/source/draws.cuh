// Arrays of independent draws, and checks on their parameters.

// `sample(random, a, b)` gives one element. Parameters that a distribution lacks are null.
template <class Out, class A, class B, int AXES, class Sample>
void draws(const A* a, const B* b, const std::uint64_t* key, Out* out, const Indices<AXES>& shape,
           const Indices<AXES>& a_strides, const Indices<AXES>& b_strides, Sample sample) {
    for (const index_t at : grid_stride(shape.product())) {
        const auto place = unravel(at, shape);
        Random random(key, at);
        out[at] = Out(sample(random, at, a ? a[dot(place, a_strides)] : A(), b ? b[dot(place, b_strides)] : B()));
    }
}

// `least` and `most` are the bits of the output dtype's limits.
template <class Low, class High>
std::uint64_t integer_between(Random& random, Low low, High high, index_t least, index_t most, Fault* fault, index_t at) {
    const __int128 first = low, last = static_cast<__int128>(high) - 1;
    if (least <= first && first <= last && last <= std::uint64_t(most))
        return std::uint64_t(low) + random.up_to(std::uint64_t(last - first));
    fault->report(at);
    return 0;
}

inline index_t checked_negative_binomial(Random& random, double n, double p, Fault* fault, index_t at) {
    if (n == n && !((1 - p) / p * (n + 10 * std::sqrt(n)) > Random::LARGEST_MEAN)) return random.negative_binomial(n, p);
    fault->report(at);
    return 0;
}

template <class T>
void require(const T* values, Fault* fault, index_t count, double least, double most, bool allows_nan, bool is_whole) {
    for (const index_t at : grid_stride(count)) {
        const double x = convert<double>(values[at]);
        if (x != x ? !allows_nan : x < least || x > most || (is_whole && x != std::floor(x))) fault->report(at);
    }
}
