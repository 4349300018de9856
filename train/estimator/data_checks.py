"""Checks of the data that an estimator is given."""

import contextlib
from collections.abc import Iterable, Iterator

from glueball.train.data.dataset import Dataset
from glueball.train.data.sampler import ShardedSampler


def require_batches(name: str, data: object) -> None:
    if isinstance(data, Dataset) or not isinstance(data, Iterable):
        raise TypeError(f"Estimator: {name} must give batches, not be a {type(data).__name__}; wrap it in a DataLoader")


def classes_of(loader: object) -> list[str] | None:
    names = getattr(getattr(loader, "__glueball_dataset__", None), "synsets", None)
    return None if names is None else list(names)


def require_same_classes(trained: list[str] | None, val_data: object) -> None:
    """Lacking the last classes is harmless, since the others keep their labels."""
    if trained is None or (given := classes_of(val_data)) is None:
        return
    for label, name in enumerate(given):
        if label >= len(trained) or name != trained[label]:
            meaning = repr(trained[label]) if label < len(trained) else "no class"
            raise ValueError(
                f"Estimator: label {label} is {name!r} in val_data, but {meaning} in train_data; give both data sets "
                "the same classes, as in ImageFolderDataset(folder, classes=training_set.synsets)"
            )


@contextlib.contextmanager
def sharded_for(loader: object, remainder: str) -> Iterator[None]:
    """Settles the remainder of a `ShardedSampler` whose user has left it open."""
    sampler = getattr(getattr(loader, "__glueball_batch_sampler__", None), "__glueball_sampler__", None)
    if not isinstance(sampler, ShardedSampler):
        yield
        return
    before, sampler.__glueball_default_remainder__ = sampler.__glueball_default_remainder__, remainder
    try:
        yield
    finally:
        sampler.__glueball_default_remainder__ = before
