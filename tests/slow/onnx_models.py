"""`onnx.load` against onnxruntime, on files that others wrote: `make test-onnx`."""

import numpy
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import glueball as mx
from glueball import autograd, gluon, np

MINILM = "Xenova/all-MiniLM-L6-v2"
pytestmark = pytest.mark.timeout(600)


def arrays(feed):
    return {name: np.array(x, x.dtype) for name, x in feed.items()}


def compare(path, feeds, atol=1e-4, strict=True):
    session, model = onnxruntime.InferenceSession(path), mx.onnx.load(path)
    for hybridized in (False, True):
        model.hybridize(hybridized, strict=strict)
        for feed in feeds:
            results = model(**arrays(feed))
            results = results if isinstance(results, tuple) else [results]
            for result, expected in zip(results, session.run(None, feed), strict=True):
                assert result.shape == expected.shape
                print(expected.shape, "differs by", abs(result.asnumpy() - expected).max())
                numpy.testing.assert_allclose(result.asnumpy(), expected, atol=atol, rtol=0)
    return model


def tokens(batch, length):
    ids = numpy.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = numpy.arange(length) < length - numpy.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": 0 * ids}


def cosines(a, b):
    a, b = a.mean(1), b.mean(1)
    return (a * b).sum(1) / numpy.linalg.norm(a, axis=1) / numpy.linalg.norm(b, axis=1)


def test_minilm():
    model = compare(hf_hub_download(MINILM, "onnx/model.onnx"), [tokens(2, 9), tokens(3, 17), tokens(1, 5)])
    feed = arrays(tokens(2, 9))
    with autograd.record():
        before = model(**feed)
    before.backward(np.random.normal(size=before.shape))
    matrices = [x for x in model.collect_params().values() if x.dtype == "float32" and len(x.shape) == 2]
    assert len(matrices) == 39
    assert all(0 < abs(x.grad()).max() < np.inf for x in matrices)
    gluon.quantize(model, "int8")
    assert not any(x.dtype == "float32" and len(x.shape) == 2 for x in model.collect_params().values())
    assert cosines(before.asnumpy(), model(**feed).asnumpy()).min() > 0.995


def test_minilm_with_quantized_operators():
    """A last-place difference can move a rounded activation by a whole step, so only directions are compared."""
    path, feed = hf_hub_download(MINILM, "onnx/model_quantized.onnx"), tokens(2, 9)
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert cosines(mx.onnx.load(path)(**feed).asnumpy(), expected).min() > 0.995


def test_piper():
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    noiseless = numpy.array([0, 1, 0], "float32")
    phonemes = [numpy.random.default_rng(n).integers(1, 60, (1, n)) for n in (7, 12)]
    feeds = [{"input": x, "input_lengths": numpy.array([x.size]), "scales": noiseless} for x in phonemes]
    compare(path, feeds, strict=False)


@pytest.mark.parametrize("family", ["ResNet", "ViT"])
def test_pytorch_s_exports(family, tmp_path):
    import torch

    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    settings = {
        "ResNet": {"depths": [1, 2], "hidden_sizes": [32, 64], "embedding_size": 16},
        "ViT": {"hidden_size": 48, "num_hidden_layers": 2, "intermediate_size": 96, "image_size": 32, "patch_size": 8},
    }
    config = getattr(transformers, f"{family}Config")(**settings[family])
    net = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    feeds = [{"x": torch.randn(batch, 3, 32, 32).numpy()} for batch in (2, 3)]
    for opset in (14, 20):
        path, example = tmp_path / f"{opset}.onnx", (torch.tensor(feeds[0]["x"]),)
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset, "dynamo": False}
        with pytest.warns(Warning):  # noqa: PT030 (this exporter is deprecated, and wrote most published files)
            torch.onnx.export(net, example, path, **options)
        compare(path, feeds)
