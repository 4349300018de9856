// Random numbers for one element, which depend on nothing but the key and its position.

struct Random {
    // Philox's counter has the position in 40 bits, and the number of blocks used in the next 24.
    std::uint64_t seed, sequence, counter, spare = 0;
    bool has_spare = false;

    ALWAYS_INLINE Random(const std::uint64_t* key, index_t position) : seed(key[0]), sequence(key[1]), counter(position) {}

    ALWAYS_INLINE std::uint64_t bits() {
        has_spare = !has_spare;
        if (!has_spare) return spare;
        std::uint32_t words[4] = {std::uint32_t(counter), std::uint32_t(counter >> 32), std::uint32_t(sequence),
                                  std::uint32_t(sequence >> 32)};
        philox(words, seed);
        counter += std::uint64_t(1) << 40;
        spare = std::uint64_t(words[3]) << 32 | words[2];
        return std::uint64_t(words[1]) << 32 | words[0];
    }

    // From 0 to `last`, without bias (Lemire, "Fast random integer generation in an interval", 2019).
    ALWAYS_INLINE std::uint64_t up_to(std::uint64_t last) {
        const std::uint64_t count = last + 1;
        if (count == 0) return bits();
        for (;;) {
            const unsigned __int128 product = static_cast<unsigned __int128>(bits()) * count;
            const std::uint64_t fraction = std::uint64_t(product);
            if (fraction >= count || fraction >= (0 - count) % count) return std::uint64_t(product >> 64);
        }
    }

    // From 0 up to but not including 1.
    template <class T = double>
    ALWAYS_INLINE T random() {
        return sizeof(T) == 4 ? T(std::uint32_t(bits() >> 40)) * T(0x1p-24) : T(bits() >> 11) * T(0x1p-53);
    }

    // A uniform draw as its distance from the nearer end, which is never 0, and whether that end is 1.
    // So both tails of what is made from it are fine-grained.
    template <class T>
    ALWAYS_INLINE std::pair<T, bool> tail() {
        const std::uint64_t word = bits();
        return {T(word | 1) * T(0x1p-65), bool(word & 1)};
    }

    template <class T = double>
    ALWAYS_INLINE T standard_exponential() {
        const auto draw = tail<T>();
        return draw.second ? -std::log(draw.first) : -std::log1p(-draw.first);
    }

    template <class T = double>
    ALWAYS_INLINE T standard_normal() {
        const T radius = std::sqrt(2 * standard_exponential<T>());
        return radius * std::cos(T(6.283185307179586) * random<T>());
    }

    template <class T>
    ALWAYS_INLINE T laplace() {
        const auto draw = tail<T>();
        return std::log(2 * draw.first) * (draw.second ? -1 : 1);
    }

    template <class T>
    ALWAYS_INLINE T logistic() {
        const auto draw = tail<T>();
        return std::log(draw.first / (1 - draw.first)) * (draw.second ? -1 : 1);
    }

    template <class T>
    ALWAYS_INLINE T gumbel() { return -std::log(standard_exponential<T>()); }

    // For a shape from 1 up (Marsaglia and Tsang, "A simple method for generating gamma variables", 2000).
    // The second test is theirs, arranged not to cancel. The first needs no shape, so NaN and infinity get out too.
    double large_gamma(double shape) {
        const double d = shape - 1.0 / 3, c = 1 / (3 * std::sqrt(d));
        for (;;) {
            const double x = standard_normal(), u = random(), t = c * x;
            if (t <= -1) continue;
            if (u < 1 - 0.0331 * x * x * x * x || std::log(u) < d * (3 * (std::log1p(t) - t + t * t * (0.5 - t / 3))))
                return d * ((1 + t) * (1 + t) * (1 + t));
        }
    }

    // A gamma draw is `first * exp(-second / shape)`, which underflows for a small shape.
    ALWAYS_INLINE std::pair<double, double> gamma_parts(double shape) {
        const double large = large_gamma(shape < 1 ? shape + 1 : shape);
        return {large, shape < 1 ? standard_exponential() : 0.0};
    }

    double standard_gamma(double shape) {
        const auto parts = gamma_parts(shape);
        return parts.first * std::exp(-parts.second / std::fabs(shape));  // the shape may be -0
    }

    double log_gamma(double shape) {
        const auto parts = gamma_parts(shape);
        return std::log(parts.first) - parts.second / shape;
    }

    // Two gamma draws with a common factor, such that they don't both underflow.
    std::pair<double, double> gamma_pair(double a, double b) {
        const auto x = gamma_parts(a), y = gamma_parts(b);
        const double least = std::fmin(std::fmin(a, b), 1.0);
        const double lead = (y.second * (least / b) - x.second * (least / a)) / least;
        return {x.first * std::exp(std::fmin(lead, 0.0)), y.first * std::exp(std::fmin(-lead, 0.0))};
    }

    double beta(double a, double b) {
        const auto draws = gamma_pair(a, b);
        return draws.first / (draws.first + draws.second);
    }

    double chisquare(double df) { return 2 * standard_gamma(df / 2); }

    double f(double dfnum, double dfden) {
        const auto draws = gamma_pair(dfnum / 2, dfden / 2);
        return draws.first / dfnum / (draws.second / dfden);
    }

    double standard_t(double df) {
        const double normal = standard_normal();
        return normal * std::sqrt(df / 2) * std::exp(-log_gamma(df / 2) / 2);
    }

    // The trials up to a success, where a failure has the chance exp(-rate).
    ALWAYS_INLINE double trials(double rate) { return std::floor(standard_exponential() / rate) + 1; }

    index_t geometric(double p) {
        const double count = trials(-std::log1p(-p));
        return count < 0x1p63 ? index_t(count) : index_t(~std::uint64_t(0) >> 1);
    }

    // Counts up to about this are found event by event.
    static constexpr double FEW = 10;

    // How many of n uniform numbers lie below p. The one whose rank is the mean is a beta draw, and it leaves
    // a like problem with about the square root of the mean (Devroye, "Non-uniform random variate generation", X.4).
    index_t binomial(index_t n, double p) {
        index_t count = 0, sign = 1;
        for (;;) {
            if (p > 0.5) {
                count += sign * n;
                sign = -sign;
                p = 1 - p;
            }
            if (!(n * p > FEW)) break;
            const index_t rank = index_t(n * p);
            const double value = beta(double(rank), double(n - rank + 1));
            if (value <= p) {
                count += sign * rank;
                n -= rank;
                p = (p - value) / (1 - value);
            } else {
                n = rank - 1;
                p /= value;
            }
        }
        if (!(p > 0)) return count;
        const double rate = -std::log1p(-p);
        for (double used = trials(rate); used <= n; used += trials(rate)) count += sign;
        return count;
    }

    // NumPy's bound on the mean: ten standard deviations below 2**63.
    static constexpr double LARGEST_MEAN = 9.223372006484771e18;

    // The events in a time. That whose rank is the mean comes at a gamma draw, and those before it are spread evenly.
    index_t poisson(double time) {
        index_t count = 0;
        if (time > LARGEST_MEAN) time = LARGEST_MEAN;
        while (time > FEW) {
            const index_t rank = index_t(time);
            const double moment = large_gamma(double(rank));
            if (moment > time) return count + binomial(rank - 1, time / moment);
            count += rank;
            time -= moment;
        }
        while ((time -= standard_exponential()) > 0) ++count;
        return count;
    }

    index_t negative_binomial(double n, double p) { return poisson(standard_gamma(n) * (1 - p) / p); }
};
