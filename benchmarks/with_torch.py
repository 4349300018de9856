"""The workloads in PyTorch, with fused optimizers and in-place ReLU."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from torch_models import build
from workloads import (
    Entry,
    Expression,
    Gradient,
    LazyStep,
    ManyLengths,
    MixedTraining,
    Model,
    Training,
    Workload,
    normal,
)


def prepare(workload: Workload, channels_last: bool = False, compiler: str = "", packed: bool = False) -> Entry:
    """The compiler is 'inductor', which is `torch.compile`, or 'freeze', which is TorchScript's for inference."""
    if isinstance(workload, MixedTraining):
        return mixed_training(workload, channels_last, compiler)
    if isinstance(workload, ManyLengths):
        return many_lengths(workload, packed)
    if isinstance(workload, LazyStep):
        return lazy_step(workload)
    if isinstance(workload, Expression):
        return expression(workload, compiler)
    kind = model if isinstance(workload, Model) else training if isinstance(workload, Training) else gradient
    return kind(workload, channels_last, compiler)


def load_library() -> None:
    """What PyTorch imports only when an optimizer first steps should not count as a model's memory."""
    training(Training((2, 2), (), (2,), "adam"), False, "").step()


def count_operations(workload: Training | Model) -> int:
    """Its fused LSTM and attention would not be counted."""
    counter, step = FlopCounterMode(display=False), prepare(workload).step
    torch.backends.mkldnn.enabled = False
    with sdpa_kernel(SDPBackend.MATH), counter:
        step()
    return counter.get_total_flops()


def compiled(function: Callable[..., torch.Tensor], compiler: str, *inputs: torch.Tensor) -> Callable[..., Any]:
    if compiler == "freeze":
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            return torch.jit.optimize_for_inference(torch.jit.trace(function, inputs, check_trace=False))
    return torch.compile(function) if compiler else function


def laid_out(net: nn.Module, x: torch.Tensor, channels_last: bool) -> tuple[nn.Module, torch.Tensor]:
    layout = torch.channels_last
    return (net.to(memory_format=layout), x.to(memory_format=layout)) if channels_last and x.ndim == 4 else (net, x)


def to_host(tensor: torch.Tensor) -> numpy.ndarray:
    return tensor.numpy(force=True)


def optimizer_for(net: nn.Module, workload: Training | Model) -> torch.optim.Optimizer:
    if workload.optimizer == "sgd":
        return torch.optim.SGD(net.parameters(), workload.learning_rate, workload.momentum, fused=True)
    if workload.optimizer == "adamw":
        return torch.optim.AdamW(net.parameters(), workload.learning_rate, weight_decay=0, fused=True)
    return torch.optim.Adam(net.parameters(), workload.learning_rate, fused=True)


def model(workload: Model, channels_last: bool, compiler: str) -> Entry:
    net, x = laid_out(build(workload), torch.as_tensor(workload.batch()), channels_last)
    forward = compiled(net, compiler, x)
    if workload.optimizer is None:
        predict = torch.inference_mode()(lambda: forward(x))
        return Entry(predict, lambda: [to_host(predict())])
    optimizer, last = optimizer_for(net, workload), {}

    def step() -> None:
        optimizer.zero_grad()
        last["outputs"] = forward(x)
        if "targets" not in last:
            last["targets"] = torch.as_tensor(workload.targets(last["outputs"].shape), device=x.device)
        nn.functional.mse_loss(last["outputs"], last["targets"]).backward()
        optimizer.step()

    return Entry(
        step, lambda: [to_host(last["outputs"]), to_host(torch.cat([p.grad.ravel() for p in net.parameters()]))]
    )


def mixed_training(workload: MixedTraining, channels_last: bool, compiler: str) -> Entry:
    net, x = laid_out(build(workload), torch.as_tensor(workload.batch()), channels_last)
    labels, optimizer, last = torch.as_tensor(workload.labels()), optimizer_for(net, workload), {}
    loss = compiled(lambda x, labels: nn.functional.cross_entropy(net(x).flatten(0, -2), labels.ravel()), compiler)
    dtype = getattr(torch, workload.dtype)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
            last["loss"] = loss(x, labels)
        last["loss"].backward()
        optimizer.step()

    def results() -> list[numpy.ndarray]:
        return list(map(to_host, [last["loss"], *workload.compared([each.grad for each in net.parameters()])]))

    return Entry(step, results)


