// Copies squares of 32 by 32 through shared memory, so that reads and writes both run along memory.
// `rows` has stride 1 in the target, and `columns` in the source. A block has 256 threads.

template <class T, int BATCH>
void transpose(const T* from, T* to, Indices<BATCH> batch, Indices<BATCH> from_strides, Indices<BATCH> to_strides,
               index_t rows, index_t row_stride, index_t columns, index_t column_stride) {
    __shared__ T square[32][33];  // the extra column keeps a column's elements in different banks
    const index_t down = ceil_div(rows, 32), across = ceil_div(columns, 32);
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32;
    for (const index_t block : block_stride(batch.product() * down * across)) {
        const auto place = unravel(block / (down * across), batch);
        const index_t row = block / across % down * 32, column = block % across * 32;
        const T* source = from + dot(place, from_strides) + row * row_stride + column;
        T* target = to + dot(place, to_strides) + column * column_stride + row;
        for (int line = first; line < 32; line += 8)
            if (row + line < rows && column + lane < columns) square[line][lane] = source[line * row_stride + lane];
        __syncthreads();
        for (int line = first; line < 32; line += 8)
            if (column + line < columns && row + lane < rows) target[line * column_stride + lane] = square[lane][line];
        __syncthreads();
    }
}
