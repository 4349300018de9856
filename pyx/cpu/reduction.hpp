// Reductions over the middle axis of a dense (outer, size, inner).
// data: input, output; or the operands of a tile program, with the output in place of the one that is reduced.

// Floats add up in double, so a float32 sum is as good as its final rounding in any order of addition.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

template <class Function, class Total, class T>
Total reduce_run(const T* values, index_t count, Total total) {
    // Independent totals hide the latency of the operation. Their number is the same for every instruction set.
    constexpr int WAYS = 128 / sizeof(Total);
    index_t done = 0;
    if (count >= 2 * WAYS) {
        Total totals[WAYS];
        for (int way = 0; way < WAYS; ++way) totals[way] = Total(value_of(values[way]));
        for (done = WAYS; done + WAYS <= count; done += WAYS)
            NOT_UNROLLED
        for (int way = 0; way < WAYS; ++way)
            totals[way] = Function::apply(totals[way], Total(value_of(values[done + way])));
        for (int way = 0; way < WAYS; ++way) total = Function::apply(total, totals[way]);
    }
    for (; done < count; ++done) total = Function::apply(total, Total(value_of(values[done])));
    return total;
}

// The input of a reduction: in memory, or computed by a tile program a piece at a time. The pieces are added in the
// same order either way, so the bits are the same.
struct Source {
    const char* memory;
    const TileRunner* runner = nullptr;

    // `rows` runs of `columns` elements, which start `stride` apart. Sets `stride` to their distance in the result.
    template <class T>
    const T* fetch(index_t start, index_t rows, index_t columns, index_t& stride) const {
        static_assert(TileRunner::SLOT_BYTES + MOST_STREAMED * sizeof(T) <= SCRATCH_BYTES);
        if (!runner) return reinterpret_cast<const T*>(memory) + start;
        T* piece = reinterpret_cast<T*>(thread_scratch() + TileRunner::SLOT_BYTES);
        const index_t runs = columns == stride ? 1 : rows, length = rows * columns / runs;
        for (index_t run = 0; run < runs; ++run, start += stride)
            runner->run(start, start + length, reinterpret_cast<char*>(piece + run * length));
        stride = columns;
        return piece;
    }
};

// Calls body(values, size, row stride, output position, columns) for each strip of columns of each chunk.
template <class T, class Body>
void for_each_strip(const Reduction& spec, const Source& source, const Body& body) {
    constexpr index_t STRIP = 1024, BATCH = 8192;
    const index_t strips = ceil_div(spec.inner, STRIP);
    const index_t elements = spec.size / spec.chunks * spec.inner / strips + 1;
    parallel_ranges(spec.outer * spec.chunks * strips, elements, [&](index_t begin, index_t end) {
        if (strips == 1 && spec.chunks == 1) {  // spares many short rows the divisions below
            index_t slab = spec.size * spec.inner;
            for (index_t row = begin, batch = ceil_div(BATCH, slab); row < end;) {
                const index_t stop = std::min(row + batch, end);
                for (const T* values = source.fetch<T>(row * slab, stop - row, slab, slab); row < stop; values += slab)
                    body(values, spec.size, spec.inner, row++ * spec.inner, spec.inner);
            }
            return;
        }
        for (index_t item = begin; item < end; ++item) {
            const index_t row = item / strips, column = item % strips * STRIP, chunk = row % spec.chunks;
            const index_t first = spec.size * chunk / spec.chunks, last = spec.size * (chunk + 1) / spec.chunks;
            const index_t start = (row / spec.chunks * spec.size + first) * spec.inner + column;
            index_t stride = spec.inner, columns = std::min(STRIP, spec.inner - column);
            const T* values = source.fetch<T>(start, last - first, columns, stride);
            body(values, last - first, stride, row * spec.inner + column, columns);
        }
    });
}

template <class Function, class T, class Total>
void reduce_with(const Reduction& spec, const Source& source, Total* output) {
    const bool is_last_axis = spec.inner == 1;
    for_each_strip<T>(spec, source, [=](const T* values, index_t size, index_t stride, index_t position,
                                          index_t columns) {
        Total* totals = output + position;
        if (is_last_axis) {
            *totals = reduce_run<Function>(values + 1, size - 1, Total(value_of(*values)));
            return;
        }
        for (index_t i = 0; i < columns; ++i) totals[i] = Total(value_of(values[i]));
        index_t row = 1;
        const auto add_rows = [&](auto rows) INLINE_LAMBDA {
            for (; row + rows <= size; row += rows) {
                const T* first = values + row * stride;
                INDEPENDENT_ITERATIONS
                for (index_t i = 0; i < columns; ++i) {
                    Total total = totals[i];
                    for (int k = 0; k < decltype(rows)::value; ++k)
                        total = Function::apply(total, Total(value_of(first[k * stride + i])));
                    totals[i] = total;
                }
            }
        };
        // Wide totals cost more to load and store than the values do.
        if constexpr (std::is_floating_point_v<T>) add_rows(std::integral_constant<int, 4>());
        add_rows(std::integral_constant<int, 1>());
    });
}

