"""The one entry point: every operator is checked, run or traced, and recorded here."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from glueball.pyx.array cimport call_pair, data_of, hooks, ndarray, new_header, new_like, new_view, tracing
from glueball.pyx.dtypes cimport (
    BFLOAT16,
    BOOL,
    CODE_COUNT,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    ITEMSIZES,
    UINT8,
    UINT64,
    WEAK_BOOL,
    WEAK_FLOAT,
    WEAK_INT,
    dtype_code,
    dtype_for,
    number_code,
)
from glueball.pyx.kernels cimport run_loop
from glueball.pyx.memory cimport is_gpu, new_storage
from glueball.pyx.program cimport Program, promise
from glueball.pyx.state cimport State, TracerBase, current_state, interceptor_of, tracer_of

from glueball.pyx import sizes
from glueball.pyx.array import describe
from glueball.pyx.kernels import list_loops
from glueball.pyx.symbolic_layout import SymbolicLayout

cdef type Size = sizes.Size

cdef enum:
    CALLS_KEPT = 2048  # for each operator
    DIRECT_ELEMENTS = 4096  # up to here, a contiguous elementwise operator calls its loop without a program
    NUMBER_TILE = 256
    LARGEST_HALF = 65504

cdef enum:  # the bits of an array's role in a layout key
    READ_ONLY = 1
    CONSTANT_ON_TAPE = 2
    DIFFERENTIABLE = 4

cdef int casts[COMPLEX128 + 1][COMPLEX128 + 1]
for index, (name, sources, target) in enumerate(list_loops()):
    if name == "cast":
        casts[<int>target][<int>sources[0]] = index


@cython.final
cdef class Call:
    """An operator with its attributes and its operands' layouts: all that is worth computing only once.

    `inputs` and `outputs` are arrays without storage. A view operator has an `offset`, in elements.
    If they or the attributes hold Sizes, it has their `symbols`.
    """

    cdef readonly object op, attrs, device
    cdef readonly tuple inputs, outputs
    cdef int64_t offset
    cdef bint is_view
    cdef readonly object symbols
    cdef Program program

    def __init__(self, op, attrs, inputs, outputs, device, offset=None):
        self.op = op
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.symbols = symbols_among(self.inputs + self.outputs, attrs)
        self.attrs = sizes.fixed(attrs) if self.symbols is None else attrs
        self.device = device
        self.is_view = offset is not None
        self.offset = 0 if offset is None else sizes.example(offset)

    cpdef Call at(self, valuation):
        """The call for these values of the symbols, to lower or to differentiate."""
        if self.symbols is None:
            return self
        cdef dict known = valuation.calls
        cdef Call call = known.get(self)
        if call is None:
            call = Call.__new__(Call)
            call.op, call.attrs, call.device = self.op, valuation(self.attrs), self.device
            call.inputs = tuple([layout_at(layout, valuation) for layout in self.inputs])
            call.outputs = tuple([layout_at(layout, valuation) for layout in self.outputs])
            known[self] = call
        return call

    cpdef fill(self, tuple inputs, tuple outputs):
        """Allocate and compute outputs that were promised."""
        if self.is_view:
            return
        cdef Program program = self.program  # held, since a thread that compiles at the same time replaces it
        if program is None:
            if self.symbols is not None and not self.symbols.computes:
                self.symbols.fix_all()
            example = self if self.symbols is None else self.at(sizes.Valuation(self.symbols.examples))
            program = self.program = self.op.compile(example)
        program.fill(inputs, outputs)

    cdef tuple promise_outputs(self, tuple inputs):
        cdef ndarray layout
        if not self.is_view:
            outputs = promise(self.outputs, self.device)
            if self.symbols is not None:
                for output, layout in zip(outputs, self.outputs):
                    (<ndarray>output)._symbolic = layout._symbolic
            return outputs
        layout = <ndarray>self.outputs[0]
        cdef ndarray view = new_view(
            <ndarray>inputs[0], layout.ndim, layout.dims, layout.steps, self.offset, self.op, self.attrs
        )
        view._read_only |= layout._read_only
        view._symbolic = layout._symbolic
        return (view,)


cdef ndarray layout_at(ndarray layout, valuation):
    if layout._symbolic is None:
        return layout
    shape, strides = layout._symbolic.at(valuation)
    return describe(shape, layout.dtype, strides)


cdef symbols_among(tuple inputs, attrs):
    for operand in inputs:
        if isinstance(operand, ndarray) and (<ndarray>operand)._symbolic is not None:
            if (<ndarray>operand)._symbolic.varies():
                return (<ndarray>operand)._symbolic.symbols
    return None if attrs is None else sizes.symbols_of(attrs)


cdef Call symbolic_call(Dispatcher op, tuple inputs, attrs, symbols):
    cdef ndarray array
    layouts = tuple([array._symbolic and array._symbolic.key for array in inputs])
    key = op, layout_key(inputs, False), layouts, sizes.structure(attrs)
    cdef Call call = symbols.calls.get(key)
    if call is None:
        call = symbols.calls[key] = op.make_call(inputs, attrs)
        call.symbols, call.attrs = symbols, attrs
        array = call.outputs[0] if call.is_view else None
        if array is not None and array._symbolic is None:  # its offset may still vary
            array._symbolic = SymbolicLayout(symbols, array.shape, array._strides)
    return call


@cython.final
cdef class Typing:
    """The dtypes that an elementwise operator computes in for one combination of operands."""

    cdef int inputs[3]
    cdef int output
    cdef int loop  # negative if no single loop does it
    cdef bint rounds_arrays  # whether those dtypes would round an array's integers, where that matters
    cdef double gapless  # up to this magnitude, an integer that is given as a number is safe


cdef class Dispatcher:
    """The compiled half of an operator's record; `nd.core.operator.Operator` is the other.

    Calling it gives the result, or a tuple if there are several.
    """

    cdef readonly dict calls
    cdef dict typings
    cdef bint elementwise
    cdef Typing last_typing
    cdef int last_key

    def __init__(self, bint elementwise):
        self.calls = {}
        self.typings = {}
        self.elementwise = elementwise

    def __call__(self, *inputs, attrs=None):
        return apply(self, inputs, attrs)

    cpdef Call prepare(self, tuple inputs, attrs):
        if tracing and (symbols := symbols_among(inputs, attrs)) is not None:
            return symbolic_call(self, inputs, attrs, symbols)
        key = layout_key(inputs, False)
        if attrs is not None:
            key = (key, attrs)
        call = self.calls.get(key)
        if call is None:
            call = self.make_call(inputs, attrs)
            if len(self.calls) >= CALLS_KEPT:
                self.calls.clear()
            self.calls[key] = call
        return <Call>call

    def execute(self, *inputs, attrs=None):
        """Compute the outputs now, unseen by the tape and the tracer."""
        cdef Call call = self.prepare(inputs, attrs)
        outputs = call.promise_outputs(inputs)
        call.fill(inputs, outputs)
        return outputs

    def operands(self, *inputs, attrs=None):
        """An elementwise operator's operands as arrays, outside any trace; None if it needs wider dtypes."""
        return elementwise_operands(self, inputs, attrs, None, False)

    cdef Typing typing_for(self, int key, const int* codes, int count, attrs):
        if attrs is None:
            if self.last_typing is None or self.last_key != key:
                self.last_typing, self.last_key = <Typing>self.typings.get(key), key
            if self.last_typing is not None:
                return self.last_typing
        kinds = [dtype_for(codes[index]) for index in range(count)]
        inputs, output, loop = self.resolve(kinds, attrs)
        cdef Typing typing = Typing()
        for index in range(count):
            typing.inputs[index] = dtype_code(inputs[index])
        typing.output = dtype_code(output)
        typing.loop = -1 if loop is None else loop
        typing.gapless = INFINITY
        if attrs is None:
            typing.rounds_arrays, typing.gapless = self.rounding(kinds, inputs)
            self.typings[key] = typing
        return typing


