"""Data sets of images."""

from glueball.compat.files.record_datasets import ImageRecordDataset
from glueball.train.data.cifar import CIFAR10, CIFAR100
from glueball.train.data.image_files import ImageFolderDataset, ImageListDataset
from glueball.train.data.mnist import MNIST, FashionMNIST

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
]
