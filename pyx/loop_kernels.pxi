# The kernels that run other kernels; a part of kernels.pyx.

cdef class ManyTiles(Kernel):
    """Independent `Tiles` as one job for the threads. It takes the operands of each in turn."""

    cdef readonly tuple parts
    cdef vector[native.TileProgramPointer] programs

    def __init__(self, parts):
        self.parts = tuple(parts)
        for part in self.parts:
            self.programs.push_back(&(<Tiles?>part).program)

    cdef int run(self, char** data) except -1 nogil:
        active.many_tiles(self.programs, active_loops, data)


cdef enum:
    MOST_STEP_OPERANDS = 256
    MOST_GRID_AXES = 64


cdef struct Place:
    int64_t base, offset


cdef struct Run:
    PyObject* loop
    char** data


cdef class LoopKernel(Kernel):
    """Runs `steps` at each point of a `grid`, with every operand moved by its `strides`, in bytes.

    The points along the last axis run in order, and the others in any. A step is a kernel that cannot fail, with the
    (operand, byte offset) of each of its own. The last operand has `lane_bytes` of scratch space for each of `lanes`
    threads. With one lane, the steps themselves use the threads.
    """

    cdef readonly tuple kernels
    cdef vector[PyObject*] steps
    cdef vector[vector[Place]] places
    cdef vector[int64_t] grid
    cdef vector[vector[int64_t]] strides
    cdef int64_t items, lane_bytes
    cdef int lanes

    def __init__(self, steps, grid, strides, int lanes, int64_t lane_bytes):
        self.kernels = tuple([kernel for kernel, _ in steps])
        for kernel, operands in steps:
            if len(operands) > MOST_STEP_OPERANDS:
                raise ValueError(f"a loop kernel takes at most {MOST_STEP_OPERANDS} operands, not {len(operands)}")
            self.steps.push_back(<PyObject*><Kernel?>kernel)
            self.places.push_back([{"base": base, "offset": offset} for base, offset in operands])
        self.grid = grid
        self.strides = [*strides, [0] * len(grid)]
        self.items = 1
        for axis in range(len(grid) - 1):
            self.items *= grid[axis]
        self.lanes = lanes
        self.lane_bytes = lane_bytes

    cdef int run(self, char** data) except -1 nogil:
        cdef Run context = Run(<PyObject*>self, data)
        cdef int64_t item
        if self.lanes > 1:
            native.run_in_lanes(self.items, self.lanes, run_item_in_lane, &context)
            return 0
        for item in range(self.items):
            self.run_item(data, item, 0)

    cdef int run_item(self, char** data, int64_t item, int64_t lane) except -1 nogil:
        cdef char* operands[MOST_STEP_OPERANDS]
        cdef int64_t index[MOST_GRID_AXES]
        cdef int axis, last = self.grid.size() - 1
        cdef size_t step, operand
        cdef Place place
        for axis in range(last - 1, -1, -1):
            index[axis] = item % self.grid[axis]
            item //= self.grid[axis]
        index[last] = 0
        while index[last] < self.grid[last]:
            for step in range(self.steps.size()):
                for operand in range(self.places[step].size()):
                    place = self.places[step][operand]
                    for axis in range(last + 1):
                        place.offset += index[axis] * self.strides[place.base][axis]
                    if <size_t>place.base + 1 == self.strides.size():
                        place.offset += lane * self.lane_bytes
                    operands[operand] = data[place.base] + place.offset
                (<Kernel>self.steps[step]).run(operands)
            index[last] += 1


cdef void run_item_in_lane(const void* context, int64_t item, int64_t lane) noexcept nogil:
    (<LoopKernel>(<Run*>context).loop).run_item((<Run*>context).data, item, lane)