cdef apply_to_pair(function, left, right):
    if not isinstance(function, Dispatcher):
        return function(left, right)
    if isinstance(left, ndarray) and isinstance(right, ndarray):
        result = compute_small_pair(<Dispatcher>function, <ndarray>left, <ndarray>right)
        if result is not None:
            return result
    return apply(<Dispatcher>function, (left, right), None)


cdef inline ndarray compute_small_pair(Dispatcher op, ndarray left, ndarray right):
    """What `apply` would give, if that is one call of the loop that it used last and nothing is watching; or None."""
    cdef Typing typing = op.last_typing
    if typing is None or op.last_key != left.code * CODE_COUNT + right.code or typing.loop < 0:
        return None
    if not (0 < left.count <= DIRECT_ELEMENTS and typing.inputs[0] == left.code and typing.inputs[1] == right.code):
        return None
    if left._storage.on_gpu or not (left.contiguous and right.contiguous and are_alike(left, right)):
        return None
    cdef State state = current_state()
    if state.recording or state.last_tracer is not None or state.inspector is not None:
        return None
    cdef ndarray result = new_like(left, typing.output, left._storage.device)
    result._storage.allocate()
    run_loop(typing.loop, result._storage.data, data_of(left), data_of(right), NULL, left.count)
    return result


