"""Published weights, from the Hugging Face Hub or a folder."""

import importlib
import os
import re
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.train.data.download import retries

Folder: TypeAlias = str | os.PathLike[str] | None
Model = TypeVar("Model", bound=Block)

REPOSITORIES = {"resnet18_v1": "timm/resnet18.a1_in1k", "resnet50_v1b": "timm/resnet50.a1_in1k"}
_FILE = "model.safetensors"


def finished(net: Model, name: str, pretrained: bool, device: Devices, root: Folder) -> Model:
    """The model with its published weights if they are wanted, and otherwise still to be initialized on `device`."""
    if not pretrained:
        if device is not None:
            for parameter in net.__glueball_by_path__().values():
                parameter.__glueball_default_devices__ = chosen_devices(device)
        return net
    if name not in REPOSITORIES:
        raise ValueError(
            f"{name} has no pretrained weights; only {' and '.join(REPOSITORIES)} have. Leave out pretrained=True, "
            "then call initialize, or load_parameters with a checkpoint of your own"
        )
    path = _downloaded(name) if root is None else _found(name, Path(root).expanduser())
    arrays = {_path_of(key): x for key, x in _read(path).items() if not key.endswith(".num_batches_tracked")}
    head, classes = arrays.get("output.bias"), net.__glueball_by_path__()["output.bias"].shape
    if head is not None and head.shape != classes:
        raise ValueError(
            f"{name}: the pretrained weights are for {head.size} classes, so leave out classes=; to fine-tune, replace "
            "net.output with a new Dense layer and initialize that"
        )
    options = parameter_files.LoadOptions(device, False, False, cast_dtype=True, dtype_source="current")
    parameter_files.load(net.__glueball_by_path__(), arrays, f"{path}, read as {REPOSITORIES[name]},", options)
    return net


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"pretrained weights need {module}: in Glueball's folder, pip install '.[hub]'") from error


def _downloaded(name: str) -> Path:
    hub, repository = _extra("huggingface_hub"), REPOSITORIES[name]
    try:
        return _from_hub(hub, repository)
    except Exception as error:  # their classes depend on the hub's HTTP library
        raise OSError(
            f"{name}: cannot download {_FILE} from https://huggingface.co/{repository}; try again, or put a copy in a "
            f"folder and pass that as root. The cause: {error}"
        ) from error


def _from_hub(hub: Any, repository: str) -> Path:
    """The Hub's client resumes a cut transfer, but gives up on a server that is busy."""
    from huggingface_hub.errors import HfHubHTTPError
    from urllib3 import HTTPResponse

    attempts = retries()
    while True:
        try:
            return Path(hub.hf_hub_download(repository, _FILE))
        except HfHubHTTPError as error:
            if not attempts.is_retry("GET", status := error.response.status_code):
                raise
            attempts = attempts.increment("GET", repository, HTTPResponse(status=status))
        attempts.sleep()


def _found(name: str, folder: Path) -> Path:
    candidates = [folder / f"{name}.safetensors", folder / _FILE]
    for path in candidates:
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"{name}: there is neither {' nor '.join(map(str, candidates))}; put a copy of {_FILE} from "
        f"https://huggingface.co/{REPOSITORIES[name]} there, or leave out root to download it"
    )


def _read(path: Path) -> dict[str, Any]:
    damaged = _extra("safetensors").SafetensorError
    try:
        return dict(_extra("safetensors.numpy").load_file(path))
    except (damaged, TypeError) as error:
        raise ValueError(
            f"{path} is no safetensors file that NumPy can hold ({error}); it may be cut short or a Git LFS pointer, "
            "so download it again"
        ) from None


def _path_of(key: str) -> str:
    """Where a ResNet here keeps what timm keeps under this key. An unknown key stays, for the loader to report."""
    layer, _, name = key.rpartition(".")
    if re.search(r"(bn\d|downsample\.1)$", layer):
        name = {"weight": "gamma", "bias": "beta"}.get(name, name)
    layer = {"conv1": "features.0", "bn1": "features.1", "fc": "output"}.get(layer, layer)
    layer = re.sub(r"^layer(\d)", lambda found: f"features.{int(found[1]) + 3}", layer)
    # In a body each convolution is followed by its BatchNorm and a ReLU.
    layer = re.sub(r"(conv|bn)(\d)$", lambda found: f"body.{3 * (int(found[2]) - 1) + (found[1] == 'bn')}", layer)
    return f"{layer}.{name}"
