// The transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
// A tile of 6x6 inputs gives 4x4 outputs with 36 products, where the direct kernel takes 144.

using Pack = Vec<float>;
constexpr int POINTS = 36;
constexpr index_t LINE_FLOATS = 16;  // of padding, which keeps the 36 planes out of each other's cache sets

// The interpolation points are 0, infinity, +-NEAR and +-FAR. These give about a quarter of the error of the paper's 1
// and 2, and their powers are exact in a float.
constexpr float NEAR = 0.625f, NEAR2 = NEAR * NEAR, NEAR3 = NEAR2 * NEAR;
constexpr float FAR = 1.5f, FAR2 = FAR * FAR, FAR3 = FAR2 * FAR;
// The inverses of the Lagrange polynomials' denominators.
constexpr float AT_ZERO = 1 / (NEAR2 * FAR2), AT_NEAR = 0.5f / (NEAR2 * (NEAR2 - FAR2)),
                AT_FAR = 0.5f / (FAR2 * (FAR2 - NEAR2));

ALWAYS_INLINE Pack plus_times(Pack sum, float factor, Pack value) { return multiply_add(splat(factor), value, sum); }

// Each rule is one of the matrices B', G, A', A and G' applied to a column.
struct InputRule {
    static constexpr int FROM = 6, TO = 6;
    static ALWAYS_INLINE void apply(const Pack* d, Pack* r) {
        const Pack even = plus_times(d[4], -FAR2, d[2]), odd = plus_times(d[3], -FAR2, d[1]);
        const Pack far_even = plus_times(d[4], -NEAR2, d[2]), far_odd = plus_times(d[3], -NEAR2, d[1]);
        r[0] = plus_times(even, -NEAR2, plus_times(d[2], -FAR2, d[0]));
        r[1] = plus_times(even, NEAR, odd), r[2] = plus_times(even, -NEAR, odd);
        r[3] = plus_times(far_even, FAR, far_odd), r[4] = plus_times(far_even, -FAR, far_odd);
        r[5] = plus_times(plus_times(d[5], -FAR2, d[3]), -NEAR2, odd);
    }
};

struct WeightRule {
    static constexpr int FROM = 3, TO = 6;
    static ALWAYS_INLINE void apply(const Pack* w, Pack* r) {
        const Pack ends = plus_times(w[0] * AT_NEAR, AT_NEAR * NEAR2, w[2]);
        const Pack far_ends = plus_times(w[0] * AT_FAR, AT_FAR * FAR2, w[2]);
        r[0] = w[0] * AT_ZERO, r[5] = w[2];
        r[1] = plus_times(ends, AT_NEAR * NEAR, w[1]), r[2] = plus_times(ends, -AT_NEAR * NEAR, w[1]);
        r[3] = plus_times(far_ends, AT_FAR * FAR, w[1]), r[4] = plus_times(far_ends, -AT_FAR * FAR, w[1]);
    }
};

struct OutputRule {
    static constexpr int FROM = 6, TO = 4;
    static ALWAYS_INLINE void apply(const Pack* m, Pack* r) {
        const Pack sum = m[1] + m[2], gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
        r[0] = m[0] + sum + far_sum, r[1] = plus_times(gap * NEAR, FAR, far_gap);
        r[2] = plus_times(sum * NEAR2, FAR2, far_sum), r[3] = plus_times(plus_times(m[5], NEAR3, gap), FAR3, far_gap);
    }
};

struct OutputGradientRule {
    static constexpr int FROM = 4, TO = 6;
    static ALWAYS_INLINE void apply(const Pack* y, Pack* r) {
        const Pack even = plus_times(y[0], NEAR2, y[2]), odd = plus_times(y[1], NEAR2, y[3]);
        const Pack far_even = plus_times(y[0], FAR2, y[2]), far_odd = plus_times(y[1], FAR2, y[3]);
        r[0] = y[0], r[5] = y[3];
        r[1] = plus_times(even, NEAR, odd), r[2] = plus_times(even, -NEAR, odd);
        r[3] = plus_times(far_even, FAR, far_odd), r[4] = plus_times(far_even, -FAR, far_odd);
    }
};

struct WeightGradientRule {
    static constexpr int FROM = 6, TO = 3;
    static ALWAYS_INLINE void apply(const Pack* u, Pack* r) {
        const Pack sum = u[1] + u[2], far_sum = u[3] + u[4];
        r[0] = plus_times(plus_times(u[0] * AT_ZERO, AT_NEAR, sum), AT_FAR, far_sum);
        r[1] = plus_times((u[1] - u[2]) * (AT_NEAR * NEAR), AT_FAR * FAR, u[3] - u[4]);
        r[2] = plus_times(plus_times(u[5], AT_NEAR * NEAR2, sum), AT_FAR * FAR2, far_sum);
    }
};

// Applies a rule along both axes of a square. read(i) gives its elements in C order, and write(i, value) takes them.
template <class Rule, class Read, class Write>
ALWAYS_INLINE void transform(Read read, Write write) {
    Pack middle[Rule::TO][Rule::FROM], from[Rule::FROM], to[Rule::TO];
    NOT_UNROLLED
    for (int column = 0; column < Rule::FROM; ++column) {
        UNROLLED
        for (int row = 0; row < Rule::FROM; ++row) from[row] = read(row * Rule::FROM + column);
        Rule::apply(from, to);
        UNROLLED
        for (int row = 0; row < Rule::TO; ++row) middle[row][column] = to[row];
    }
    NOT_UNROLLED
    for (int row = 0; row < Rule::TO; ++row) {
        Rule::apply(middle[row], to);
        UNROLLED
        for (int column = 0; column < Rule::TO; ++column) write(row * Rule::TO + column, to[column]);
    }
}
