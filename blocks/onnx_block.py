"""A block that runs an ONNX model."""

import os
from typing import Any

from glueball.backends.dtypes import DType, is_float
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.parameter import Parameter
from glueball.blocks.replicas import Devices, chosen_devices, device_of_call
from glueball.formats.from_onnx.model import Model
from glueball.formats.from_onnx.reading import Contents, read
from glueball.formats.from_onnx.values import Packed
from glueball.graph.ir import descriptions
from glueball.nd.core.asarray import array


class OnnxBlock(HybridBlock):
    """What `onnx.load` gives. Its parameters have the names of the model's initializers."""

    def __init__(self, contents: Contents, device: Devices = None) -> None:
        super().__init__()
        self.__model = Model(contents)
        devices = chosen_devices(device)
        for name, is_trained in self.__model.weights.items():
            values = contents.tensors[name]
            grad_req = "write" if is_trained else "null"
            weight = Parameter(name, grad_req, values.shape, values.dtype, differentiable=is_float(values.dtype))
            weight.__glueball_adopt__([array(values, values.dtype, each) for each in devices])
            # Not as an attribute, since a file chooses the name.
            self.__glueball_parameters__[name] = weight

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.__model.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.__model.output_names

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self.__model.in_order(args, kwargs)
        parameters = self.__glueball_parameters__
        if parameters and not descriptions.arrays_in(inputs):
            device = next(iter(parameters.values())).data().device
        else:
            device = device_of_call()
        weights: dict[str, Any] = {name: Packed(child) for name, child in self.__glueball_children__.items()}
        weights |= {name: parameter.data(device) for name, parameter in parameters.items()}
        with device:
            return self.__model(inputs, weights)

    def __glueball_matrices__(self) -> dict[str, bool]:
        return {name: x for name, x in self.__model.matrices.items() if name in self.__glueball_parameters__}

    def __glueball_replace__(self, name: str, weight: Block) -> None:
        del self.__glueball_parameters__[name]
        self.__glueball_children__[name] = weight

    def __glueball_settings__(self) -> str:
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}"

    def __glueball_cast_own__(self, dtype: DType) -> None:
        raise TypeError("an ONNX model has fixed dtypes; use gluon.quantize to store its matrices in fewer bits")


def load(path: str | os.PathLike[str], device: Devices = None) -> OnnxBlock:
    """The ONNX model in this file as a HybridBlock, with its weights on `device`.

    Call it with the inputs in order or by name. It returns the output, or a tuple if there are several; `input_names`
    and `output_names` list them. Float initializers with at least one axis are parameters that can be trained.
    A model that needs an operator, attribute or element type that Glueball lacks raises a NotImplementedError that
    names them all. External data must lie in the model's folder.
    """
    return OnnxBlock(read(path), device)
