"""Adapters as a folder in the layout of Hugging Face's PEFT."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.lora import AnyBlock, Layers, checked_settings, own_weights
from glueball.blocks.parameter import Parameter
from glueball.models.hub import NameOrFolder, Repository
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.names import Stored
from glueball.nd import files
from glueball.nd.core.modes import unrecorded

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX, _DOWN, _UP = "base_model.model.", "lora_A.weight", "lora_B.weight"
# The settings that are read, or that change no result. Any other that is set is a variant of LoRA.
_KNOWN = {
    *("peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "init_lora_weights", "fan_in_fan_out", "bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save"),
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version", "inference_mode"),
    *("megatron_core", "qalora_group_size"),
}

_Place = tuple[str, str]  # a layer's path, and the name of a weight in it


def _path(layer: str, name: str) -> str:
    return f"{layer}.{name}" if layer else name


def _own_names(places: Iterable[_Place]) -> dict[_Place, Stored]:
    return {place: Stored(_path(*place)) for place in places}


def _checkpoint_names(block: Block, places: Iterable[_Place]) -> dict[_Place, Stored]:
    """For those of the places that a pretrained model's checkpoint has."""
    if not isinstance(block, PretrainedModel):
        return {}
    return {place: stored for place in places if (stored := block.__glueball_stored_as__(_path(*place))) is not None}


def _key(weight: Stored, matrix: str) -> str:
    return _PREFIX + weight.key.removesuffix("weight") + matrix


def _has_changed(layer: Block, name: str, weight: Any) -> bool:
    follows_batches = isinstance(layer, BatchNorm) and not layer.use_global_stats and name.startswith("running_")
    return layer.__glueball_is_new__ or weight.grad_req != "null" or follows_batches


def save_lora(block: Block, folder: str | os.PathLike[str]) -> None:
    """Write the adapters, and whatever else training changes: a new head, thawed parameters and running statistics.

    The folder has the layout of PEFT, which opens it if the block is a model from `from_pretrained`.
    """
    layers = Layers("save_lora", block)
    adapters = layers.required_adapters()
    settings = {(x.rank, x.alpha, x.rate) for x in adapters.values()}
    if len(settings) > 1:
        raise ValueError("save_lora: the adapters differ in rank, alpha or dropout; save each part of the block alone")
    changed = {
        (path, name): weight
        for path, layer in layers.by_path.items()
        for name, weight in own_weights(layer).items()
        if _has_changed(layer, name, weight)
    }
    places = {*changed, *((path, "weight") for path in adapters)}
    names = _checkpoint_names(block, places)
    # PEFT has no way to say that an adapter serves only a part of a matrix, and would skip names that it lacks.
    if len(names) < len(places) or any(stored.parts > 1 for stored in names.values()):
        names = _own_names(places)
    arrays = {}
    with unrecorded():
        for path, adapter in adapters.items():
            for matrix, parameter in ((_DOWN, adapter.down), (_UP, adapter.up)):
                arrays[_key(names[path, "weight"], matrix)] = parameter.__glueball_merged__()
        for place, weight in changed.items():
            values = weight.__glueball_merged__() if isinstance(weight, Parameter) else weight.list_data()[0]
            arrays[_PREFIX + names[place].key] = values.T if names[place].transposed else values
    rank, alpha, rate = settings.pop()
    repository = block.repository if isinstance(block, PretrainedModel) else None
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": repository and repository.name,
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": rate,
        "target_modules": [names[path, "weight"].key.rpartition(".")[0] for path in adapters],
        "modules_to_save": sorted({names[place].key.rpartition(".")[0] for place in changed}) or None,
    }
    (target := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
    with files.replacing_all(target / _WEIGHTS, target / _CONFIG) as (weights, document):
        files.write_safetensors(weights, arrays)
        document.write(f"{json.dumps(config, indent=2)}\n".encode())


def _settings(repository: Repository) -> tuple[int, float, float]:
    config, source = repository.json(_CONFIG), f"the {_CONFIG} of {repository.name}"
    if not isinstance(config, dict):
        raise FileNotFoundError(f"{repository.name} has no {_CONFIG} with settings; pass a folder from save_lora")
    unknown = [name for name, value in config.items() if value and name not in _KNOWN]
    unknown += ["peft_type"] * (config.get("peft_type") != "LORA")
    # The other ways to begin change the base model's weights too.
    unknown += ["init_lora_weights"] * (config.get("init_lora_weights", True) not in (True, False, "gaussian"))
    if unknown:
        raise ValueError(
            f"{source} has {unknown[0]}={config.get(unknown[0])!r:.100}, which is not implemented; merge the adapters "
            "with PEFT, and load the whole model"
        )
    given = config.get("r", 8), config.get("lora_alpha", 8), config.get("lora_dropout", 0)
    rank, alpha, rate = checked_settings(source, *given)
    return rank, alpha * math.sqrt(rank) if config.get("use_rslora") else alpha, rate


def _names_in(layers: Layers, entries: Mapping[str, files.Entry]) -> dict[_Place, Stored]:
    """The checkpoint's names or the block's own, whichever account for more of the file."""

    def count(names: Mapping[_Place, Stored]) -> int:
        return len(entries.keys() & {key for x in names.values() for key in (_PREFIX + x.key, _key(x, _DOWN))})

    places = [(path, name) for path, layer in layers.by_path.items() for name in own_weights(layer)]
    return max(_own_names(places), _checkpoint_names(layers.block, places), key=count)


def load_lora(block: AnyBlock, name_or_folder: NameOrFolder, *, revision: str | None = None) -> AnyBlock:
    """Give the block the adapters and the head that `save_lora` or PEFT wrote, from a folder or the Hugging Face Hub.

    The block must have its base weights. It is left as by `add_lora`, without any earlier adapters, and returned. If
    the file does not fit, nothing changes.
    """
    layers, repository = Layers("load_lora", block), Repository(name_or_folder, revision)
    settings = _settings(repository)
    if (file := repository.file(_WEIGHTS)) is None:
        raise FileNotFoundError(f"{repository.name} has no {_WEIGHTS}; a .bin file is a pickle, which is never opened")
    with files.opened(file) as contents:
        entries, used = contents.entries, set[str]()
        adapters, trained, parameters, values = {}, {}, {}, {}

        def take(path: str, parameter: Parameter, key: str, stored: Stored) -> None:
            parameters[path] = parameter
            if key in entries:
                used.add(key)
                values[path] = stored.taken_from(entries[key])

        for (path, name), stored in _names_in(layers, entries).items():
            if name == "weight" and path in layers.dense and _key(stored, _DOWN) in entries:
                adapters[path] = adapter = layers.new_adapter(path, *settings)
                # Layers whose weights are one matrix in the checkpoint each have their rows of the second factor.
                take(_path(path, "lora.down"), adapter.down, _key(stored, _DOWN), Stored(""))
                take(_path(path, "lora.up"), adapter.up, _key(stored, _UP), stored._replace(transposed=False))
            if _PREFIX + stored.key in entries or layers.by_path[path].__glueball_is_new__:
                trained[path, name] = layers.trainable(path, name)
                take(_path(path, name), trained[path, name], _PREFIX + stored.key, stored)
        options = parameter_files.LoadOptions(cast_dtype=True)
        problems = [f"'{key}' has no place in it" for key in entries if key not in used]
        problems += parameter_files.mismatches(parameters, values, options, hints=False)
        parameter_files.require_fit(str(file), "block", problems[:10] or ([] if adapters else ["it has no adapters"]))
        parameter_files.load(parameters, values, str(file), options)
    layers.adapt(adapters, trained)
    return block
