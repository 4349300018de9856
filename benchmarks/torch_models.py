"""The networks of the `Model` workloads in PyTorch, with its fused attention and in-place ReLU."""

import itertools
from collections.abc import Iterator

import torch
from torch import nn

from workloads import Decoding, ManyLengths, MixedTraining, Model


class LSTM(nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[0]


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class EncoderLayer(nn.Module):
    """Its parameters are declared in Glueball's order, and `join` then makes one matmul of the first three."""

    def __init__(self, width: int, heads: int, approximation: str = "none") -> None:
        super().__init__()
        self.heads, self.parts = heads, nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge, self.attention_norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(approximation), nn.Linear(4 * width, width))
        self.feed_norm = nn.LayerNorm(width)

    def join(self) -> None:
        self.project = nn.Linear(*self.merge.weight.shape)
        self.project.weight.data = torch.cat([part.weight for part in self.parts])
        self.project.bias.data = torch.cat([part.bias for part in self.parts])
        del self.parts

    def attend(self, parts: torch.Tensor) -> torch.Tensor:
        return nn.functional.scaled_dot_product_attention(*parts.unbind())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(self.attention_norm(x)).reshape(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        x = x + self.merge(self.attend(parts).transpose(1, 2).flatten(2))
        return x + self.feed(self.feed_norm(x))


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, caches: torch.Tensor) -> None:
        super().__init__(width, heads, "tanh")
        self.register_buffer("caches", caches)

    def attend(self, parts: torch.Tensor) -> torch.Tensor:
        return nn.functional.scaled_dot_product_attention(parts[0], *torch.cat([self.caches, parts[1:]], 3))


class CausalLayer(EncoderLayer):
    def attend(self, parts: torch.Tensor) -> torch.Tensor:
        return nn.functional.scaled_dot_product_attention(*parts.unbind(), is_causal=True)


class Encoder(nn.Module):
    def __init__(self, shape: ManyLengths) -> None:
        super().__init__()
        width = shape.width
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.longest, width)
        self.layers = nn.Sequential(*(EncoderLayer(width, shape.heads) for _ in range(shape.layers)))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.layers(self.tokens(ids) + self.positions.weight[: ids.shape[1]]).mean(1)


class BidirectionalGRU(nn.Module):
    """It runs on packed sequences, or else on the padding too, with each sample reversed within its length."""

    def __init__(self, shape: ManyLengths, packed: bool) -> None:
        super().__init__()
        units, self.packed = shape.width // 2, packed
        self.tokens = nn.Embedding(shape.vocabulary, units)
        self.grus = nn.ModuleList(nn.GRU(units, units, bidirectional=packed) for _ in range(1 if packed else 2))

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """In Glueball's order, which has the biases last."""
        return iter(sorted(super().parameters(recurse), key=lambda parameter: parameter.ndim == 1))

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        if self.packed:
            tokens = nn.utils.rnn.pack_padded_sequence(ids.T, lengths, enforce_sorted=False)
            outputs, _ = self.grus[0](tokens._replace(data=self.tokens(tokens.data)))
            return nn.utils.rnn.pad_packed_sequence(outputs)[0].mean(0)
        steps = torch.arange(ids.shape[1])[:, None]
        mirrored = ids.T.gather(0, (lengths - 1 - steps).clamp(min=0))
        # The mean over the steps does not need the second direction's outputs put back in order.
        outputs = [gru(self.tokens(each))[0] for gru, each in zip(self.grus, (ids.T, mirrored), strict=True)]
        return (torch.cat(outputs, 2) * (steps < lengths)[..., None]).mean(0)


class GPT2(nn.Module):
    def __init__(self, shape: Decoding) -> None:
        super().__init__()
        width, self.seen = shape.width, shape.seen
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.capacity, width)
        caches = torch.as_tensor(shape.caches()[..., : shape.seen, :].copy())
        self.layers = nn.Sequential(*(DecoderLayer(width, shape.heads, pair) for pair in caches))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.layers(self.tokens(ids) + self.positions.weight[self.seen])
        return nn.functional.linear(self.norm(x), self.tokens.weight)


