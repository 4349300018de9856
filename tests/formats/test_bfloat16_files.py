"""bfloat16 in every format: what comes back, and what other readers see."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from exportable import session_for, with_float32_ends
from glueball import autograd, gluon, np, npx
from glueball.compat.files import array_list
from glueball.gluon import nn
from glueball.nd import files

SAMPLES = Path(__file__).parents[1] / "samples"
VALUES = [[1, -3.140625, 2.0**-133], [2.0**100, 0.10009765625, 0]]
BITS = numpy.array([0x3F80, 0xC049, 0x0001, 0x7180, 0x3DCD, 0], "<u2").tobytes()
WRITERS = {
    "npy": npx.save,
    "npz": lambda file, x: npx.savez(file, weight=x),
    "compressed": lambda file, x: np.savez_compressed(file, weight=x),
    "safetensors": lambda file, x: npx.save_safetensors(file, {"weight": x}),
}


def written(write, x):
    write(file := io.BytesIO(), x)
    return io.BytesIO(file.getvalue())


def only_array(loaded):
    return loaded["weight"] if isinstance(loaded, dict) else loaded


def foreign(format, shape=(2, 3), data=BITS):
    """As PyTorch's and MXNet's users get them."""
    if format == "safetensors":
        text = json.dumps({"weight": {"dtype": "BF16", "shape": shape, "data_offsets": [0, len(data)]}}).encode()
        return io.BytesIO(len(text).to_bytes(8, "little") + text + data)
    if format == "npz":
        records = numpy.frombuffer(data, [("bfloat16", "<u2")]).reshape(shape)
        return written(lambda file, x: numpy.savez(file, weight=x), records)
    return written(
        lambda file, x: array_list.write(file, {"weight": x}), np.frombuffer(data, "bfloat16").reshape(shape)
    )


def dense(dtype, units=2, in_units=3):
    layer = nn.Dense(units, use_bias=False, dtype=dtype, in_units=in_units)
    layer.initialize()
    return layer


@pytest.mark.parametrize("format", WRITERS)
def test_what_glueball_saves_comes_back(format):
    x = np.array(VALUES, "bfloat16")
    for given in (x, x.T, x[0, 1], x[:0], x.asnumpy().T):
        loaded = only_array(npx.load(written(WRITERS[format], given)))
        assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (x.dtype, given.shape, given.tobytes())


@pytest.mark.parametrize("name", ["bfloat16.npy", "bfloat16.safetensors", "format-2.npz"])
def test_the_first_files_with_bfloat16_open(name):
    x = only_array(npx.load(SAMPLES / name))
    assert (x.dtype, x.tolist()) == ("bfloat16", VALUES)


def test_numpy_sees_the_bytes_and_cannot_take_them_for_integers():
    records = numpy.load(written(npx.save, np.array(VALUES, "bfloat16")))
    assert (records.dtype.names, records.tobytes()) == (("bfloat16",), BITS)
    assert records.view(np.bfloat16).tolist() == VALUES
    with pytest.raises((TypeError, ValueError)):
        records.astype("float32")


def test_what_numpy_saves_without_a_type_is_refused():
    with pytest.raises(ValueError, match="npy cannot name"):
        npx.load(written(numpy.save, np.array(VALUES, "bfloat16").asnumpy()))


@pytest.mark.parametrize(("dtype", "version"), [("float16", b"1"), ("bfloat16", b"2")])
def test_only_an_npz_with_bfloat16_needs_the_new_version(dtype, version):
    with zipfile.ZipFile(written(WRITERS["npz"], np.ones(1, dtype))) as archive:
        assert archive.comment == b"glueball arrays " + version


@pytest.mark.parametrize("format", ["safetensors", "npz", "mxnet"])
def test_another_library_s_file_gives_float32_unless_asked(format):
    wide, kept = (np.load(foreign(format), keep_bfloat16=keeps)["weight"] for keeps in (False, True))
    assert (wide.dtype, wide.tolist(), kept.dtype, kept.tobytes()) == ("float32", VALUES, "bfloat16", BITS)


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("format", ["safetensors", "npz"])
def test_parameters_of_either_width_take_it(format, is_own):
    def loaded(dtype, **options):
        layer = dense(dtype)
        layer.load_parameters(
            written(WRITERS[format], np.array(VALUES, "bfloat16")) if is_own else foreign(format), **options
        )
        assert layer.weight.data().tolist() == VALUES
        return layer.weight.data().dtype

    assert [loaded("float32"), loaded("bfloat16"), loaded("float64", cast_dtype=True)] == [
        "float32",
        "bfloat16",
        "float64",
    ]
    saved = [loaded(dtype, cast_dtype=True, dtype_source="saved") for dtype in ("float32", "bfloat16")]
    assert saved == ["bfloat16" if is_own else "float32", "bfloat16"]
    with pytest.raises(ValueError, match="is bfloat16, but the parameter is float16"):
        loaded("float16")
    with pytest.raises(ValueError, match="which float16 cannot"):
        loaded("float16", cast_dtype=True)


def test_float32_is_rounded_only_on_request():
    layer, values = dense("bfloat16"), np.full((2, 3), 0.1)
    with pytest.raises(ValueError, match="is float32, but the parameter is bfloat16; pass cast_dtype"):
        layer.load_parameters(written(WRITERS["npz"], values))
    layer.load_parameters(written(WRITERS["npz"], values), cast_dtype=True)
    assert layer.weight.data().tolist() == [[0.10009765625] * 3] * 2


def test_nothing_is_widened_on_the_way():
    """NumPy reports its arrays to tracemalloc, and one piece in float32 would take 2 MiB."""
    layer, file = dense("bfloat16", 1024, 1024), foreign("safetensors", (1024, 1024), b"\x80\x3f" * 2**20)
    tracemalloc.start()
    try:
        layer.load_parameters(file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**19
    assert (layer.weight.data() == 1).all()


def test_listing_and_converting_keep_to_what_loading_gives(tmp_path):
    for file, dtype in ((foreign("npz"), "float32"), (written(WRITERS["npz"], np.ones(1, "bfloat16")), "bfloat16")):
        ((_, _, listed, stored_as),) = files.describe(file)[1]
        file.seek(0)
        files.write(tmp_path / "a.safetensors", files.read(file))
        assert (listed, stored_as, npx.load(tmp_path / "a.safetensors")["weight"].dtype) == (dtype, "bfloat16", dtype)


def test_a_resumed_run_has_the_same_bits(tmp_path):
    def run(resumes):
        net = dense("bfloat16")
        trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-4})
        if resumes:
            extra = gluon.utils.load_checkpoint(tmp_path / "run", net, trainer)
            assert [(x.dtype, x.item()) for x in extra] == [("bfloat16", 3)] * 3
        for step in range(3 * resumes, 12):
            if step == 3 and not resumes:
                three = np.array(3, "bfloat16")
                gluon.utils.save_checkpoint(
                    tmp_path / "run", net, trainer, extra=[three, three.asnumpy(), np.bfloat16(3)]
                )
            with autograd.record():
                loss = net(np.ones((1, 3), "bfloat16"))
            loss.backward()
            trainer.step(1)
        return net.weight.data().tobytes()

    assert run(False) == run(True)


class Scaling(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = dense("bfloat16")

    def forward(self, x):
        shift = numpy.array([0.5, 257], np.bfloat16)
        return (self.dense(x * np.bfloat16(3)).astype("float32") / 7).astype(np.bfloat16) + shift


def scaling():
    block = Scaling()
    block.dense.weight.set_data([[1, 2, 3], [4, 5, 7]])
    return block


def test_a_graph_file_holds_it(tmp_path):
    block, x = scaling(), np.array([[1, 1, 1], [2, 0, 0.25]], "bfloat16")
    paths = block.export(tmp_path / "net", inputs=[x])
    for graph, weights in (paths, (SAMPLES / "bfloat16-symbol.json", SAMPLES / "bfloat16-0000.params")):
        y = gluon.SymbolBlock.imports(graph, ["data"], weights)(x)
        assert (y.dtype, y.tolist()) == ("bfloat16", [[3.078125, 262], [1.6796875, 260]])


def test_onnx_keeps_the_types_of_inputs_weights_and_outputs(tmp_path):
    import onnx
    from onnxruntime import InferenceSession, OrtValue

    block, x = scaling(), np.random.normal(size=(4, 3), dtype="bfloat16")
    path = mx.onnx.export(block, tmp_path / "net.onnx", x)
    graph, code = onnx.load(path).graph, onnx.TensorProto.BFLOAT16
    onnx.checker.check_model(path, full_check=True)
    assert [end.type.tensor_type.elem_type for end in (*graph.input, *graph.output)] == [code] * 2
    assert [tensor.data_type for tensor in graph.initializer if tensor.name == "dense.weight"] == [code]
    bits, result = x.asnumpy().view("uint16"), numpy.zeros((4, 2), "uint16")
    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_ortvalue_input("data", OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code))
    binding.bind_ortvalue_output("output", OrtValue.ortvalue_from_numpy_with_onnx_type(result, code))
    session.run_with_iobinding(binding)
    assert_array_equal(result, block(x).asnumpy().view("uint16"))


def test_layers_and_loops_in_onnxruntime(tmp_path):
    net = nn.HybridSequential()
    net.add(nn.Conv1D(4, 3), nn.BatchNorm(), nn.GELU(), nn.LayerNorm(), gluon.rnn.LSTM(5), nn.Dense(3, flatten=False))
    net.initialize(mx.init.Xavier())
    net.cast("bfloat16")

    def forward(x):
        rows, _ = npx.foreach(lambda row, total: (total + row,) * 2, net(x), np.ones((4, 3), "bfloat16"))
        return npx.cond(rows.sum() > 0, lambda: rows * 3, lambda: -rows)

    block, x = nn.HybridLambda(with_float32_ends(forward)), np.random.normal(size=(3, 2, 8))
    block.net = net
    (wanted,) = block(x)
    (got,) = session_for(mx.onnx.export(block, tmp_path / "net.onnx", x))([x])
    assert_allclose(got, wanted.asnumpy(), 2**-6)
