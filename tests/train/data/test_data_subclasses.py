"""Subclasses of data sets, transforms, loaders and handlers may use any private name."""

import inspect
import logging

import numpy
import pytest

from glueball import gluon, recordio
from glueball.gluon import data
from glueball.gluon.contrib import estimator
from glueball.gluon.data.vision import transforms

MODULES = (data, data.batchify, data.vision, transforms, estimator, recordio)
CLASSES = {x for module in MODULES for name in module.__all__ if inspect.isclass(x := getattr(module, name))}


def private_names(owner):
    kind = owner if inspect.isclass(owner) else type(owner)
    mangled = tuple(f"_{base.__name__.lstrip('_')}__" for base in kind.__mro__)
    inherited = {*dir(gluon.nn.HybridSequential()), *dir(data.Bags), "_abc_impl", "_repr_png_"}
    return {name for name in dir(owner) if name[0] == "_" and not name.startswith(("__", *mangled))} - inherited


def test_no_class_has_a_name_that_a_subclass_might_choose():
    assert {kind.__name__: names for kind in CLASSES if (names := private_names(kind))} == {}


@pytest.mark.parametrize("name", ["_data", "_gather", "_transform", "_batches", "_position", "_pass", "_indices"])
def test_a_subclass_s_own_attribute_changes_nothing(name):
    def made(kind, *args, **kwargs):
        instance = type("Own", (kind,), {name: None})(*args, **kwargs)
        setattr(instance, name, None)
        return instance

    images = made(data.ArrayDataset, numpy.full((3, 2, 2, 1), 255, "uint8")).transform(made(transforms.ToTensor))
    batches = made(data.DataLoader, images, 2, sampler=made(data.SequentialSampler, 3))
    assert [batch.sum().item() for batch in batches] == [8, 4]


def test_no_instance_gets_such_a_name_in_a_fit(tmp_path):
    steps = [transforms.RandomCrop(3, 1), transforms.Resize(2), transforms.RandomHue(0.1), transforms.ToTensor()]
    steps += [transforms.RandomRotation((0, 9)), transforms.Normalize(), transforms.Cast()]
    images = data.ArrayDataset(numpy.zeros((4, 3, 3, 3), "uint8"), [0, 1, 0, 1])
    fields = [data.batchify.Pad(0), data.batchify.Stack()]
    sampler, group = data.BatchSampler(data.ShardedSampler(4), 2), data.batchify.Group(fields)
    loader = data.DataLoader(
        images.transform_first(transforms.Compose(steps)), batch_sampler=sampler, batchify_fn=group
    )
    net = gluon.nn.Dense(2)
    model = estimator.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=gluon.Trainer(net.collect_params(), "sgd"))
    model.logger.setLevel(logging.ERROR)
    handlers = [estimator.CheckpointHandler(tmp_path), estimator.EarlyStoppingHandler("validation loss")]
    handlers.append(estimator.LoggingHandler())
    history = model.fit(loader, loader, 1, handlers)
    instances = [*steps, images, *fields, sampler, group, loader, model, *handlers, history]
    assert {type(x).__name__: names for x in instances if (names := private_names(x))} == {}
