"""Published weights, from the Hugging Face Hub or a folder."""

import os
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.formats.pytorch import from_timm_resnet
from glueball.nd import files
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
            "then call initialize, or load_parameters with a parameter file of your own"
        )
    path = _downloaded(name) if root is None else _found(name, Path(root).expanduser())
    arrays = from_timm_resnet(_read(path))
    parameters = net.__glueball_by_path__()
    bias = arrays.get("output.bias")
    if bias is not None and bias.shape != parameters["output.bias"].shape:
        raise ValueError(
            f"{name}: the pretrained weights are for {bias.size} classes, so leave out classes=; to fine-tune, replace "
            "net.output with a new Dense layer and initialize that"
        )
    entries = {key: parameter_files.entry_of(x) for key, x in arrays.items()}
    options = parameter_files.LoadOptions(device, cast_dtype=True)
    parameter_files.load(parameters, entries, f"{path}, read as {REPOSITORIES[name]},", options)
    return net


def _downloaded(name: str) -> Path:
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise ImportError(
            "pretrained weights need huggingface_hub: in Glueball's folder, pip install '.[hub]'"
        ) from error
    repository = REPOSITORIES[name]
    try:
        return _from_hub(hub, repository)
    except Exception as error:  # their classes depend on the hub's HTTP library
        raise OSError(
            f"{name}: cannot download {_FILE} from https://huggingface.co/{repository}; try again, or put a copy in a "
            f"folder and pass that as root. The cause: {error}"
        ) from error


def _from_hub(hub: Any, repository: str) -> Path:
    """The Hub's client resumes a cut transfer, but does not retry a server that is busy."""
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
    try:
        return files.read(path)
    except ValueError as error:
        raise ValueError(
            f"{path} is no safetensors file that can be read ({error}); it may be cut short or a Git LFS pointer, "
            "so download it again"
        ) from None
