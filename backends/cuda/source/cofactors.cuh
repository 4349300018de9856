// The gradient of the determinant, and its derivatives at diagonal matrices.

template <class T>
ALWAYS_INLINE T plus_product(T sum, T a, T b) {
    if constexpr (IS_COMPLEX<T>) return ComplexAdd::apply(sum, ComplexMultiply::apply(a, b));
    else return sum + a * b;
}

template <class T>
ALWAYS_INLINE T quotient(T a, T b) {
    if constexpr (IS_COMPLEX<T>) return ComplexDivide::apply(a, b);
    else return a / b;
}

template <class T>
ALWAYS_INLINE double magnitude(T a) {
    if constexpr (IS_COMPLEX<T>) return std::hypot(a.real, a.imag);
    else return std::fabs(a);
}

// The determinant times the transposed inverse, by Gauss-Jordan elimination with a block for each matrix. Near a
// singular matrix both factors are mostly rounding error, which cancels only because they come from the same pivots.
// The result is not finite where that cannot be done. `work` has `n` rows of `2 * n` for each matrix.
template <class T>
void eliminated_cofactors(const T* matrices, T* out, T* work, index_t count, index_t n) {
    const index_t width = 2 * n;
    const T minus_one = convert<T>(-1.0);
    for (const index_t matrix : block_stride(count)) {
        T* rows = work + matrix * n * width;
        for (index_t i = threadIdx.x; i < n * width; i += blockDim.x) {
            const index_t row = i / width, column = i % width;
            rows[i] = column < n ? matrices[(matrix * n + row) * n + column] : convert<T>(double(column - n == row));
        }
        __syncthreads();
        T phase = convert<T>(1.0);
        double logarithm = 0;  // a running product could leave the range and come back
        for (index_t k = 0; k < n; ++k) {
            index_t best = k;
            double largest = magnitude(rows[k * width + k]);
            for (index_t row = k + 1; row < n; ++row) {
                const double size = magnitude(rows[row * width + k]);
                if (size > largest) best = row, largest = size;
            }
            const T pivot = rows[best * width + k];
            phase = plus_product(T{}, phase, quotient(pivot, convert<T>(best == k ? largest : -largest)));
            logarithm += std::log(largest);
            __syncthreads();
            for (index_t column = k + threadIdx.x; column < width; column += blockDim.x) {
                const T chosen = rows[best * width + column];
                rows[best * width + column] = rows[k * width + column];
                rows[k * width + column] = quotient(chosen, pivot);
            }
            __syncthreads();
            const index_t columns = width - k - 1;
            for (index_t i = threadIdx.x; i < n * columns; i += blockDim.x) {
                const index_t row = i / columns, column = k + 1 + i % columns;
                if (row == k) continue;
                const T factor = plus_product(T{}, minus_one, rows[row * width + k]);
                rows[row * width + column] = plus_product(rows[row * width + column], factor, rows[k * width + column]);
            }
            __syncthreads();
        }
        const double size = std::exp(logarithm);
        const T whole = plus_product(T{}, phase, convert<T>(size < 0x1p-1022 ? not_a_number<double>() : size));
        for (index_t i = threadIdx.x; i < n * n; i += blockDim.x)
            out[matrix * n * n + i] = plus_product(T{}, whole, rows[i % n * width + n + i / n]);
    }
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

// Differentiated along some directions. Each of them and the gradient itself take the place of one row, so every term
// is a small determinant times the rest of the diagonal.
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