// NaN counts as the most extreme value, and the first of equals wins.
template <class Beats, class T>
ALWAYS_INLINE bool is_better(T later, T best) {
    return (Beats::apply(later, best) | (later != later)) & (best == best);
}

// Finds the extreme of each block with vectors, and looks for the position only in the best block.
template <class Extreme, class Beats, class T>
index_t first_extreme(const T* values, index_t size) {
    constexpr index_t BLOCK = 4096, GROUP = 32;
    T best = *values;
    index_t at = 0;
    for (index_t start = 0; start < size; start += BLOCK) {
        const T extreme = reduce_run<Extreme>(values + start, std::min(BLOCK, size - start), values[start]);
        if (is_better<Beats>(extreme, best)) best = extreme, at = start;
    }
    const auto is_it = [best](T value) INLINE_LAMBDA { return (value == best) | (value != value); };
    for (; at + GROUP < size; at += GROUP) {
        int found = 0;
        NOT_UNROLLED
        for (index_t i = 0; i < GROUP; ++i) found |= is_it(values[at + i]);
        if (found) break;
    }
    while (at + 1 < size && !is_it(values[at])) ++at;
    return at;
}

template <class Extreme, class Beats, class T>
void find_extreme(const Reduction& spec, const Source& source, std::int64_t* output) {
    constexpr index_t PARTS = 16;
    const bool is_last_axis = spec.inner == 1;
    if (is_last_axis && spec.outer < PARTS && spec.size >= PARTS * TASK_ELEMENTS) {
        for (index_t row = 0; row < spec.outer; ++row) {
            const T* values = reinterpret_cast<const T*>(source.memory) + row * spec.size;
            index_t found[PARTS];
            parallel_for(PARTS, [&](index_t part) {
                const index_t begin = spec.size * part / PARTS, end = spec.size * (part + 1) / PARTS;
                found[part] = begin + first_extreme<Extreme, Beats>(values + begin, end - begin);
            });
            output[row] = found[0];
            for (index_t at : found)
                if (is_better<Beats>(values[at], values[output[row]])) output[row] = at;
        }
        return;
    }
    for_each_strip<T>(spec, source, [=](const T* values, index_t size, index_t stride, index_t position,
                                          index_t columns) {
        std::int64_t* found = output + position;
        if (is_last_axis) {
            *found = first_extreme<Extreme, Beats>(values, size);
            return;
        }
        T best[1024];
        for (index_t i = 0; i < columns; ++i) best[i] = values[i], found[i] = 0;
        for (index_t row = 1; row < size; ++row) {
            values += stride;
            INDEPENDENT_ITERATIONS
            for (index_t i = 0; i < columns; ++i) {
                const bool better = is_better<Beats>(values[i], best[i]);
                best[i] = better ? values[i] : best[i];
                found[i] = better ? row : found[i];
            }
        }
    });
}

inline void reduce_source(const Reduction& spec, const Source& source, char* output) {
    const auto reduce = [&](auto element) {
        using T = decltype(element);
        using Value = std::conditional_t<std::is_same_v<T, Bool>, std::uint8_t, T>;
        if (dtype_of<T>() != spec.dtype) return;
        auto* positions = reinterpret_cast<std::int64_t*>(output);
        switch (spec.reducer) {
            case SUM: return reduce_with<Add, T>(spec, source, reinterpret_cast<Wide<T>*>(output));
            case PROD: return reduce_with<Multiply, T>(spec, source, reinterpret_cast<Wide<T>*>(output));
            case MAX: return reduce_with<Maximum, Value>(spec, source, reinterpret_cast<Value*>(output));
            case MIN: return reduce_with<Minimum, Value>(spec, source, reinterpret_cast<Value*>(output));
            case ARGMAX: return find_extreme<Maximum, Greater, Value>(spec, source, positions);
            case ARGMIN: return find_extreme<Minimum, Less, Value>(spec, source, positions);
        }
    };
    reduce(Bool());
    for_each_number(reduce);
}

inline void run_reduction(const Reduction& spec, const TileProgram* program, const LoopEntry* loops, char** data) {
    if (!program) return reduce_source(spec, {data[0]}, data[1]);
    const TileRunner runner(*program, loops, data);
    reduce_source(spec, {nullptr, &runner}, data[program->operands.size() - 1]);
}
