"""Builds the model that a checkpoint describes, and fills it."""

import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glueball.blocks import parameter_files
from glueball.blocks.initializer import Normal
from glueball.blocks.layers.basic import Dense
from glueball.blocks.layers.embedding import Embedding
from glueball.blocks.layers.quantized_weight import BITS
from glueball.blocks.parameter import Parameter
from glueball.blocks.quantization import quantized_weight
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.models.hub import NameOrFolder, Repository
from glueball.models.transformers.base import ARCHITECTURES, PretrainedModel
from glueball.models.transformers.config import Config
from glueball.models.transformers.families import FAMILIES
from glueball.models.transformers.names import spellings
from glueball.models.transformers.sentence_modules import has_pooling
from glueball.nd import files
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.pyx import memory

_PRECISIONS = ("float32", *BITS)
_MOST_CACHED = 32 << 20


def from_pretrained(
    name_or_folder: NameOrFolder,
    weights: str | None = None,
    device: Devices = None,
    *,
    revision: str | None = None,
    architecture: str | None = None,
    **config: Any,
) -> Any:
    """A transformer from the Hugging Face Hub or from a folder, hybridized. It computes in float32.

    Its matrices stay as they are stored, unless `weights` is 'float32', 'bfloat16', 'float16', 'int8' or 'int4'. Only
    those in float32 can be trained. With an `architecture` such as 'BertForSequenceClassification', a head that the
    checkpoint lacks is new. Other keywords, such as `num_labels`, replace settings of the config.
    """
    if weights is not None and weights not in _PRECISIONS:
        raise ValueError(f"from_pretrained: weights must be None or one of {', '.join(_PRECISIONS)}, not {weights!r}")
    stop_tracing("it loads a model")
    devices, repository = chosen_devices(device), Repository(name_or_folder, revision)
    settings = _config(repository, config)
    kind, path = _class_for(settings, architecture, repository), _weights_file(repository)
    model = kind(settings)
    if unknown := config.keys() - settings.asked - {"num_labels", "id2label", "label2id"}:
        raise TypeError(f"from_pretrained: {kind.__name__} has no setting {min(unknown)!r}; check the keyword")
    with files.opened(path) as contents, unrecorded():
        has_new_head = architecture is not None or "num_labels" in config or "id2label" in config
        model.__glueball_adapt__(contents.entries)
        entries = _entries_by_path(model, contents.entries, str(path), has_new_head)
        _fill(model, entries, str(path), weights, devices)
    memory.give_back(memory.cached_bytes())
    model.repository = repository
    model.hybridize()
    return model


def _config(repository: Repository, changes: Mapping[str, Any]) -> Config:
    settings = repository.json("config.json")
    if not isinstance(settings, dict):
        raise FileNotFoundError(f"{repository.name} has no config.json with settings, so it is no transformer's")
    if "num_labels" in changes or "id2label" in changes:
        count = Config({"num_labels": changes.get("num_labels")}, "the call").num_labels
        if "id2label" in changes or count != Config(settings).num_labels:
            labels = changes.get("id2label") or {number: f"LABEL_{number}" for number in range(count)}
            changes = {**changes, "id2label": labels, "label2id": {name: int(at) for at, name in labels.items()}}
    settings |= changes
    if isinstance(labels := settings.get("id2label"), dict):  # JSON's keys are text
        settings["id2label"] = {int(number): name for number, name in labels.items()}
    config = Config(settings, f"the config of {repository.name}")
    if config.get("quantization_config"):
        raise config.refusal("quantization_config", "Glueball quantizes by itself; load the floats with weights='int8'")
    return config


def _class_for(config: Config, architecture: str | None, repository: Repository) -> type[PretrainedModel]:
    if not isinstance(model_type := config.get("model_type"), str) or model_type not in FAMILIES:
        raise config.refusal("model_type", f"Glueball has only {', '.join(FAMILIES)}")
    module, stem = FAMILIES[model_type]
    importlib.import_module(f"{__package__}.families.{module}")
    known = {name: kind for name, kind in ARCHITECTURES.items() if name.startswith(stem)}
    listed = config.get("architectures") or [f"{stem}Model"]
    name = architecture or str(listed[0] if isinstance(listed, list) else listed)
    if architecture is None and name.endswith("ForMaskedLM") and has_pooling(repository):
        name = f"{stem}Model"  # sentence-transformers drops the head, but may leave its name in the config
    if name not in known:
        raise ValueError(f"Glueball has no {name} for a {model_type}; pass as architecture= one of {', '.join(known)}")
    return known[name]


