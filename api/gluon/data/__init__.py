"""Data sets and batches."""

from glueball.compat.files.record_datasets import RecordFileDataset as RecordFileDataset
from glueball.gluon.data import batchify as batchify, vision as vision
from glueball.nd.exports import export_all as _export_all
from glueball.train.data.bags import Bags as Bags, batch_bags as batch_bags
from glueball.train.data.dataset import ArrayDataset as ArrayDataset, Dataset as Dataset, SimpleDataset as SimpleDataset
from glueball.train.data.loader import DataLoader as DataLoader
from glueball.train.data.sampler import *

_export_all(globals())
