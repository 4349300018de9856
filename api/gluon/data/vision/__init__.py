"""Data for computer vision."""

from glueball.gluon.data.vision import datasets as datasets, transforms as transforms
from glueball.gluon.data.vision.datasets import (
    CIFAR10 as CIFAR10,
    CIFAR100 as CIFAR100,
    MNIST as MNIST,
    FashionMNIST as FashionMNIST,
    ImageFolderDataset as ImageFolderDataset,
    ImageListDataset as ImageListDataset,
    ImageRecordDataset as ImageRecordDataset,
)
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
