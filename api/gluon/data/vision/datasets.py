"""Data sets of images."""

from glueball.compat.files.record_datasets import ImageRecordDataset as ImageRecordDataset
from glueball.nd.exports import export_all as _export_all
from glueball.train.data.cifar import CIFAR10 as CIFAR10, CIFAR100 as CIFAR100
from glueball.train.data.image_files import (
    ImageFolderDataset as ImageFolderDataset,
    ImageListDataset as ImageListDataset,
)
from glueball.train.data.mnist import MNIST as MNIST, FashionMNIST as FashionMNIST

_export_all(globals())
