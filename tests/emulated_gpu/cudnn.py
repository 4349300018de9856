"""The part of cuDNN's front end that is used, in NumPy. An operation is a method that hands `_add` its formula."""

import enum
import itertools

import numpy

from emulated_gpu import memory, runtime
from emulated_gpu.cublas import in_tf32
from emulated_gpu.cudnn_attention import Attention
from glueball.backends.dtypes import any_dtype

data_type = enum.Enum("data_type", "NOT_SET BOOLEAN INT32 INT64 HALF BFLOAT16 FLOAT")
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC WINOGRAD"
)
_DTYPES = dict(zip(list(data_type)[1:], ["bool", "int32", "int64", "float16", "bfloat16", "float32"], strict=True))
# The notes of the engines that the heuristics offer. The second rounds float32 to TF32.
_ENGINES = [{numerical_note.NONDETERMINISTIC}, {numerical_note.TENSOR_CORE}, set()]
_WORKSPACE = 512
_handles = {}  # each with its GPU and its stream


class cudnnGraphNotSupportedError(Exception):
    pass


def backend_version():
    return 91900


def create_handle():
    handle = len(_handles) + 1
    _handles[handle] = memory.current_device(), 0
    return handle


def set_stream(handle, stream):
    assert _handles[handle][0] == memory.current_device(), "the handle is another GPU's"
    _handles[handle] = memory.current_device(), stream


class tensor:
    def __init__(self):
        self._dim = self._stride = self._uid = None
        self._type, self._is_stored = data_type.NOT_SET, False

    def _set(self, **fields):
        vars(self).update(fields)
        return self

    def set_output(self, arg0):
        return self._set(_is_stored=arg0)

    def set_dim(self, arg0):
        return self._set(_dim=arg0)

    def set_stride(self, arg0):
        return self._set(_stride=arg0)

    def set_data_type(self, data_type):
        return self._set(_type=data_type)

    def set_uid(self, arg0):
        return self._set(_uid=arg0)

    def get_uid(self):
        return self._uid

    def _view(self, addresses):
        dtype = any_dtype(_DTYPES[self._type])
        assert addresses[self._uid] % 16 == 0, "a tensor is not aligned"
        return memory.view(addresses[self._uid], self._dim, dtype, [step * dtype.itemsize for step in self._stride])


