"""Data sets and batches."""

from glueball.blocks.data.bags import Bags, batch_bags
from glueball.blocks.data.dataset import ArrayDataset, Dataset, SimpleDataset
from glueball.blocks.data.loader import DataLoader
from glueball.blocks.data.sampler import (
    BatchSampler,
    FilterSampler,
    IntervalSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    ShardedSampler,
)
from glueball.compat.files.record_datasets import RecordFileDataset
from glueball.gluon.data import batchify, vision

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