class TrainedGPT2(nn.Module):
    def __init__(self, shape: Decoding) -> None:
        super().__init__()
        width = shape.width
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.capacity, width)
        self.layers = nn.Sequential(*(CausalLayer(width, shape.heads, "tanh") for _ in range(shape.layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.layers(self.tokens(ids) + self.positions.weight[: ids.shape[1]])
        return nn.functional.linear(self.norm(x), self.tokens.weight)


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, **options: int) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, **{"bias": False, **options})
    return [layer, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kind: str) -> None:
        super().__init__()
        stride, narrow = 2 if outputs == 2 * inputs else 1, outputs // 4
        if kind == "bottleneck v1b":
            body = [*_convolution(inputs, narrow, 1), nn.ReLU(inplace=True)]
            body += [*_convolution(narrow, narrow, 3, stride), nn.ReLU(inplace=True)]
            body += _convolution(narrow, outputs, 1)
        elif kind == "bottleneck":
            body = [*_convolution(inputs, narrow, 1, stride, bias=True), nn.ReLU(inplace=True)]
            body += [*_convolution(narrow, narrow, 3), nn.ReLU(inplace=True)]
            body += _convolution(narrow, outputs, 1, bias=True)
        else:
            body = [
                *_convolution(inputs, outputs, 3, stride),
                nn.ReLU(inplace=True),
                *_convolution(outputs, outputs, 3),
            ]
        self.body = nn.Sequential(*body)
        self.shortcut = nn.Sequential(*_convolution(inputs, outputs, 1, stride) if outputs != inputs else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet(widths: list[int], kind: str) -> nn.Module:
    return nn.Sequential(
        *_convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *(Residual(*pair, kind) for pair in itertools.pairwise([64, *widths])),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 1000),
    )


class InvertedResidual(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        wide, self.has_shortcut = inputs * expansion, stride == 1 and inputs == outputs
        layers = [*_convolution(inputs, wide, 1), nn.ReLU6(inplace=True)]
        layers += [*_convolution(wide, wide, 3, stride, groups=wide), nn.ReLU6(inplace=True)]
        super().__init__(*layers, *_convolution(wide, outputs, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x).add_(x) if self.has_shortcut else super().forward(x)


def mobilenet() -> nn.Module:
    widths = [32, 16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320]
    blocks = [
        InvertedResidual(*pair, 6 if position else 1, 2 if position in (1, 3, 6, 13) else 1)
        for position, pair in enumerate(itertools.pairwise(widths))
    ]
    head = [*_convolution(320, 1280, 1), nn.ReLU6(inplace=True), nn.AdaptiveAvgPool2d(1)]
    stem = [*_convolution(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    return nn.Sequential(*stem, *blocks, *head, nn.Conv2d(1280, 1000, 1, bias=False), nn.Flatten())


_RESNET50_WIDTHS = [256] * 3 + [512] * 4 + [1024] * 6 + [2048] * 3
MODELS = {
    "lstm": lambda: LSTM(128, 256),
    "transformer": lambda: nn.Sequential(TransformerLayer(256, 4), TransformerLayer(256, 4)),
    "resnet18": lambda: resnet([64, 64, 128, 128, 256, 256, 512, 512], "basic"),
    "resnet50": lambda: resnet(_RESNET50_WIDTHS, "bottleneck"),
    "resnet50_v1b": lambda: resnet(_RESNET50_WIDTHS, "bottleneck v1b"),
    "mobilenet": mobilenet,
}


def _network(workload: Model, packed: bool) -> nn.Module:
    if isinstance(workload, ManyLengths):
        return BidirectionalGRU(workload, packed) if workload.name == "gru" else Encoder(workload)
    if isinstance(workload, MixedTraining) and workload.decoder:
        return TrainedGPT2(workload.decoder)
    return GPT2(workload) if isinstance(workload, Decoding) else MODELS[workload.name]()


@torch.no_grad()
def build(workload: Model, packed: bool = False) -> nn.Module:
    net = _network(workload, packed)
    for parameter, start in zip(net.parameters(), workload.starts(x.shape for x in net.parameters()), strict=True):
        parameter.copy_(torch.from_numpy(start))
    for layer in [module for module in net.modules() if isinstance(module, EncoderLayer)]:
        layer.join()
    return net.train(workload.optimizer is not None)
