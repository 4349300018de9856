"""Data sets and batches."""

from glueball.compat.files.record_datasets import RecordFileDataset
from glueball.gluon.data import batchify, vision
from glueball.train.data.bags import Bags, batch_bags
from glueball.train.data.dataset import ArrayDataset, Dataset, SimpleDataset
from glueball.train.data.loader import DataLoader
from glueball.train.data.sampler import (
    BatchSampler,
    FilterSampler,
    IntervalSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    ShardedSampler,
)

__all__ = [
    "ArrayDataset",
    "Bags",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "ShardedSampler",
    "SimpleDataset",
    "batch_bags",
    "batchify",
    "vision",
]
