"""Operators for neural networks, and other things that NumPy lacks."""

from glueball.graph.runtime.control_flow import cond, foreach, while_loop
from glueball.nd.core.seed import seed
from glueball.nd.files.limits import set_file_limits
from glueball.nd.files.numpy_io import load, save, save_safetensors, savez
from glueball.nd.interop.dlpack import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write
from glueball.nd.ops.indexing.strided_slice import strided_slice
from glueball.nd.ops.linalg.matmul import fully_connected
from glueball.nd.ops.math.gamma import digamma, gamma, gammaln
from glueball.nd.ops.math.special import erfinv
from glueball.nd.ops.nn.activations import activation, dropout, erf, relu, sigmoid, softsign
from glueball.nd.ops.nn.adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from glueball.nd.ops.nn.batch_norm import batch_norm
from glueball.nd.ops.nn.convolution import convolution, deconvolution
from glueball.nd.ops.nn.deformable import deformable_convolution, modulated_deformable_convolution
from glueball.nd.ops.nn.interpolation import interpolate
from glueball.nd.ops.nn.layer_norm import group_norm, instance_norm, layer_norm, rms_norm
from glueball.nd.ops.nn.pooling import pooling
from glueball.nd.ops.nn.rectifiers import leaky_relu, smooth_l1
from glueball.nd.ops.npx.aliases import add_n, cast, constraint_check, norm, round_ste, sign_ste, stop_gradient
from glueball.nd.ops.npx.batches import batch_flatten, pad
from glueball.nd.settings import is_np_array, is_np_shape, reset_np, set_np, use_np
from glueball.npx import _devices, _sequences
from glueball.npx._devices import *
from glueball.npx._sequences import *

__all__ = [
    "activation",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "add_n",
    "batch_flatten",
    "batch_norm",
    "cast",
    "cond",
    "constraint_check",
    "convolution",
    "deconvolution",
    "deformable_convolution",
    "digamma",
    "dropout",
    "erf",
    "erfinv",
    "foreach",
    "from_dlpack",
    "from_numpy",
    "fully_connected",
    "gamma",
    "gammaln",
    "group_norm",
    "instance_norm",
    "interpolate",
    "is_np_array",
    "is_np_shape",
    "layer_norm",
    "leaky_relu",
    "load",
    "modulated_deformable_convolution",
    "norm",
    "pad",
    "pooling",
    "relu",
    "reset_np",
    "rms_norm",
    "round_ste",
    "save",
    "save_safetensors",
    "savez",
    "seed",
    "set_file_limits",
    "set_np",
    "sigmoid",
    "sign_ste",
    "smooth_l1",
    "softsign",
    "stop_gradient",
    "strided_slice",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "use_np",
    "while_loop",
]
__all__ += _devices.__all__
__all__ += _sequences.__all__
