"""Data sets of images."""

from glueball.blocks.data.cifar import CIFAR10, CIFAR100
from glueball.blocks.data.image_files import ImageFolderDataset, ImageListDataset
from glueball.blocks.data.mnist import MNIST, FashionMNIST
from glueball.compat.files.record_datasets import ImageRecordDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
]
