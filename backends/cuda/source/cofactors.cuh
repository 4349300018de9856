// The gradient of the determinant at diagonal matrices, differentiated along some directions. Each direction and the
// gradient itself take the place of one row, so every term is a small determinant times the rest of the diagonal.

template <class T>
ALWAYS_INLINE T plus_product(T sum, T a, T b) {
    if constexpr (IS_COMPLEX<T>) return ComplexAdd::apply(sum, ComplexMultiply::apply(a, b));
    else return sum + a * b;
}

// Of the rows from `ROW` on and the columns that are not in the set `taken`, by Laplace's expansion.
template <int ROW, class T, int SIZE>
T determinant(const T (&matrix)[SIZE][SIZE], unsigned taken) {
    if constexpr (ROW == SIZE) return convert<T>(1.0);
    else {
        T sum{};
        double sign = 1;
        for (int column = 0; column < SIZE; ++column) {
            if (taken >> column & 1) continue;
            const T entry = plus_product(T{}, convert<T>(sign), matrix[ROW][column]);
            sum = plus_product(sum, entry, determinant<ROW + 1>(matrix, taken | 1u << column));
            sign = -sign;
        }
        return sum;
    }
}

template <int SIZE>
ALWAYS_INLINE int occurrences(const index_t (&rows)[SIZE], index_t row) {
    int count = 0;
    for (const index_t each : rows) count += each == row;
    return count;
}

// `directions` are `COUNT` stacks of `size` elements each, in matrices of `n` rows.
template <class T, int COUNT>
void diagonal_cofactors(const double* diagonals, const T* directions, T* out, index_t size, index_t n) {
    index_t choices = 1;
    for (int k = 0; k < COUNT; ++k) choices *= n;
    for (const index_t i : grid_stride(size)) {
        const index_t matrix = i / (n * n), column = i % n;
        T total{};
        for (index_t choice = 0; choice < choices; ++choice) {
            index_t rows[COUNT + 1] = {i / n % n};
            for (index_t k = 1, rest = choice; k <= COUNT; ++k, rest /= n) rows[k] = rest % n;
            bool counts = occurrences(rows, column) == 1;
            for (const index_t row : rows) counts &= occurrences(rows, row) == 1;
            if (!counts) continue;
            T small[COUNT + 1][COUNT + 1];
            for (int c = 0; c <= COUNT; ++c) {
                small[0][c] = convert<T>(double(rows[c] == column));
                for (int r = 1; r <= COUNT; ++r)
                    small[r][c] = directions[(r - 1) * size + (matrix * n + rows[r]) * n + rows[c]];
            }
            double logarithm = 0;  // a running product could leave the range and come back
            for (index_t row = 0; row < n; ++row)
                if (occurrences(rows, row) == 0) logarithm += std::log(diagonals[matrix * n + row]);
            total = plus_product(total, convert<T>(std::exp(logarithm)), determinant<0>(small, 0));
        }
        out[i] = total;
    }
}
