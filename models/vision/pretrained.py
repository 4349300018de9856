"""Published weights, from the Hugging Face Hub or a folder."""

import contextlib
import math
import os
from pathlib import Path
from typing import TypeAlias, TypeVar

from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.models.hub import Repository
from glueball.models.vision.timm import PUBLISHED
from glueball.nd import files

Folder: TypeAlias = str | os.PathLike[str] | None
Model = TypeVar("Model", bound=Block)

_FILE = "model.safetensors"


def finished(net: Model, name: str, pretrained: bool, device: Devices, root: Folder) -> Model:
    """The model with its published weights if they are wanted, and otherwise still to be initialized on `device`."""
    if not pretrained:
        if device is not None:
            for parameter in net.__glueball_by_path__().values():
                parameter.__glueball_default_devices__ = chosen_devices(device)
        return net
    if name not in PUBLISHED:
        raise ValueError(
            f"{name} has no pretrained weights; only {', '.join(PUBLISHED)} have. Leave out pretrained=True, "
            "then call initialize, or load_parameters with a parameter file of your own"
        )
    path = _downloaded(name) if root is None else _found(name, Path(root).expanduser())
    parameters = net.__glueball_by_path__()
    with contextlib.ExitStack() as stack:
        entries = PUBLISHED[name].by_path(_opened(path, stack))
        bias = entries.get("output.bias")
        if bias is not None and bias.shape != parameters["output.bias"].shape:
            raise ValueError(
                f"{name}: the pretrained weights are for {math.prod(bias.shape)} classes, so leave out classes=; to "
                "fine-tune, replace net.output with a new Dense layer and initialize that"
            )
        options = parameter_files.LoadOptions(device, cast_dtype=True)
        parameter_files.load(parameters, entries, f"{path}, read as {PUBLISHED[name].repository},", options)
    return net


def _downloaded(name: str) -> Path:
    try:
        path = Repository(PUBLISHED[name].repository).file(_FILE)
    except OSError as error:
        raise OSError(f"{name}: {error}. A folder with a copy goes in root=") from error
    # Nothing is found only if a folder here has the repository's name.
    return _found(name, Path(PUBLISHED[name].repository)) if path is None else path


def _found(name: str, folder: Path) -> Path:
    candidates = [folder / f"{name}.safetensors", folder / _FILE]
    for path in candidates:
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"{name}: there is neither {' nor '.join(map(str, candidates))}; put a copy of {_FILE} from "
        f"https://huggingface.co/{PUBLISHED[name].repository} there, or leave out root to download it"
    )


def _opened(path: Path, stack: contextlib.ExitStack) -> dict[str, files.Entry]:
    try:
        return stack.enter_context(files.opened(path)).numbers()
    except ValueError as error:
        raise ValueError(
            f"{path} is no safetensors file that can be read ({error}); it may be cut short or a Git LFS pointer, "
            "so download it again"
        ) from None