call_pair = apply_to_pair


cdef apply(Dispatcher op, tuple inputs, attrs):
    cdef State state = current_state()
    interceptor = interceptor_of(state)
    if interceptor is not None:
        result = interceptor.intercept(op, inputs, {"attrs": attrs})
        if result is not NotImplemented:
            return result
    cdef TracerBase tracer = tracer_of(state)
    cdef bint recording = state.recording and (tracer is None or not tracer.is_lazy) and any_on_tape(inputs)
    if op.elementwise:
        is_unwatched = tracer is None and interceptor is None and not recording
        result = elementwise_operands(op, inputs, attrs, tracer, is_unwatched)
        if isinstance(result, ndarray):
            return result
        if result is None:
            return hooks["apply_widened"](op, hooks["as_operands"](op.name, inputs))
        inputs = <tuple>result
    cdef Call call = op.prepare(inputs, attrs)
    cdef tuple outputs = call.promise_outputs(inputs)
    if tracer is None:
        call.fill(inputs, outputs)
    elif tracer.trace(call, inputs, outputs):  # a lazy one has left a view to the tape
        recording = state.recording and any_on_tape(inputs)
    if recording:
        hooks["record"](call, inputs, outputs)
    return outputs[0] if len(outputs) == 1 else outputs


cpdef tuple edge_of(ndarray array):
    """The array's place on the tape, after allowing for recorded writes through its aliases."""
    if array._promiser is not None:
        array._promiser.flush()
    if array._epoch != array._storage.tape_epoch or (array._leaf is not None and array._edge[0] is not array._leaf):
        hooks["relink"](array)
    return array._edge


cdef inline bint any_on_tape(tuple inputs) except -1:
    for operand in inputs:
        if isinstance(operand, ndarray) and edge_of(<ndarray>operand) is not None:
            return True
    return False


cpdef bytes layout_key(tuple arrays, bint with_tape):
    """Equal for arrays of equal dtypes, shapes, strides and devices and, if asked, equal roles on the tape."""
    cdef ndarray array
    cdef Py_ssize_t words = 0
    for operand in arrays:
        if not isinstance(operand, ndarray):
            raise TypeError(f"expected an array, not {type(operand).__name__}")
        words += 2 + 2 * (<ndarray>operand).ndim
    cdef bytes key = PyBytes_FromStringAndSize(NULL, words * sizeof(int64_t))
    cdef int64_t* word = <int64_t*>PyBytes_AS_STRING(key)
    cdef int role
    for operand in arrays:
        array = <ndarray>operand
        role = 0
        if with_tape:
            edge = edge_of(array)
            role = READ_ONLY if array._read_only else 0
            if edge is not None:
                role |= DIFFERENTIABLE if edge[1] < edge[0].differentiable_outputs else CONSTANT_ON_TAPE
        word[0] = array.code | array.ndim << 8 | role << 16
        word[1] = <int64_t><void*>array._storage.device  # devices are interned and never freed
        memcpy(word + 2, array.dims, 2 * array.ndim * sizeof(int64_t))
        word += 2 + 2 * array.ndim
    return key