def many_lengths(workload: ManyLengths, packed: bool) -> Entry:
    net = build(workload, packed)
    if workload.optimizer is None:
        return workload.entry(torch.inference_mode()(net), torch.as_tensor, to_host)
    targets = torch.as_tensor(workload.targets((*workload.input_shape, workload.width)))
    optimizer = optimizer_for(net, workload)

    def train(*inputs: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        outputs = net(*inputs)
        nn.functional.mse_loss(outputs, targets, reduction="sum").backward()
        optimizer.step()
        return outputs.detach()

    return workload.entry(train, torch.as_tensor, to_host, lambda: [net.tokens.weight.grad])


def training(workload: Training, channels_last: bool, compiler: str) -> Entry:
    layers: list[nn.Module] = []
    weighted = []
    for weight in workload.weights():
        outputs, inputs = weight.shape[:2]
        if weight.ndim == 4:
            layer = nn.Conv2d(inputs, outputs, 3, padding=1)
            layers += [layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        else:
            layer = nn.Linear(inputs, outputs)
            layers += [nn.Flatten(), layer, nn.ReLU(inplace=True)]
        layer.weight.data, layer.bias.data = torch.as_tensor(weight), torch.zeros(outputs)
        weighted.append(layer)
    x, labels = map(torch.as_tensor, workload.batch())
    net, x = laid_out(nn.Sequential(*layers[:-1]), x, channels_last)
    loss = compiled(lambda x, labels: nn.functional.cross_entropy(net(x), labels), compiler)
    optimizer = optimizer_for(net, workload)
    last = {}

    def step() -> None:
        optimizer.zero_grad()
        last["loss"] = loss(x, labels)
        last["loss"].backward()
        optimizer.step()

    def results() -> list[numpy.ndarray]:
        values = [last["loss"], *(layer.weight.grad for layer in weighted), *(layer.weight for layer in weighted)]
        return list(map(to_host, values))

    return Entry(step, results)


def expression(workload: Expression, compiler: str) -> Entry:
    def function(*operands: torch.Tensor) -> torch.Tensor:
        return workload.function(torch, *operands)

    operands = list(map(torch.as_tensor, workload.operands()))
    return workload.entry(compiled(function, compiler), operands, to_host)


def gradient(workload: Gradient, channels_last: bool, compiler: str) -> Entry:
    x, *others = map(torch.as_tensor, workload.operands())
    function, last = workload.function_for(torch), {}
    head = torch.as_tensor(normal(9, *function(x, *others).shape))
    function = compiled(function, compiler)
    if channels_last and x.ndim == 4:
        x, head = (image.contiguous(memory_format=torch.channels_last) for image in (x, head))
    x.requires_grad_()

    def step() -> None:
        x.grad = None
        last["y"] = function(x, *others)
        last["y"].backward(head)

    return Entry(step, lambda: [to_host(last["y"]), to_host(x.grad)])


def lazy_step(workload: LazyStep) -> Entry:
    torch.sparse.check_sparse_tensor_invariants.disable()
    table = torch.as_tensor(workload.table())
    bag = nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum", sparse=True)
    optimizers = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.SparseAdam}
    settings = {"eps": 1e-6} if workload.optimizer == "adagrad" else {}
    optimizer = optimizers[workload.optimizer](bag.parameters(), workload.learning_rate, **settings)
    ids, targets = list(torch.as_tensor(workload.batches())), torch.as_tensor(workload.targets())
    starts = torch.arange(workload.bags) * workload.bag_size
    batches, before, last = itertools.cycle(ids), table[ids[0]], {}

    def step() -> None:
        optimizer.zero_grad()
        last["sums"] = bag(next(batches), starts)
        nn.functional.mse_loss(last["sums"], targets, reduction="sum").backward()
        optimizer.step()

    return Entry(step, lambda: [to_host(last["sums"]), to_host(table[ids[0]] - before)])
