// Copies a matrix into a dense one with other sizes: what does not fit is dropped, and what is missing is zero.
// Rows of an odd size cannot be loaded in packs, but the target is stored in packs, which may span two rows.

template <class T, int WIDTH, class Index>
void resize_matrix(const T* from, T* to, index_t rows, index_t columns, index_t row_stride, index_t count,
                   index_t new_columns) {
    for (const index_t pack : grid_stride(ceil_div(count, WIDTH))) {
        const index_t first = pack * WIDTH;
        index_t row = Index(first) / Index(new_columns), column = first - row * new_columns;
        Pack<T, WIDTH> values;
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) {
            values[lane] = row < rows && column < columns ? from[row * row_stride + column] : T();
            if (++column == new_columns) column = 0, ++row;
        }
        if (count - first >= WIDTH) store(to + first, values);
        else store_apart(to + first, values, 1, count - first);
    }
}