cdef inline bint are_alike(ndarray array, ndarray other) noexcept:
    """In shape and device."""
    cdef int axis
    if array.ndim != other.ndim or array._storage.device is not other._storage.device:
        return False
    for axis in range(array.ndim):
        if array.dims[axis] != other.dims[axis]:
            return False
    return True


cdef elementwise_operands(Dispatcher op, tuple inputs, attrs, TracerBase tracer, bint may_compute):
    """The operands as arrays or, where one call of a loop does it all, the result; None if it needs wider dtypes."""
    cdef int codes[3]
    cdef int index, key = 0, count = len(inputs)
    cdef bint has_numbers = False, has_integers = False
    cdef ndarray first = None, array
    if count > 3:
        raise TypeError(f"{op.name}: got {count} operands")
    for index in range(count):
        operand = inputs[index]
        if isinstance(operand, ndarray):
            array = <ndarray>operand
            codes[index] = array.code
            has_integers |= INT8 <= array.code <= UINT64
            if first is None:
                first = array
                may_compute &= not array._storage.on_gpu
            may_compute &= array.contiguous and (array is first or are_alike(array, first))
        else:
            codes[index] = number_code(operand)
            if codes[index] < 0:
                return elementwise_operands(op, hooks["as_operands"](op.name, inputs), attrs, tracer, False)
            has_numbers = True
        key = key * CODE_COUNT + codes[index]
    if not (has_numbers or may_compute or (has_integers and attrs is None)):
        return inputs

    cdef Typing typing = op.typing_for(key, codes, count, attrs)
    if typing.rounds_arrays:
        return None
    for index in range(count):
        if codes[index] >= WEAK_INT and outgrows(inputs[index], codes[index], typing.inputs[index], typing):
            return None
    may_compute &= first is not None and typing.loop >= 0 and first.count <= DIRECT_ELEMENTS
    for index in range(count):
        may_compute &= codes[index] == typing.inputs[index] or codes[index] >= WEAK_BOOL
    if may_compute:
        result = call_loop(typing, inputs, codes, first)
        if result is not None:
            return result
    if not has_numbers:
        return inputs

    device = hooks["current_device"]() if first is None else first._storage.device
    operands = list(inputs)
    for index in range(count):
        if codes[index] >= WEAK_BOOL:
            if tracer is not None and varies(inputs[index]):
                operands[index] = hooks["from_size"](inputs[index], dtype_for(typing.inputs[index]), device)
                if operands[index] is not None:
                    continue
            compared = typing.output == BOOL and first is not None
            operands[index] = number_operand(op, inputs[index], typing.inputs[index], compared, device)
            if tracer is not None:
                tracer.constant(operands[index])
    return tuple(operands)


cdef inline bint varies(number) except -1:
    return type(number) is Size and type(sizes.settled(number)) is Size


cdef inline bint outgrows(number, int kind, int code, Typing typing) except -1:
    """Whether a number of this weak `kind` asks for a wider dtype than `code`."""
    cdef double value
    if type(number) is Size:  # which is compared, so that it keeps a range of values
        limit = LARGEST_HALF if kind == WEAK_FLOAT else int(min(typing.gapless, 1 << 62))
        if code < FLOAT16 or typing.gapless == INFINITY or (kind == WEAK_FLOAT and code != FLOAT16):
            return False
        if -limit <= number and number <= limit:
            return False
        number = sizes.fixed(number)
    if kind == WEAK_FLOAT and code == FLOAT16 and typing.gapless < INFINITY:
        return LARGEST_HALF < fabs(number) < INFINITY
    if kind != WEAK_INT:
        return False
    if code < FLOAT16:  # NumPy's integers have a dtype of their own
        return code != BOOL and typing.output != BOOL and ITEMSIZES[code] < 8 and not isinstance(number, int)
    value = number
    return fabs(value) > typing.gapless and (code < FLOAT32 or <float>value != value)


