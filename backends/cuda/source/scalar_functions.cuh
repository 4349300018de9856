// Functions of single numbers that the CPU leaves to NumPy.

// With the expansions of nd/ops/math/special.py.
inline void bessel(const double* x, double* out, index_t count, index_t order, double asymptotic_from, int power_terms,
                   int asymptotic_terms) {
    for (const index_t i : grid_stride(count)) {
        const double size = std::min(std::fabs(x[i]), 1000.0);  // the result is infinite well before that
        double total = 1;
        if (size < asymptotic_from) {
            for (index_t k = power_terms; k > 0; --k) total = total * (size * size / 4) * (1.0 / (k * (k + order))) + 1;
            for (index_t k = 1; k <= order; ++k) total *= size / 2 / k;
        } else {
            for (index_t k = asymptotic_terms; k > 0; --k)
                total = 1 + total * (double((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k)) / size;
            const double root = std::exp(size / 2);  // exp(size) overflows before the result does
            total = root * total / std::sqrt(6.283185307179586 * size) * root;
        }
        out[i] = order % 2 ? std::copysign(total, x[i]) : total;
    }
}

template <class T>
void split_exponent(const T* x, T* mantissas, std::int32_t* exponents, index_t count) {
    for (const index_t i : grid_stride(count)) {
        const double value = convert<double>(x[i]), size = std::fabs(value);
        const bool is_subnormal = size < 0x1p-1022;
        const int stored = int(reinterpret<std::uint64_t>(is_subnormal ? size * 0x1p64 : size) >> 52);
        const int exponent = size > 0 && size < infinity<double>() ? stored - 1022 - 64 * is_subnormal : 0;
        mantissas[i] = convert<T>(::ldexp(value, -exponent));
        exponents[i] = exponent;
    }
}
