// The real functions that the CPU takes from vector_math.hpp or from NumPy. Here they rest on CUDA's library.

template <class T>
ALWAYS_INLINE bool has_sign(T a) { return std::copysign(T(1), a) < 0; }

template <class T>
ALWAYS_INLINE T sigmoid(T a) {
    const T decay = std::exp(-std::fabs(a));
    return (a < 0 ? decay : T(1)) / (decay + 1);
}

// `unit` is the natural logarithm of the base.
template <class T>
ALWAYS_INLINE T log_of_sum(T a, T b, T unit) {
    const T gap = a == b ? T(0) : -std::fabs(a - b);  // equal infinities have no difference
    return (a > b ? a : b) + std::log1p(unit == 1 ? std::exp(gap) : std::exp2(gap)) / unit;
}

template <class T>
ALWAYS_INLINE T truncated_remainder(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) return std::fmod(a, b);
    else return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
ALWAYS_INLINE std::uint64_t magnitude(T a) { return a < 0 ? 0 - std::uint64_t(a) : std::uint64_t(a); }

inline std::uint64_t greatest_divisor(std::uint64_t a, std::uint64_t b) {
    while (b != 0) {
        const std::uint64_t rest = a % b;
        a = b, b = rest;
    }
    return a;
}

template <class T>
ALWAYS_INLINE T scaled(T a, index_t exponent) {
    const int bounded = int(std::max<index_t>(std::min<index_t>(exponent, 1 << 20), -(1 << 20)));
    if constexpr (sizeof(T) == 4) return ::ldexpf(a, bounded);
    else return ::ldexp(a, bounded);
}

template <class T>
ALWAYS_INLINE T next_after(T a, T b) { return std::nextafter(a, b); }

ALWAYS_INLINE Half next_after(Half a, Half b) {
    const float from = value_of(a), to = value_of(b);
    if (from != from || to != to) return {0x7e00};
    if (from == to) return a;
    if (from == 0) return {std::uint16_t((b.bits & 0x8000) | 1)};
    return {std::uint16_t(a.bits + ((from < to) == (from > 0) ? 1 : -1))};
}

// As in NumPy, it looks away from zero, except in float16, where it looks upward.
template <class T>
ALWAYS_INLINE auto spacing(T stored) {
    const auto a = value_of(stored);
    using Value = decltype(+a);
    const Value toward = a < 0 && !std::is_same_v<T, Half> ? -infinity<Value>() : infinity<Value>();
    return std::fabs(a) < infinity<Value>() ? value_of(next_after(stored, convert<T>(toward))) - a : not_a_number<Value>();
}

SCALAR_FUNCTION(Exp, std::exp(a));
SCALAR_FUNCTION(Exp2, std::exp2(a));
SCALAR_FUNCTION(Expm1, std::expm1(a));
SCALAR_FUNCTION(Log, std::log(a));
SCALAR_FUNCTION(Log2, std::log2(a));
SCALAR_FUNCTION(Log10, std::log10(a));
SCALAR_FUNCTION(Log1p, std::log1p(a));
SCALAR_FUNCTION(Logaddexp, log_of_sum(a, b, T(1)));
SCALAR_FUNCTION(Logaddexp2, log_of_sum(a, b, T(0.6931471805599453)));
SCALAR_FUNCTION(Cbrt, std::cbrt(a));
SCALAR_FUNCTION(Sigmoid, sigmoid(a));
SCALAR_FUNCTION(Softplus, (a < 0 ? T(0) : a) + std::log1p(std::exp(-std::fabs(a))));
SCALAR_FUNCTION(Sin, std::sin(a));
SCALAR_FUNCTION(Cos, std::cos(a));
SCALAR_FUNCTION(Tan, std::tan(a));
SCALAR_FUNCTION(Arcsin, std::asin(a));
SCALAR_FUNCTION(Arccos, std::acos(a));
SCALAR_FUNCTION(Arctan, std::atan(a));
SCALAR_FUNCTION(Arctan2, std::atan2(a, b));
SCALAR_FUNCTION(Sinh, std::sinh(a));
SCALAR_FUNCTION(Cosh, std::cosh(a));
SCALAR_FUNCTION(Tanh, std::tanh(a));
SCALAR_FUNCTION(Arcsinh, std::asinh(a));
SCALAR_FUNCTION(Arccosh, std::acosh(a));
SCALAR_FUNCTION(Arctanh, std::atanh(a));
SCALAR_FUNCTION(Hypot, std::hypot(a, b));
SCALAR_FUNCTION(Deg2Rad, a * (T(3.141592653589793) / 180));
SCALAR_FUNCTION(Rad2Deg, a * (180 / T(3.141592653589793)));
SCALAR_FUNCTION(Trunc, std::trunc(a));
SCALAR_FUNCTION(Fmod, truncated_remainder(a, b));
SCALAR_FUNCTION(Fmax, a >= b || b != b ? a : b);
SCALAR_FUNCTION(Fmin, a <= b || b != b ? a : b);
SCALAR_FUNCTION(Heaviside, a != a ? a : a == 0 ? b : T(a > 0));
SCALAR_FUNCTION(Signbit, has_sign(a));
SCALAR_FUNCTION(Copysign, std::copysign(a, b));
SCALAR_FUNCTION(Nextafter, next_after(a, b));
SCALAR_FUNCTION(Spacing, spacing(a));
SCALAR_FUNCTION(Ldexp, scaled(a, b));
SCALAR_FUNCTION(Isinf, std::fabs(double(a)) == infinity<double>());
SCALAR_FUNCTION(Isfinite, std::fabs(double(a)) < infinity<double>());
SCALAR_FUNCTION(LeftShift, std::uint64_t(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0));
SCALAR_FUNCTION(RightShift, std::uint64_t(b) < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0));
SCALAR_FUNCTION(Gcd, T(greatest_divisor(magnitude(a), magnitude(b))));
SCALAR_FUNCTION(Lcm, a == 0 ? T(0) : T(magnitude(a) / greatest_divisor(magnitude(a), magnitude(b)) * magnitude(b)));
SCALAR_FUNCTION(BitwiseCount, std::uint8_t(__popcll(magnitude(a))));
