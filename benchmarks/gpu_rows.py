"""The workloads on a GPU, with their targets."""

from typing import NamedTuple

import rows
from workloads import ManyLengths, MixedTraining, Workload


class Row(NamedTuple):
    workload: Workload
    precision: str
    target: float | None  # the least lead over eager PyTorch
    can_be_compiled: bool = True


# Glueball's default is float32 throughout, and PyTorch's lets cuDNN round operands to 10 bits.
_DEFAULTS_DIFFER = "float32; PyTorch TF32"


def _as_on_the_cpu(name: str, target: float | None, precision: str = "float32") -> dict[str, Row]:
    return {name: Row(rows.ROWS[name].workload, precision, target)}


ROWS = {
    "ResNet-50 step": Row(MixedTraining("resnet50_v1b", (256, 3, 224, 224), "sgd"), "bfloat16", 1.0),
    "GPT-2 step": Row(MixedTraining("gpt2", (8, 1024), "adamw", classes=50257), "bfloat16", 1.0),
    **_as_on_the_cpu("ksum gradient", 2.0),
    **_as_on_the_cpu("Composite gradient", 2.0),
    **_as_on_the_cpu("MLP step", 2.0),
    **_as_on_the_cpu("CNN step", 2.0, _DEFAULTS_DIFFER),
    **_as_on_the_cpu("LSTM step", 2.0, _DEFAULTS_DIFFER),
    **_as_on_the_cpu("Transformer step", 2.0),
    **_as_on_the_cpu("ResNet-18 inference", None, _DEFAULTS_DIFFER),
    **_as_on_the_cpu("GPT-2 decoding", None),
    **_as_on_the_cpu("ksum gradient, ragged", None),
    **_as_on_the_cpu("Gather gradient", None),
    "Encoder, 12 steps of varying lengths": Row(
        ManyLengths("encoder", (8,), "adam", batches=12, shortest=256, longest=1024, layers=4, width=512, heads=8),
        "float32",
        None,
        can_be_compiled=False,
    ),
}
