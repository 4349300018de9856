// The complex functions, with NumPy's results. Where it has a formula of its own, this has the same one. Where it asks
// the C library, this works in double and follows Annex G of the C standard at zeros, cuts, infinities and NaN.

namespace complex {

using Wide = Complex<double>;
constexpr double LN_2 = 0.6931471805599453, HALF_PI = 1.5707963267948966;
// Between these, a square neither overflows nor underflows.
constexpr double SMALL = 0x1p-500, LARGE = 0x1p500;

template <class T> ALWAYS_INLINE bool is_infinite(T x) { return std::fabs(x) == infinity<T>(); }
template <class T> ALWAYS_INLINE bool is_finite(T x) { return std::fabs(x) < infinity<T>(); }
template <class T> ALWAYS_INLINE bool has_infinity(Complex<T> z) { return is_infinite(z.real) || is_infinite(z.imag); }
template <class T> ALWAYS_INLINE bool has_nan(Complex<T> z) { return z.real != z.real || z.imag != z.imag; }
template <class T> ALWAYS_INLINE bool is_zero(Complex<T> z) { return z.real == 0 && z.imag == 0; }
template <class T> ALWAYS_INLINE Complex<T> undefined() { return {not_a_number<T>(), not_a_number<T>()}; }
ALWAYS_INLINE Wide times_i(Wide z) { return {-z.imag, z.real}; }
ALWAYS_INLINE Wide over_i(Wide z) { return {z.imag, -z.real}; }
ALWAYS_INLINE double larger_part(Wide z) { return std::fmax(std::fabs(z.real), std::fabs(z.imag)); }

template <class T>
ALWAYS_INLINE Complex<T> scale(Complex<T> z, double factor) { return {z.real * T(factor), z.imag * T(factor)}; }

template <class T>
ALWAYS_INLINE Complex<T> multiply(Complex<T> a, Complex<T> b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// Smith's method, which squares nothing.
template <class T>
Complex<T> divide(Complex<T> a, Complex<T> b) {
    if (is_zero(b)) return {a.real / T(0), a.imag / T(0)};
    if (std::fabs(b.real) >= std::fabs(b.imag)) {
        const T ratio = b.imag / b.real, factor = 1 / (b.real + b.imag * ratio);
        return {(a.real + a.imag * ratio) * factor, (a.imag - a.real * ratio) * factor};
    }
    const T ratio = b.real / b.imag, factor = 1 / (b.imag + b.real * ratio);
    return {(a.real * ratio + a.imag) * factor, (a.imag * ratio - a.real) * factor};
}

// The real parts decide, and then the imaginary ones.
template <bool OR_EQUAL, class T>
ALWAYS_INLINE bool is_before(Complex<T> a, Complex<T> b) {
    if (a.real == b.real) return OR_EQUAL ? a.imag <= b.imag : a.imag < b.imag;
    return a.real < b.real && !has_nan(a) && !has_nan(b);
}

template <class T>
Complex<T> sign(Complex<T> z) {
    const T length = std::hypot(z.real, z.imag);
    if (is_infinite(z.real) && is_infinite(z.imag)) return undefined<T>();
    if (is_infinite(z.real)) return {std::copysign(T(1), z.real), 0};
    if (is_infinite(length)) return {0, std::copysign(T(1), z.imag)};
    return length == 0 ? Complex<T>{0, 0} : Complex<T>{z.real / length, z.imag / length};
}

inline Wide sqrt(Wide z) {
    const double x = z.real, y = z.imag, larger = larger_part(z);
    if (is_infinite(y)) return {infinity<double>(), y};
    if (is_zero(z)) return {0, y};
    const double unit = larger > LARGE ? 2 : larger < SMALL ? 0x1p-100 : 1;
    const Wide scaled = scale(z, 1 / (unit * unit));
    const double root = unit * std::sqrt((std::fabs(scaled.real) + std::hypot(scaled.real, scaled.imag)) / 2);
    return x < 0 ? Wide{std::fabs(y) / (2 * root), std::copysign(root, y)} : Wide{root, y / (2 * root)};
}

inline double log_of_length(Wide z) {
    const double larger = larger_part(z), smaller = std::fmin(std::fabs(z.real), std::fabs(z.imag));
    if (larger > 0.5 && larger < 2 && !has_nan(z)) return std::log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2;
    const double doublings = larger > LARGE ? -1 : larger < SMALL ? 100 : 0;
    const Wide scaled = scale(z, larger > LARGE ? 0.5 : larger < SMALL ? 0x1p100 : 1);
    return std::log(std::hypot(scaled.real, scaled.imag)) - doublings * LN_2;
}

inline Wide log(Wide z) { return {log_of_length(z), std::atan2(z.imag, z.real)}; }

// `share * exp(x) * (cos(y) + i sin(y))`, whose parts may be finite although `exp(x)` is not.
inline Wide spiral(double x, double y, double share) {
    if (!is_finite(y) && is_infinite(x)) return x < 0 ? Wide{0, 0} : Wide{x, not_a_number<double>()};
    const int factors = x > 700 ? 4 : 1;
    const double growth = std::exp(x / factors);
    Wide result = scale(Wide{std::cos(y), std::sin(y)}, share * growth);
    for (int count = 1; count < factors; ++count) result = scale(result, growth);
    return {result.real, y == 0 ? y : result.imag};
}

inline Wide exp(Wide z) { return spiral(z.real, z.imag, 1); }

// `cosh(z)`, or if `is_odd` `sinh(z)`.
inline Wide hyperbolic(Wide z, bool is_odd) {
    const double x = std::fabs(z.real), y = z.imag, side = std::copysign(1.0, z.real);
    const auto times = [](double a, double b) { return a == 0 && b != b ? a : b == 0 && a != a ? b : a * b; };
    const double odd = std::sinh(x), even = std::cosh(x);
    const Wide right = x > 700 ? spiral(x, y, 0.5)
                               : Wide{times(is_odd ? odd : even, std::cos(y)), times(is_odd ? even : odd, std::sin(y))};
    return is_odd ? Wide{side * right.real, right.imag} : Wide{right.real, side * right.imag};
}

inline Wide sinh(Wide z) { return hyperbolic(z, true); }
inline Wide cosh(Wide z) { return hyperbolic(z, false); }

inline Wide tanh(Wide z) {
    const double x = z.real, y = z.imag, sine = std::sin(y), cosine = std::cos(y);
    if (!is_finite(y)) return is_infinite(x) ? Wide{std::copysign(1.0, x), 0} : Wide{x == 0 ? x : sine, sine};
    if (std::fabs(x) > 22) return {std::copysign(1.0, x), 4 * sine * cosine * std::exp(-2 * std::fabs(x))};
    const double odd = std::sinh(x), divisor = odd * odd + cosine * cosine;
    return {odd * std::cosh(x) / divisor, y == 0 ? y : sine * cosine / divisor};
}

// `asin(z)`, or if `is_cosine` `acos(z)`, by Kahan's formulas.
inline Wide arc(Wide z, bool is_cosine) {
    const double x = z.real, y = z.imag;
    double angle, height;
    if (larger_part(z) > LARGE) {
        angle = is_cosine ? std::atan2(std::fabs(y), x) : std::atan2(x, std::fabs(y));
        height = log_of_length(z) + LN_2;
    } else {
        const Wide below = sqrt({1 - x, -y}), above = sqrt({1 + x, y});
        angle = is_cosine ? 2 * std::atan2(below.real, above.real) : std::atan2(x, multiply(below, above).real);
        height = std::asinh(below.real * above.imag - below.imag * above.real);
    }
    if (x == 0) angle = is_cosine ? HALF_PI : x;
    return {angle, std::copysign(height, is_cosine ? -y : y)};
}

inline Wide asin(Wide z) { return arc(z, false); }
inline Wide acos(Wide z) { return arc(z, true); }

inline Wide acosh(Wide z) {
    const Wide turned = acos(z);
    return {std::fabs(turned.imag), std::copysign(turned.real, z.imag)};
}

inline Wide atanh(Wide z) {
    const double x = std::fabs(z.real), y = z.imag, far_angle = y != y ? y : std::copysign(HALF_PI, y);
    if (has_infinity(z)) return {std::copysign(0.0, z.real), far_angle};
    if (x == 0) return {z.real, std::atan(y)};
    if (has_nan(z)) return undefined<double>();
    if (larger_part(z) > LARGE) {
        const double half = std::hypot(x / 2, y / 2);
        return {z.real / half / half / 4, far_angle};
    }
    const double real = x == 1 && std::fabs(y) < SMALL ? (LN_2 - std::log(std::fabs(y))) / 2
                                                       : std::log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
    return {std::copysign(real, z.real), std::atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

inline Wide sin(Wide z) { return over_i(sinh(times_i(z))); }
inline Wide cos(Wide z) { return cosh(times_i(z)); }
inline Wide tan(Wide z) { return over_i(tanh(times_i(z))); }
inline Wide asinh(Wide z) { return over_i(asin(times_i(z))); }
inline Wide atan(Wide z) { return over_i(atanh(times_i(z))); }

template <Wide (*FUNCTION)(Wide), class T>
ALWAYS_INLINE T widely(T z) { return convert<T>(FUNCTION(convert<Wide>(z))); }

template <class T>
Complex<T> expm1(Complex<T> z) {
    const T sine = std::sin(z.imag / 2);
    return {std::expm1(z.real) * std::cos(z.imag) - 2 * sine * sine, std::exp(z.real) * std::sin(z.imag)};
}

template <class T>
Complex<T> log1p(Complex<T> z) { return {std::log(std::hypot(z.real + 1, z.imag)), std::atan2(z.imag, z.real + 1)}; }

// C's product, in which an infinite factor gives an infinity even if its other part is NaN.
template <class T>
Complex<T> multiply_infinities(Complex<T> a, Complex<T> b) {
    const Complex<T> plain = multiply(a, b);
    const bool overflows = has_infinity(scale(a, b.real)) || has_infinity(scale(a, b.imag));
    if (plain.real == plain.real || plain.imag == plain.imag || !(overflows || has_infinity(a) || has_infinity(b)))
        return plain;
    const auto direction = [](Complex<T> z) {
        const auto part = [&](T x) { return has_infinity(z) || x != x ? std::copysign(T(is_infinite(x)), x) : x; };
        return Complex<T>{part(z.real), part(z.imag)};
    };
    return scale(multiply(direction(a), direction(b)), infinity<double>());
}

template <class T>
Complex<T> power(Complex<T> base, Complex<T> exponent) {
    const Complex<T> one{1, 0};
    if (is_zero(exponent)) return one;
    if (is_zero(base)) return exponent.real > 0 ? Complex<T>{0, 0} : undefined<T>();
    if (exponent.imag != 0 || !(std::fabs(exponent.real) < 100) || exponent.real != std::floor(exponent.real))
        return widely<exp>(multiply_infinities(exponent, widely<log>(base)));
    const int whole = int(exponent.real);
    if (whole == 1) return base;
    if (whole == 2 || whole == 3) return multiply(base, whole == 2 ? base : multiply(base, base));
    Complex<T> result = one;
    for (int rest = whole < 0 ? -whole : whole; rest != 0; rest >>= 1, base = multiply(base, base))
        if (rest & 1) result = multiply(result, base);
    return whole < 0 ? divide(one, result) : result;
}

}  // namespace complex

SCALAR_FUNCTION(ComplexAdd, (T{a.real + b.real, a.imag + b.imag}));
SCALAR_FUNCTION(ComplexSubtract, (T{a.real - b.real, a.imag - b.imag}));
SCALAR_FUNCTION(ComplexMultiply, complex::multiply(a, b));
SCALAR_FUNCTION(ComplexDivide, complex::divide(a, b));
SCALAR_FUNCTION(ComplexPower, complex::power(a, b));
SCALAR_FUNCTION(ComplexSquare, complex::multiply(a, a));
SCALAR_FUNCTION(ComplexNegative, (T{-a.real, -a.imag}));
SCALAR_FUNCTION(ComplexConjugate, (T{a.real, -a.imag}));
SCALAR_FUNCTION(ComplexAbsolute, std::hypot(a.real, a.imag));
SCALAR_FUNCTION(ComplexSign, complex::sign(a));
SCALAR_FUNCTION(ComplexRint, (T{std::rint(a.real), std::rint(a.imag)}));
SCALAR_FUNCTION(ComplexIsinf, complex::has_infinity(a));
SCALAR_FUNCTION(ComplexIsfinite, complex::is_finite(a.real) && complex::is_finite(a.imag));
SCALAR_FUNCTION(ComplexEqual, a.real == b.real && a.imag == b.imag);
SCALAR_FUNCTION(ComplexNotEqual, a.real != b.real || a.imag != b.imag);
SCALAR_FUNCTION(ComplexLess, complex::is_before<false>(a, b));
SCALAR_FUNCTION(ComplexLessEqual, complex::is_before<true>(a, b));
SCALAR_FUNCTION(ComplexGreater, complex::is_before<false>(b, a));
SCALAR_FUNCTION(ComplexGreaterEqual, complex::is_before<true>(b, a));
SCALAR_FUNCTION(ComplexMaximum, complex::has_nan(a) || complex::is_before<true>(b, a) ? a : b);
SCALAR_FUNCTION(ComplexMinimum, complex::has_nan(a) || complex::is_before<true>(a, b) ? a : b);
SCALAR_FUNCTION(ComplexFmax, complex::has_nan(b) || complex::is_before<true>(b, a) ? a : b);
SCALAR_FUNCTION(ComplexFmin, complex::has_nan(b) || complex::is_before<true>(a, b) ? a : b);
SCALAR_FUNCTION(ComplexSqrt, complex::widely<complex::sqrt>(a));
SCALAR_FUNCTION(ComplexExp, complex::widely<complex::exp>(a));
SCALAR_FUNCTION(ComplexExp2, complex::widely<complex::exp>(complex::scale(a, complex::LN_2)));
SCALAR_FUNCTION(ComplexExpm1, complex::expm1(a));
SCALAR_FUNCTION(ComplexLog, complex::widely<complex::log>(a));
SCALAR_FUNCTION(ComplexLog2, complex::scale(complex::widely<complex::log>(a), 1.4426950408889634));
SCALAR_FUNCTION(ComplexLog10, complex::scale(complex::widely<complex::log>(a), 0.4342944819032518));
SCALAR_FUNCTION(ComplexLog1p, complex::log1p(a));
SCALAR_FUNCTION(ComplexSin, complex::widely<complex::sin>(a));
SCALAR_FUNCTION(ComplexCos, complex::widely<complex::cos>(a));
SCALAR_FUNCTION(ComplexTan, complex::widely<complex::tan>(a));
SCALAR_FUNCTION(ComplexSinh, complex::widely<complex::sinh>(a));
SCALAR_FUNCTION(ComplexCosh, complex::widely<complex::cosh>(a));
SCALAR_FUNCTION(ComplexTanh, complex::widely<complex::tanh>(a));
SCALAR_FUNCTION(ComplexArcsin, complex::widely<complex::asin>(a));
SCALAR_FUNCTION(ComplexArccos, complex::widely<complex::acos>(a));
SCALAR_FUNCTION(ComplexArctan, complex::widely<complex::atan>(a));
SCALAR_FUNCTION(ComplexArcsinh, complex::widely<complex::asinh>(a));
SCALAR_FUNCTION(ComplexArccosh, complex::widely<complex::acosh>(a));
SCALAR_FUNCTION(ComplexArctanh, complex::widely<complex::atanh>(a));
