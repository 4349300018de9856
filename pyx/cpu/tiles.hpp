// The tile interpreter: runs a short program of elementwise loops over pieces that fit the L1 cache.
// data: one pointer for each operand of the program.

enum class Access : char { CONTIGUOUS, UNIFORM, STRIDED };

inline Access access_of(const TileOperand& operand, const std::vector<index_t>& shape) {
    bool contiguous = true, uniform = true;
    index_t dense_stride = 1;
    for (int axis = int(shape.size()) - 1; axis >= 0; dense_stride *= shape[axis--]) {
        contiguous &= operand.strides[axis] == dense_stride;
        uniform &= operand.strides[axis] == 0;
    }
    return contiguous ? Access::CONTIGUOUS : uniform && !operand.is_output ? Access::UNIFORM : Access::STRIDED;
}

// With a step that it knows, the compiler loads whole vectors and permutes them.
template <int STEP, class T>
ALWAYS_INLINE void read_every(T* to, const T* from, index_t count) {
    INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < count; ++i) to[i] = from[i * STEP];
}

template <class T>
ALWAYS_INLINE void copy_run(T* to, index_t to_stride, const T* from, index_t from_stride, index_t count) {
    if (to_stride == 1 && from_stride == 1) {
        INDEPENDENT_ITERATIONS
        for (index_t i = 0; i < count; ++i) to[i] = from[i];
    } else if (to_stride == 1 && from_stride == 0) {
        const T value = *from;
        for (index_t i = 0; i < count; ++i) to[i] = value;
    } else if (to_stride == 1 && from_stride == -1) {
        read_every<-1>(to, from, count);
    } else if (to_stride == 1 && from_stride == 2) {
        read_every<2>(to, from, count);
    } else if (to_stride == 1 && from_stride == -2) {
        for (index_t i = 0; i < count; ++i) to[count - 1 - i] = from[2 * (i + 1 - count)];
    } else {
        UNROLLED_BY_FOUR
        for (index_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
    }
}

// Moves `count` elements between a tile and a strided operand, from the position `start` on.
template <class T>
void exchange_tile(const TileOperand& operand, const std::vector<index_t>& shape, const index_t* start, T* memory,
                   T* tile, index_t count) {
    const int last = int(shape.size()) - 1;
    const index_t* strides = operand.strides.data();
    index_t index[MAX_DIMS];
    for (int axis = 0; axis < last; ++axis) memory += (index[axis] = start[axis]) * strides[axis];
    for (index_t column = start[last];; column = 0) {
        const index_t run = std::min(count, shape[last] - column);
        if (operand.is_output) copy_run(memory + column * strides[last], strides[last], tile, 1, run);
        else copy_run(tile, 1, memory + column * strides[last], strides[last], run);
        tile += run;
        if ((count -= run) == 0) return;
        int axis = last - 1;
        for (; ++index[axis] == shape[axis]; index[axis--] = 0) memory -= (shape[axis] - 1) * strides[axis];
        memory += strides[axis];
    }
}

class TileRunner {
public:
    TileRunner(const TileProgram& program, const LoopEntry* loops, char** data)
        : program_(program), loops_(loops), data_(data), operands_(int(program.operands.size())) {
        int widest = 4;
        for (int slot = 0; slot < operands_; ++slot) {
            access_[slot] = access_of(program.operands[slot], program.shape);
            any_strided_ |= access_[slot] == Access::STRIDED;
            if (access_[slot] == Access::CONTIGUOUS) contiguous_[contiguous_count_++] = slot;
            widest = std::max(widest, program.operands[slot].itemsize);
        }
        for (index_t axis_size : program.shape) size *= axis_size;
        tile = std::clamp<index_t>(L1_BYTES / (widest * program.slots) / 64 * 64, MIN_TILE, MAX_TILE);
        const index_t steps = index_t(program.instructions.size());
        if (steps == 1 && operands_ == 2 && access_[0] == Access::STRIDED && access_[1] == Access::CONTIGUOUS) {
            const int loop = program.instructions[0].loop;
            only_gathers_ = loop < FIRST_BORROWED && std::strcmp(loops[loop].name, "cast") == 0 &&
                            loops[loop].inputs[0] == loops[loop].output;
        }
        if (steps > 2 && size >= PREFETCHED_FROM) prefetches_ = ceil_div(tile, 16 * steps) * 16;
    }

    // The last operand goes to `diverted` instead, if that is given.
    void run(index_t begin, index_t end, char* diverted = nullptr) const {
        if (suits_chain(program_)) return run_chain(program_, data_, begin, end, diverted);
        char* slots[MAX_TILE_SLOTS];
        if (only_gathers_) {
            slots[0] = diverted ? diverted : address(1, begin);
            return exchange(false, slots, begin, end - begin);
        }
        char* scratch = thread_scratch();
        // The extra cache line keeps the slots out of each other's cache sets.
        const index_t slot_bytes = tile * program_.slot_itemsize + 64;
        for (int slot = 0; slot < program_.slots; ++slot) slots[slot] = scratch + slot * slot_bytes;
        for (int slot = 0; slot < operands_; ++slot)
            if (access_[slot] == Access::UNIFORM) fill(slot, slots[slot], std::min(tile, end - begin));
        for (index_t start = begin; start < end; start += tile) {
            const index_t count = std::min(tile, end - start);
            for (int i = 0; i < contiguous_count_; ++i) slots[contiguous_[i]] = address(contiguous_[i], start);
            if (diverted) slots[operands_ - 1] = diverted + (start - begin) * program_.operands.back().itemsize;
            if (any_strided_) exchange(false, slots, start, count);
            index_t fetched = 0;
            for (const TileInstruction& step : program_.instructions) {
                if (prefetches_ && fetched < tile) prefetch(start + tile + fetched), fetched += prefetches_;
                run_loop(loops_, step.loop, slots[step.out], slots[step.a], slots[step.b], slots[step.c], count);
            }
            if (any_strided_) exchange(true, slots, start, count);
        }
    }

    static constexpr index_t SLOT_BYTES = 5 << 18;  // of a thread's scratch space
    index_t size = 1, tile;

private:
    static constexpr index_t L1_BYTES = 24 << 10, MIN_TILE = 256, MAX_TILE = 960, PREFETCHED_FROM = 1 << 16;
    static_assert(MAX_TILE_SLOTS * (MIN_TILE * 16 + 64) + 4 * L1_BYTES <= SLOT_BYTES);

    char* address(int slot, index_t position) const {
        return data_[slot] + position * program_.operands[slot].itemsize;
    }

    // A long program touches memory in bursts. Asking for a piece of the next tile before each instruction lets the
    // transfers overlap the arithmetic.
    ALWAYS_INLINE void prefetch(index_t position) const {
        if (position + prefetches_ > size) return;
        for (int i = 0; i < contiguous_count_; ++i) {
            const char *line = address(contiguous_[i], position),
                       *end = address(contiguous_[i], position + prefetches_);
            for (; line < end; line += 64) __builtin_prefetch(line, 0, 2);
        }
    }

    void fill(int slot, char* to, index_t count) const {
        with_width(program_.operands[slot].itemsize, [&](auto bits) {
            using T = decltype(bits);
            copy_run(reinterpret_cast<T*>(to), 1, reinterpret_cast<T*>(data_[slot]), 0, count);
        });
    }

    void exchange(bool outputs, char** slots, index_t start, index_t count) const {
        index_t index[MAX_DIMS];
        for (int axis = int(program_.shape.size()) - 1; axis >= 0; start /= program_.shape[axis--])
            index[axis] = start % program_.shape[axis];
        for (int slot = 0; slot < operands_; ++slot) {
            const TileOperand& operand = program_.operands[slot];
            if (access_[slot] != Access::STRIDED || operand.is_output != outputs) continue;
            with_width(operand.itemsize, [&](auto bits) {
                using T = decltype(bits);
                exchange_tile(operand, program_.shape, index, reinterpret_cast<T*>(data_[slot]),
                              reinterpret_cast<T*>(slots[slot]), count);
            });
        }
    }

    const TileProgram& program_;
    const LoopEntry* loops_;
    char** data_;
    int operands_, contiguous_count_ = 0, contiguous_[MAX_TILE_SLOTS];
    index_t prefetches_ = 0;  // elements for each instruction
    bool any_strided_ = false, only_gathers_ = false;
    Access access_[MAX_TILE_SLOTS];
};

inline void run_tiles(const TileProgram& program, const LoopEntry* loops, char** data) {
    const TileRunner runner(program, loops, data);
    const index_t work = runner.tile * index_t(program.instructions.size() + 1) / 2;
    parallel_ranges(ceil_div(runner.size, runner.tile), work, [&](index_t begin, index_t end) {
        runner.run(begin * runner.tile, std::min(end * runner.tile, runner.size));
    });
}

// Programs that do not depend on each other, as one job. Their operands follow one another in `data`.
inline void run_many_tiles(const std::vector<const TileProgram*>& programs, const LoopEntry* loops, char** data) {
    constexpr index_t GRAIN = 1024;
    const auto size_of = [](const TileProgram* program) {
        return std::accumulate(program->shape.begin(), program->shape.end(), index_t(1), std::multiplies<>());
    };
    index_t grains = 0;
    for (const TileProgram* program : programs) grains += ceil_div(size_of(program), GRAIN);
    parallel_ranges(grains, 2 * GRAIN, [&](index_t begin, index_t end) {
        char** operands = data;
        for (auto program = programs.begin(); end > 0; operands += (*program++)->operands.size()) {
            const index_t size = size_of(*program), own = ceil_div(size, GRAIN);
            if (begin < own)
                TileRunner(**program, loops, operands)
                    .run(std::max<index_t>(begin, 0) * GRAIN, std::min(end * GRAIN, size));
            begin -= own, end -= own;
        }
    });
}