def _weights_file(repository: Repository) -> Path:
    if (path := repository.file("model.safetensors")) is not None:
        return path
    if (path := repository.file(index := "model.safetensors.index.json")) is None:
        raise FileNotFoundError(
            f"{repository.name} has no model.safetensors. If its weights are in pytorch_model.bin, that is a pickle, "
            "which Glueball never opens; load it with transformers, and call save_pretrained"
        )
    shards = document.get("weight_map") if isinstance(document := repository.json(index), dict) else None
    for shard in dict.fromkeys(map(str, shards.values())) if isinstance(shards, dict) else ():
        repository.file(shard)  # the reader reports what is missing or malformed
    return path


def _entries_by_path(
    model: PretrainedModel, entries: Mapping[str, files.Entry], source: str, has_new_head: bool
) -> dict[str, files.Entry]:
    """For the parameters that the checkpoint has. It drops the optional layers that it lacks."""
    body = getattr(model, "body", model)
    parameters, found, unused, wanted = model.__glueball_by_path__(), {}, set(entries), {}
    for path, parameter in parameters.items():
        stored = model.__glueball_stored_as__(path)
        assert stored is not None, path
        wanted[path] = stored.key
        if (
            key := next(filter(entries.__contains__, spellings(stored.key, body.__glueball_prefix__)), None)
        ) is not None:
            unused.discard(key)
            entry = stored.taken_from(entries[key])
            if parameter.__glueball_allows__(entry.shape) or not (has_new_head and _is_in_head(model, path)):
                found[path] = entry
    filled, problems = {parameters[path] for path in found}, []
    for path in (path for path, parameter in parameters.items() if parameter not in filled):
        if model.__glueball_optional__ and (layer := re.match(model.__glueball_optional__, path)):
            setattr(model, layer[0], None)
        elif not (has_new_head and _is_in_head(model, path)):
            problems.append(f"'{wanted[path]}' is missing")
    # A weight beside those of a layer that was read shows a variant that the config did not.
    layers = {key.rpartition(".")[0] for key in entries.keys() - unused}
    patterns = {re.sub(r"\d+", "0", layer) for layer in layers if re.search(r"\.\d+\.", layer)}
    stacks = {layer.partition(".0.")[0] + ".0." for layer in patterns}
    for key in sorted(key for key in unused if not re.search(f"({body.__glueball_unused__})$", key)):
        if key.rpartition(".")[0] in layers or re.sub(r"\d+", "0", key).startswith(tuple(stacks)):
            problems.append(f"'{key}' has no place in it")
    if problems:
        listed = "\n  ".join(problems[:10] + [f"and {len(problems) - 10} more"] * (len(problems) > 10))
        raise ValueError(f"{source} does not fit the {type(model).__name__} of its config:\n  {listed}")
    return found


def _is_in_head(model: PretrainedModel, path: str) -> bool:
    return hasattr(model, "body") and (not path.startswith("body.") or path.startswith("body.pooler."))


def _fill(
    model: PretrainedModel, entries: Mapping[str, files.Entry], source: str, weights: str | None, devices: Devices
) -> None:
    """One parameter at a time, so that no more than one is ever held in both forms."""
    paths: dict[Parameter, list[str]] = {}
    for path, parameter in model.__glueball_by_path__().items():
        paths.setdefault(parameter, []).append(path)
    owners: dict[Parameter, list[tuple[Any, str]]] = {}
    for _, layer in model.__glueball_walk__():
        for name, parameter in layer.__glueball_parameters__.items():
            owners.setdefault(parameter, []).append((layer, name))
    options = parameter_files.LoadOptions(devices, cast_dtype=True)
    # Tables are the largest, so they are taken first, while there is room for their floats.
    paths = dict(sorted(paths.items(), key=lambda item: isinstance(owners[item[0]][0][0], Embedding)))
    while paths:
        parameter, own = paths.popitem()
        if memory.cached_bytes() > _MOST_CACHED:  # a table's floats, which the matrices would not reuse
            memory.give_back(memory.cached_bytes())
        if not (given := {path: entries[path] for path in own if path in entries}):
            parameter.initialize(None, devices, Normal(model.config.number("initializer_range", 0.02)))
            for layer, _ in owners[parameter]:
                layer.__glueball_is_new__ = True
            continue
        parameter_files.load(dict.fromkeys(own, parameter), given, source, options)
        layers = owners.pop(parameter)
        precision = _precision(weights or next(iter(given.values())).stored_as, layers)
        if precision in BITS:
            replacement = quantized_weight(own[0], parameter, precision)
            for layer, name in layers:
                setattr(layer, name, replacement)


def _precision(wanted: str, owners: list[tuple[Any, str]]) -> str:
    if not any(isinstance(layer, Dense | Embedding) and name == "weight" for layer, name in owners):
        return "float32"
    # In four bits, a table costs far more accuracy than any other matrix.
    return "int8" if wanted == "int4" and any(isinstance(layer, Embedding) for layer, _ in owners) else wanted
