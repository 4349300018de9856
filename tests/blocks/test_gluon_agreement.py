"""Results and signatures recorded from MXNet 2.0.0b1."""

import inspect
import operator
import runpy
import sys
from pathlib import Path

import numpy
import pytest

import glueball as mx
from alias_removal import uninstall

SAMPLES = Path(__file__).parents[1] / "samples"
SCENARIOS = runpy.run_path(str(SAMPLES / "scenarios.py"))["SCENARIOS"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_results_are_mxnets(name, hybridize, request):
    library = mx
    if name == "entropy_logits":  # only the alias takes its positive log-probabilities
        mx.compat.install("2.0")
        request.addfinalizer(uninstall)
        library = sys.modules["mxnet"]
    with numpy.load(SAMPLES / "mxnet2.npz") as recorded:
        expected = {key: recorded[key] for key in recorded if key.startswith(f"{name}.")}
    results = {f"{name}.{i}": x.asnumpy() for i, x in enumerate(SCENARIOS[name](library, hybridize))}
    assert results.keys() == expected.keys()
    for key, result in results.items():
        numpy.testing.assert_allclose(result, expected[key], rtol=1e-5, atol=2e-6, strict=True, err_msg=key)


LOAD = "device=None allow_missing=False ignore_extra=False cast_dtype=False dtype_source='current'"
# A bare name is required, or has a default that is spelled differently here and tested by its effect.
SIGNATURES = {
    "gluon.Parameter": "name='weight' grad_req='write' shape=None dtype lr_mult=1.0 wd_mult=1.0 init=None "
    "allow_deferred_init=False differentiable=True stype='default' grad_stype='default'",
    "gluon.Parameter.initialize": "self init=None device=None default_init force_reinit=False",
    "gluon.Block.initialize": "self init device=None verbose=False force_reinit=False",
    "gluon.Block.register_child": "self block name=None",
    "gluon.Block.hybridize": "self active=True",
    "gluon.Block.save_parameters": "self filename deduplicate=False",
    "gluon.Block.load_parameters": f"self filename {LOAD}",
    "gluon.Block.load_dict": f"self param_dict {LOAD}",
    "gluon.Trainer.step": "self batch_size ignore_stale_grad=False",
    "gluon.nn.Dense": "units activation=None use_bias=True flatten=True dtype='float32' weight_initializer=None "
    "bias_initializer='zeros' in_units=0",
    "gluon.nn.Conv2D": "channels kernel_size strides=(1,1) padding=(0,0) dilation=(1,1) groups=1 layout='NCHW' "
    "activation=None use_bias=True weight_initializer=None bias_initializer='zeros' in_channels=0",
    "gluon.nn.MaxPool2D": "pool_size=(2,2) strides=None padding=0 layout='NCHW' ceil_mode=False",
    "gluon.nn.BatchNorm": "axis=1 momentum=0.9 epsilon=1e-05 center=True scale=True use_global_stats=False "
    "beta_initializer='zeros' gamma_initializer='ones' running_mean_initializer='zeros' "
    "running_variance_initializer='ones' in_channels=0",
    "gluon.nn.Embedding": "input_dim output_dim dtype='float32' weight_initializer=None sparse_grad=False",
    "gluon.utils.clip_global_norm": "arrays max_norm check_isfinite=True",
    "gluon.nn.Dropout": "rate axes=()",
    "gluon.nn.Activation": "activation",
    "gluon.loss.L2Loss": "weight=1.0 batch_axis=0",
    "gluon.loss.SoftmaxCELoss": "axis=-1 sparse_label=True from_logits=False weight=None batch_axis=0",
    "gluon.data.Dataset.transform": "self fn lazy=True",
    "gluon.data.Dataset.transform_first": "self fn lazy=True",
    "gluon.data.Dataset.shard": "self num_shards index",
    "gluon.data.SequentialSampler": "length start=0",
    "gluon.data.BatchSampler": "sampler batch_size last_batch='keep'",
    "gluon.data.DataLoader": "dataset batch_size=None shuffle=False sampler=None last_batch=None batch_sampler=None "
    "batchify_fn=None num_workers=0 pin_memory=False pin_device_id=0 prefetch=None thread_pool=False timeout=120",
    "gluon.data.vision.MNIST": "root train=True transform=None",
    "gluon.data.vision.datasets.FashionMNIST": "root train=True transform=None",
    "init.Uniform": "scale=0.07",
    "init.Normal": "sigma=0.01",
    "init.Xavier": "rnd_type='uniform' factor_type='avg' magnitude=3",
    "init.MSRAPrelu": "factor_type='avg' slope=0.25",
    "init.Orthogonal": "scale=1.414 rand_type='uniform'",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_positional_arguments_are_gluons(name):
    parameters = inspect.signature(operator.attrgetter(name)(mx)).parameters.values()
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    for parameter, expected in zip(positional, SIGNATURES[name].split(), strict=True):
        assert expected in (parameter.name, f"{parameter.name}={parameter.default!r}".replace(" ", ""))
