// The mask of a square matrix's lower triangle, or of its diagonal.

inline void triangle(Bool* mask, index_t size, bool diagonal_only) {
    for (const index_t i : grid_stride(size * size)) mask[i] = {diagonal_only ? i / size == i % size : i / size >= i % size};
}
