"""Finds the parameter that each of MXNet's keys means.

A key is a path, or a name with prefixes such as 'net0_conv0_weight'. Names meet the parameters' own if those have
prefixes too. Otherwise they go by the order of the layers, and only where that order is beyond doubt.
"""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from glueball.blocks.parameter import Parameter
from glueball.compat.files.recurrent_keys import FLAT, require_parts_to_fit, with_layers_joined
from glueball.nd.files import Entry

_SECTION = re.compile("^(arg|aux):")
_MOVING = re.compile("moving_(?=(mean|var)$)")


def without_sections(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    bare = {_SECTION.sub("", key): entry for key, entry in entries.items()}
    return bare if len(bare) == len(entries) else dict(entries)


def translated(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry]) -> Mapping[str, Entry]:
    """The entries by the parameters' paths, as far as that can be told."""
    if not all(isinstance(key, str) for key in entries) or any(map(_SECTION.match, parameters)):
        return entries
    entries = without_sections(entries)
    if any(path.endswith(FLAT) for path in parameters):
        entries = with_layers_joined(entries, parameters)
    entries = _with_paths_for_names(parameters, entries)
    require_parts_to_fit(parameters, entries)
    return entries


def _with_paths_for_names(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry]) -> Mapping[str, Entry]:
    if not parameters.keys().isdisjoint(entries) or any("." in key or "_" not in key for key in entries):
        return entries
    paths: dict[Parameter, str] = {}
    for path, parameter in parameters.items():
        paths.setdefault(parameter, path)
    names = {_MOVING.sub("running_", key): key for key in entries}
    found = _by_name(paths, names) or _by_order(paths, {name: entries[key] for name, key in names.items()})
    if len(names) != len(entries):
        return entries
    return {found.get(name, key): entries[key] for name, key in names.items()}


def _shortened(names: Collection[str]) -> Iterator[dict[str, str]]:
    """The names by what is left of them without more and more of their common prefix."""
    common = os.path.commonprefix(list(names))  # noqa: RUF071
    for cut in (0, *(found.end() for found in itertools.islice(re.finditer("_", common), 16))):
        yield {name[cut:]: name for name in names}


def _by_name(paths: Mapping[Parameter, str], names: Collection[str]) -> dict[str, str]:
    own = {_MOVING.sub("running_", parameter.name): path for parameter, path in paths.items()}
    if len(own) < len(paths) or not own or not names:
        return {}
    pairs = list(itertools.product(_shortened(own), _shortened(names)))
    # A part of the layers can be told only by names that still say which layer they belong to.
    fitting = [(ours, theirs) for ours, theirs in pairs if ours.keys() == theirs.keys()] or [
        (ours, theirs)
        for ours, theirs in pairs
        if (ours.keys() < theirs.keys() or theirs.keys() < ours.keys()) and all(map(_has_counter, [*ours, *theirs]))
    ]
    return next(({theirs[x]: own[ours[x]] for x in ours.keys() & theirs.keys()} for ours, theirs in fitting), {})


def _has_counter(name: str) -> bool:
    return re.search(r"\d_", name) is not None


def _natural(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d{1,9})", name))]


def _by_order(paths: Mapping[Parameter, str], entries: Mapping[str, Entry]) -> dict[str, str]:
    """The first 'weight' of four axes in the file is the block's first such, and so on."""
    wanted: dict[tuple[str, int], list[Parameter]] = {}
    for parameter, path in paths.items():
        wanted.setdefault((path.rpartition(".")[2], len(parameter.shape or ())), []).append(parameter)
    kinds = sorted({kind for kind, _ in wanted}, key=len, reverse=True)
    offered: dict[tuple[str, int], list[str]] = {}
    layers = []
    for name, entry in entries.items():
        if (kind := next((kind for kind in kinds if name.endswith(f"_{kind}")), None)) is None:
            return {}
        offered.setdefault((kind, len(entry.shape)), []).append(name)
        layers.append((name.removesuffix(kind), kind.startswith("running_")))
    if {group: len(names) for group, names in offered.items()} != {group: len(x) for group, x in wanted.items()}:
        return {}

    def paired(arrange: Callable[[list[str]], list[str]]) -> dict[str, Parameter]:
        return {name: x for group in offered for name, x in zip(arrange(offered[group]), wanted[group], strict=True)}

    # Python 2 and some tools saved the names in no order, or in that of the alphabet.
    is_shuffled = len(list(itertools.groupby(layers))) > len(set(layers)) or list(entries) == sorted(entries)
    # The counters follow the order in which the layers were made, and an exported file that in which they are used.
    readings = [paired(_by_counters), *([] if is_shuffled else [paired(list)])]
    fitting = [
        x for x in readings if all(parameter.__glueball_allows__(entries[name].shape) for name, parameter in x.items())
    ]
    scopes = [_series(names) for names in offered.values()]
    if fitting[:1] != fitting[-1:] or any(_could_swap(series, entries, is_shuffled) for series in scopes):
        raise ValueError(
            f"the file's prefixed names, such as '{next(iter(entries))}', do not tell the order of its layers; load it "
            "with SymbolBlock.imports, or into the model's own code under glueball.compat.install()"
        )
    return {name: paths[parameter] for name, parameter in (fitting or readings)[0].items()}


def _series(names: list[str]) -> list[list[str]]:
    """Names that differ in their last counter alone are layers of one kind in one scope."""
    series: dict[str, list[str]] = {}
    for name in names:
        series.setdefault(re.sub(r"\d+(?=_\D*$|_\w2\w_\D*$)", "", name), []).append(name)
    return list(series.values())


def _by_counters(names: list[str]) -> list[str]:
    """Each series keeps its places, and is sorted within them."""
    replacing = {old: new for each in _series(names) for old, new in zip(each, sorted(each, key=_natural), strict=True)}
    return [replacing[name] for name in names]


def _could_swap(series: list[list[str]], entries: Mapping[str, Entry], is_shuffled: bool) -> bool:
    """Whether neither their shapes nor their numbers say which of two neighbouring scopes comes first."""
    for first, second in itertools.pairwise(series):
        before, after = _natural(first[0]), _natural(second[0])
        are_alike = [entries[name].shape for name in first] == [entries[name].shape for name in second]
        if is_shuffled or (
            are_alike and len(before) == len(after) and not (before[::2] == after[::2] and before < after)
        ):
            return True
    return False
