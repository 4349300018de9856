"""Data for computer vision."""

from glueball.gluon.data.vision import datasets as datasets, transforms as transforms
from glueball.gluon.data.vision.datasets import *
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