class pygraph(Attention):
    def __init__(self, *, intermediate_data_type, compute_data_type, handle):
        assert compute_data_type == intermediate_data_type == data_type.FLOAT
        assert _handles[handle][0] == memory.current_device()
        self._device, self._inputs, self._operations = memory.current_device(), [], []
        self._stage, self._barred, self._most_workspace, self._built = 0, set(), _WORKSPACE, set()

    def tensor(self, dim, stride, data_type):
        self._inputs.append(tensor().set_dim(dim).set_stride(stride).set_data_type(data_type).set_output(True))
        return self._inputs[-1]

    def _add(self, formula, inputs, count=1):
        """`formula` gets the inputs' values, floats as float32, and returns a list of the `count` results."""
        assert self._stage == 0
        self._operations.append((formula, inputs, [tensor() for _ in range(count)]))
        return self._operations[-1][2]

    def _stored(self):
        return [*self._inputs, *(x for _, _, results in self._operations for x in results if x._is_stored)]

    def _advance(self, stage):
        assert self._stage == stage - 1, "the steps of building a graph are out of order"
        self._stage = stage

    def validate(self):
        self._advance(1)
        assert len({x._uid for x in self._stored()} - {None}) == len(self._stored())
        for x in self._stored():
            assert len(x._dim) == len(x._stride)
            assert all(type(each) is int for each in x._dim + x._stride)
            assert min(x._dim) > 0 <= min(x._stride)

    def build_operation_graph(self):
        self._advance(2)

    def create_execution_plans(self, arg0):
        assert set(arg0) <= set(heur_mode)
        self._advance(3)

    def deselect_numeric_notes(self, arg0):
        assert self._stage == 3, "there are no engines yet to deselect"
        self._barred |= set(arg0)

    def deselect_workspace_greater_than(self, arg0):
        self._most_workspace = arg0

    def get_execution_plan_count(self):
        return len(_ENGINES) * (self._stage == 3)

    def build_plan_at_index(self, index):
        if _ENGINES[index] & self._barred or self._most_workspace < _WORKSPACE:
            raise cudnnGraphNotSupportedError("Deselecting execution plan")
        self._built.add(index)

    def get_plan_name_at_index(self, index):
        return f"eng{index}"

    def get_workspace_size_plan_at_index(self, index):
        assert index in self._built
        return _WORKSPACE

    def execute_plan_at_index(self, tensor_to_device_buffer, workspace, index, handle):
        device, stream = _handles[handle]
        assert device == self._device == memory.current_device()
        assert index in self._built
        assert numerical_note.NONDETERMINISTIC not in _ENGINES[index]
        assert set(tensor_to_device_buffer) == {x._uid for x in self._stored()}
        runtime.enqueue(lambda: self._run(tensor_to_device_buffer, workspace, _ENGINES[index]), stream)

    def _run(self, addresses, workspace, notes):
        memory.counts["launches"] += 1
        memory.view(workspace, [_WORKSPACE], "uint8", [1])[...] = 0xEE
        values = {x: x._view(addresses) for x in self._inputs}
        for x in self._inputs:
            if x._type in (data_type.HALF, data_type.BFLOAT16):
                values[x] = values[x].astype("float32")
        with numpy.errstate(all="ignore"):
            for formula, inputs, results in self._operations:
                operands = [values[x] for x in inputs]
                if numerical_note.TENSOR_CORE in notes and all(x._type == data_type.FLOAT for x in inputs):
                    operands = [in_tf32(numpy.ascontiguousarray(x)) for x in operands]
                values.update(zip(results, formula(*operands), strict=True))
            for x in self._stored()[len(self._inputs) :]:
                assert list(values[x].shape) == x._dim
                x._view(addresses)[...] = values[x]

    def conv_fprop(self, image, weight, padding, stride, dilation):
        def formula(x, w):
            y = _Windows(x.shape, w.shape, padding, stride, dilation)
            padded, filters = y.grouped(numpy.pad(x, y.widths)), y.filters(w)
            products = (numpy.einsum("ngc...,gkc->ngk...", padded[at], filters[tap]) for tap, at in y.taps())
            return [sum(products).reshape(y.shape)]

        return self._convolution(formula, image, weight)

    def conv_dgrad(self, loss, filter, padding, stride, dilation):
        def formula(gradient, w):
            y = _Windows(result._dim, w.shape, padding, stride, dilation)
            assert gradient.shape == y.shape
            padded = numpy.pad(numpy.zeros(result._dim, "float32"), y.widths)
            for tap, at in y.taps():
                y.grouped(padded)[at] += numpy.einsum("ngk...,gkc->ngc...", y.grouped(gradient), y.filters(w)[tap])
            return [padded[tuple(slice(low, low + size) for (low, _), size in zip(y.widths, result._dim, strict=True))]]

        result = self._convolution(formula, loss, filter)
        return result

    def conv_wgrad(self, image, loss, padding, stride, dilation):
        def formula(x, gradient):
            y = _Windows(x.shape, result._dim, padding, stride, dilation)
            assert gradient.shape == y.shape
            w, padded = numpy.zeros(result._dim, "float32"), y.grouped(numpy.pad(x, y.widths))
            for tap, at in y.taps():
                pair = (each.reshape(*each.shape[:3], -1) for each in (y.grouped(gradient), padded[at]))
                y.filters(w)[tap] = numpy.einsum("ngks,ngcs->gkc", *pair)
            return [w]

        result = self._convolution(formula, image, loss)
        return result

    def _convolution(self, formula, a, b):
        assert a._type == b._type
        if len(a._dim) not in (4, 5) or a._stride[1] != 1 or b._stride[1] != 1:
            raise cudnnGraphNotSupportedError("only 2-D and 3-D with the channels last are emulated")
        return self._add(formula, [a, b])[0]


class _Windows:
    """The geometry of a convolution of (batch, channels, *space) with (filters, channels of a group, *window)."""

    def __init__(self, image, weight, padding, stride, dilation):
        self._axes = list(zip(image[2:], weight[2:], padding, stride, dilation, strict=True))
        self._groups, rest = divmod(image[1], weight[1])
        assert rest == weight[0] % self._groups == 0
        self.widths = [(0, 0), (0, 0), *((pad, pad) for pad in padding)]
        places = ((size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, pad, step, gap in self._axes)
        self.shape = (image[0], weight[0], *places)

    def grouped(self, x):
        return x.reshape(x.shape[0], self._groups, -1, *x.shape[2:])

    def filters(self, w):
        return w.reshape(self._groups, -1, *w.shape[1:])

    def taps(self):
        """The index of each tap, with that of the padded image's places that it meets."""
        for tap in itertools.product(*(range(axis[1]) for axis in self._axes)):
            at = [
                slice(index * gap, index * gap + (count - 1) * step + 1, step)
                for index, count, (*_, step, gap) in zip(tap, self.shape[2:], self._axes, strict=True)
            ]
            yield (..., *tap), (..., *at)
