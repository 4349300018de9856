// What it takes to compare a library's results with Glueball's own. It needs checksum.cuh.

// The bits of doubles that are not negative are ordered like their values.
ALWAYS_INLINE void raise_to(std::uint64_t* word, double value) {
    if (value > 0) atomicMax(word, reinterpret<std::uint64_t>(value));
}

// Raises three doubles: the largest difference, the largest finite `wanted`, and a flag for one that is not finite.
template <class T, int AXES>
void measure_difference(const T* actual, const T* wanted, std::uint64_t* maxima, Indices<AXES> shape,
                        Indices<AXES> strides) {
    double difference = 0, size = 0, is_special = 0;
    for (const index_t i : grid_stride(shape.product())) {
        const index_t at = dot(unravel(i, shape), strides);
        const double a = value_of(actual[at]), b = value_of(wanted[at]);
        if (b - b == 0) size = std::max(size, b < 0 ? -b : b);
        else is_special = 1;
        if (a == b || (a != a && b != b)) continue;
        const double distance = a < b ? b - a : a - b;
        difference = distance == distance ? std::max(difference, distance) : infinity<double>();
    }
    raise_to(maxima, difference);
    raise_to(maxima + 1, size);
    raise_to(maxima + 2, is_special);
}

// Values between -1 and 1 without a pattern.
template <class T>
void make_up(T* out, index_t count, index_t salt) {
    for (const index_t i : grid_stride(count))
        out[i] = convert<T>(float(scrambled(i + (salt << 44)) >> 48) / 32768 - 1);
}
