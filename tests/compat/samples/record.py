"""Run with real MXNet, to write what the tests compare with."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import expressions
import graphs
import mxnet as mx
import numpy
from programs_1 import PROGRAMS

HERE = Path(__file__).parent


def on_host(x):
    return x.asnumpy() if hasattr(x, "asnumpy") else numpy.asarray(x)


def of_expression(line, differentiates):
    """Its plain operators are the reference, but the plain RNN fails."""
    os.environ["MXNET_MKLDNN_ENABLED"] = str(int("RNN" in line))
    try:
        return expressions.evaluated(mx, line, differentiates)
    except mx.base.MXNetError as error:
        print(f"{line[:70]}: {str(error).splitlines()[-1][-90:]}")


def of_expressions():
    """Each in a process of its own, since an error surfaces in whatever runs later."""
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for line in expressions.LINES:
            found = pool.apply(of_expression, (line, True))
            yield expressions.key_of(line), found or {**pool.apply(of_expression, (line, False)), "has no gradient": 1}


def predictions(symbol, shape, stem, rng):
    shapes, _, state_shapes = symbol.infer_shape(data=(2, *shape[1:]))
    pairs = zip(symbol.list_arguments(), shapes)  # noqa: B905
    arguments = {name: mx.nd.array(rng.normal(0, 0.5, x)) for name, x in pairs if name not in ("data", "softmax_label")}
    pairs = zip(symbol.list_auxiliary_states(), state_shapes)  # noqa: B905
    mx.model.save_checkpoint(
        stem, 0, symbol, arguments, {name: mx.nd.array(rng.uniform(0.5, 2, x)) for name, x in pairs}
    )
    for batch in (2, 3):
        x, module = (
            rng.normal(size=(batch, *shape[1:])).astype("float32"),
            mx.mod.Module.load(stem, 0, label_names=None),
        )
        module.bind([("data", x.shape)], for_training=False)
        module.forward(mx.io.DataBatch([mx.nd.array(x)]))
        yield x, module.get_outputs()


def exported(block, shape, stem, rng):
    block.initialize(mx.init.Normal(0.5))
    block.hybridize()
    for batch in (2, 3):
        x = rng.normal(size=(batch, *shape[1:])).astype("float32")
        yield x, [block(mx.np.array(x))]
    block.export(stem)


def of_graph(build, run):
    (shape, model), found = build(mx), {}
    with tempfile.TemporaryDirectory() as folder:
        for x, outputs in run(model, shape, f"{folder}/model", numpy.random.RandomState(0)):
            found.update({f"x {len(x)}": x, **{f"y {len(x)} {at}": y for at, y in enumerate(outputs)}})
        for name in ("model-symbol.json", "model-0000.params"):
            found[name] = numpy.frombuffer(Path(folder, name).read_bytes(), "uint8")
    return found


def write(name, tables):
    arrays = {f"{key}/{part}": on_host(x) for key, table in tables.items() for part, x in table.items()}
    numpy.savez_compressed(HERE / f"recorded-{name}.npz", **arrays)


if mx.__version__.startswith("1"):
    write("expressions", dict(of_expressions()))
    write("programs", {name: dict(enumerate(program(mx))) for name, program in PROGRAMS.items()})
    write("graphs-1", {build.__name__: of_graph(build, predictions) for build in graphs.FIRST_VERSION})
else:
    write("graphs-2", {build.__name__: of_graph(build, exported) for build in graphs.SECOND_VERSION})