cdef ndarray number_operand(Dispatcher op, number, int code, bint compared, device):
    """A number that is `compared` with an array may lie outside that array's dtype."""
    cdef ndarray array
    cdef double value[2]
    if store_number(number, code, <char*>value):
        if is_gpu(device):
            data = PyBytes_FromStringAndSize(<char*>value, ITEMSIZES[code])
            return hooks["gpu_number"](data, dtype_for(code), device)
        array = new_header(code, 0, NULL, NULL)
        array._storage = new_storage(ITEMSIZES[code], device)
        array._storage.allocate()
        memcpy(array._storage.data, value, ITEMSIZES[code])
        return array
    if not compared:
        raise OverflowError(f"{op.name}: {number} does not fit {dtype_for(code)}; cast the array to a wider dtype")
    if -(1 << 63) <= int(number) < 1 << 64:
        return number_operand(op, number, INT64 if number < 0 else UINT64, False, device)
    return number_operand(op, float("inf") if number > 0 else -float("inf"), FLOAT64, False, device)


cdef bint store_number(number, int code, char* to) except -1:
    """Whether the number fits the dtype. Only integers can fail to."""
    cdef double parts[2]
    cdef uint64_t bits
    cdef int width = 8 * ITEMSIZES[code]
    if code == BOOL:
        to[0] = bool(number)
    elif code >= COMPLEX64:
        parts = [number.real, number.imag]
        run_loop(casts[code][COMPLEX128], to, parts, NULL, NULL, 1)
    elif code >= FLOAT16:
        parts[0] = shortened(int(number)) if code == BFLOAT16 and number_code(number) == WEAK_INT else number
        if code == FLOAT32:
            (<float*>to)[0] = <float>parts[0]
        else:
            run_loop(casts[code][FLOAT64], to, parts, NULL, NULL, 1)
    else:
        whole = int(number)
        fits = whole >> width == 0 if code >= UINT8 else whole >> (width - 1) in (0, -1)
        if not fits:
            return False
        bits = whole & 0xFFFFFFFFFFFFFFFF
        run_loop(casts[code][UINT64], to, &bits, NULL, NULL, 1)
    return True


cdef shortened(whole):
    """An integer rounded to odd in a double's 53 bits, from which it rounds to fewer as it would have at once."""
    spare = max(whole.bit_length() - 53, 0)
    kept = whole >> spare
    return (kept | (kept << spare != whole)) << spare


cdef ndarray call_loop(Typing typing, tuple inputs, const int* codes, ndarray first):
    """None if a number does not fit its dtype."""
    cdef double tiles[3][2 * NUMBER_TILE]
    cdef char* data[3]
    cdef int64_t advance[3]
    cdef int64_t start = 0, length = first.count, filled, wanted
    cdef int index
    for index in range(3):
        data[index] = <char*>tiles[index]
        advance[index] = 0
        if index >= len(inputs):
            continue
        if codes[index] < WEAK_BOOL:
            data[index] = data_of(<ndarray>inputs[index])
            advance[index] = ITEMSIZES[codes[index]]
            continue
        if not store_number(inputs[index], typing.inputs[index], data[index]):
            return None
        length = min(length, NUMBER_TILE)
        filled = ITEMSIZES[typing.inputs[index]]
        wanted = length * filled
        while filled < wanted:
            memcpy(data[index] + filled, data[index], filled)
            filled *= 2
    cdef ndarray result = new_like(first, typing.output, first._storage.device)
    result._storage.allocate()
    while start < first.count:
        run_loop(
            typing.loop, result._storage.data + start * ITEMSIZES[typing.output], data[0] + start * advance[0],
            data[1] + start * advance[1], data[2] + start * advance[2], min(length, first.count - start),
        )
        start += length
    return result
