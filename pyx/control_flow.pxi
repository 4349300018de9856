# Kernels that replay other programs: a loop's body again and again, or one of two branches.
# `backends/interface.py` describes their parts. After `operand_count` operands, each takes `workspace` bytes.

cdef enum:
    CACHE_LINE = 64

# Code without the GIL cannot catch an error. Called as this type, `replay_whole` leaves it pending and returns -1.
ctypedef int (*UncheckedReplay)(PyObject*, char**, size_t*) noexcept nogil


cdef inline int64_t in_cache_lines(int64_t nbytes) noexcept:
    return (nbytes + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE


cdef int replay_whole(PyObject* program, char** data, size_t* step) except -1 nogil:
    if (<Program>program).releases_gil:
        return (<Program>program).replay_interruptibly(data, step)
    return (<Program>program).replay(data, step, (<Program>program).steps.size())


cdef int raise_pending() except -1:
    return -1


@cython.final
cdef class Subprogram:
    cdef Program program
    cdef vector[Py_ssize_t] positions
    cdef vector[char*] constants
    cdef int64_t table_bytes, workspace

    def __init__(self, Program program not None, positions):
        self.program, self.positions = program, positions
        for constant in program.constants:
            self.constants.push_back(data_of(<ndarray?>constant))
        pointers = self.positions.size() + self.constants.size() + 1 + program.operands.size()
        self.table_bytes = in_cache_lines(pointers * sizeof(char*))
        self.workspace = self.table_bytes + program.scratch_bytes

    cdef int run(self, char** operands, char* workspace) except -1 nogil:
        cdef size_t index, step = 0, given = self.positions.size(), scratch = given + self.constants.size()
        cdef char** bases = <char**>workspace
        cdef char** data = bases + scratch + 1
        for index in range(given):
            bases[index] = operands[self.positions[index]]
        for index in range(self.constants.size()):
            bases[given + index] = self.constants[index]
        bases[scratch] = workspace + self.table_bytes
        for index in range(self.program.operands.size()):
            data[index] = bases[self.program.operands[index].base] + self.program.operands[index].offset
        if (<UncheckedReplay>replay_whole)(<PyObject*>self.program, data, &step) < 0:
            with gil:
                self.raise_with_site(step)
        return 0

    cdef int raise_with_site(self, size_t step) except -1:
        try:
            raise_pending()
        except Exception as error:
            self.program.explain(error, step)
            raise


cdef class ControlFlow(Kernel):
    """If it `may_take_long`, its program should release the GIL."""

    cdef readonly int64_t workspace
    cdef readonly bint may_take_long
    cdef Py_ssize_t operand_count


@cython.final
cdef class If(ControlFlow):
    cdef Subprogram then, otherwise
    cdef Py_ssize_t predicate

    def __init__(self, parts, Py_ssize_t operand_count):
        self.then, self.otherwise = Subprogram(*parts.then), Subprogram(*parts.otherwise)
        self.predicate, self.operand_count = parts.predicate, operand_count
        self.workspace = max(self.then.workspace, self.otherwise.workspace)
        self.may_take_long = self.then.program.releases_gil or self.otherwise.program.releases_gil

    cdef int run(self, char** data) except -1 nogil:
        if data[self.predicate][0]:
            return self.then.run(data, data[self.operand_count])
        return self.otherwise.run(data, data[self.operand_count])


cdef struct Carried:
    Py_ssize_t initial, final, spare
    int64_t nbytes

cdef struct Sliced:
    Py_ssize_t position
    int64_t stride


@cython.final
cdef class Loop(ControlFlow):
    cdef Subprogram body, condition
    cdef vector[Carried] carried
    cdef vector[Sliced] sliced
    cdef Py_ssize_t trips, count, verdict
    cdef int64_t limit, table_bytes
    cdef bint is_reversed

    def __init__(self, parts, Py_ssize_t operand_count):
        self.body = Subprogram(*parts.body)
        if parts.condition is not None:
            self.condition, self.verdict = Subprogram(*parts.condition), parts.verdict
        for initial, final, spare, nbytes in parts.carried:
            self.carried.push_back(Carried(initial, final, spare, nbytes))
        for position, stride in parts.sliced:
            self.sliced.push_back(Sliced(position, stride))
        self.trips = -1 if parts.trips is None else parts.trips
        self.operand_count, self.count = operand_count, parts.done
        self.limit, self.is_reversed = parts.limit, parts.is_reversed
        self.table_bytes = in_cache_lines(operand_count * sizeof(char*))
        self.workspace = self.table_bytes + max(self.body.workspace, (self.condition or self.body).workspace)
        self.may_take_long = True

    cdef int run(self, char** data) except -1 nogil:
        cdef char** now = <char**>data[self.operand_count]  # the operands as this iteration sees them
        cdef char* workspace = data[self.operand_count] + self.table_bytes
        cdef int64_t limit = self.limit if self.trips < 0 else (<int64_t*>data[self.trips])[0]
        cdef int64_t row, done = 0, due = milliseconds() + BETWEEN_SIGNAL_CHECKS
        cdef Carried value
        cdef Sliced array
        memcpy(now, data, self.operand_count * sizeof(char*))
        while done < limit:
            if self.condition is not None:
                self.condition.run(now, workspace)
                if not data[self.verdict][0]:
                    break
            row = limit - 1 - done if self.is_reversed else done
            for array in self.sliced:
                now[array.position] = data[array.position] + row * array.stride
            self.body.run(now, workspace)
            for value in self.carried:
                now[value.initial] = now[value.final]
                now[value.final] = data[value.final if done % 2 else value.spare]
            done += 1
            if milliseconds() >= due:
                with gil:
                    PyErr_CheckSignals()
                due = milliseconds() + BETWEEN_SIGNAL_CHECKS
        for value in self.carried:
            if now[value.initial] != data[value.final]:
                memcpy(data[value.final], now[value.initial], value.nbytes)
        (<int64_t*>data[self.count])[0] = done
        return 0


@cython.final
cdef class RoundTrip(ControlFlow):
    cdef Loop there, back
    cdef vector[Sliced] history
    cdef int64_t table_bytes

    def __init__(self, parts, Py_ssize_t operand_count):
        self.there, self.back = Loop(parts.there, operand_count), Loop(parts.back, operand_count)
        for position, stride in parts.history:
            self.history.push_back(Sliced(position, stride))
        self.operand_count, self.table_bytes = operand_count, in_cache_lines((operand_count + 1) * sizeof(char*))
        self.workspace = self.table_bytes + max(self.there.workspace, self.back.workspace)
        self.may_take_long = True

    cdef int run(self, char** data) except -1 nogil:
        cdef char** operands = <char**>data[self.operand_count]
        cdef int64_t trips = (<int64_t*>data[self.there.trips])[0]
        cdef vector[char*] blocks
        cdef Sliced stack
        memcpy(operands, data, self.operand_count * sizeof(char*))
        operands[self.operand_count] = data[self.operand_count] + self.table_bytes
        with gil:
            try:
                for stack in self.history:
                    operands[stack.position] = allocate(trips * stack.stride)
                    blocks.push_back(operands[stack.position])
                with nogil:
                    self.there.run(operands)
                    self.back.run(operands)
            finally:
                for block in blocks:
                    release(block)
        return 0
