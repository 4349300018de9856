"""The JSON file of an exported graph: old ones open, and bad ones are refused."""

import copy
import io
import json
import pickle
import random
import time
import tracemalloc
from pathlib import Path

import numpy
import pytest

from exportable import assert_same, normal, traces
from glueball import np, npx
from glueball.formats.graph import document, listing
from glueball.formats.graph.replay import replay_of
from glueball.gluon import SymbolBlock

SAMPLE = Path(__file__).parents[1] / "samples" / "graph-1"
NEW_SAMPLE = SAMPLE.with_name("graph-2")
OLD_TEXT, TEXT = (Path(f"{stem}-symbol.json").read_bytes() for stem in (SAMPLE, NEW_SAMPLE))


def imported(text, stem=NEW_SAMPLE):
    return SymbolBlock.imports(io.BytesIO(text), ["data0", "data1"], f"{stem}-0000.params")


def signed(content):
    return json.dumps(content | {"sha256": document.checksum(content)}).encode()


def check(block):
    with numpy.load(f"{NEW_SAMPLE}-expected.npz") as expected:
        x, lengths, *results = expected.values()
    assert_same(block(x, lengths), results, 1e-5)


def check_old(block):
    with numpy.load(f"{SAMPLE}-expected.npz") as expected:
        result = block(expected["x"], expected["lengths"])
        assert_same(result, [expected["y"], expected["total"], numpy.array([3, 2, 5])], 1e-5)


def test_the_sample_of_format_1_opens():
    block = imported(OLD_TEXT, SAMPLE)
    check_old(block)
    check_old(pickle.loads(pickle.dumps(block)))
    assert block.params["dense.weight"] is block.params["again.weight"]
    with pytest.raises(ValueError, match=r"'data1' of shape \(batch\), where batch is 3, not \(2,\)"):
        block(np.ones((3, 2, 5)), np.ones(2, "int64"))


def test_a_block_of_format_1_hybridizes_for_all_batch_sizes_at_once():
    block, reference = imported(OLD_TEXT, SAMPLE), imported(OLD_TEXT, SAMPLE)
    block.hybridize(strict=True)
    for size in (3, 5, 4):
        inputs = normal(size, 2, 5), np.ones(size, "int64")
        assert_same(block(*inputs), reference(*inputs), 1e-5)
    assert traces(block) == 1


def test_a_pickle_of_format_1_opens():
    """It holds the file's content, and names this function."""
    graph = replay_of(OLD_TEXT.decode()).graph
    assert [x.shape for x in graph.inputs] == [("batch", 2, 5), ("batch",)]


def test_the_multiples_and_the_least_batch_of_format_1_become_conditions():
    content = json.loads(SAMPLE.with_name("graph-1-picking-symbol.json").read_text()) | {"least_batch": 2}
    content["inputs"][0]["shape"][0] = {"batch": [2, 1, 0]}
    content["bodies"][0] |= {"steps": [], "result": [{"batch": [3, -0.5, 1.0]}, {"batch": [2, 2, -1]}]}
    block = SymbolBlock.imports(io.BytesIO(signed(content)))
    assert block(np.ones((8, 3)), np.ones(4, "int64")) == [2.5, 31]
    for rows, ids, message in [(7, 3, "data0_0 == 2 "), (8, 3, "batch == 1 "), (2, 1, ">= 2")]:
        with pytest.raises(ValueError, match=message):
            block(np.ones((rows, 3)), np.ones(ids, "int64"))


def test_the_sample_of_format_2_opens():
    check(block := imported(TEXT))
    with pytest.raises(ValueError, match=r"relies on length % 2 == 0 \(at graph_2.py:\d+\)"):
        block(np.ones((2, 3, 3)), np.ones(2, "int64"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_spacing_order_and_encoding_may_change(encoding):
    check(imported(json.dumps(json.loads(TEXT), indent=4, sort_keys=True).replace("\n", "\r\n").encode(encoding)))


def test_writing_what_was_read_gives_the_same_graph():
    assert json.loads(document.as_bytes(document.from_bytes(TEXT))) == json.loads(TEXT)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


STEP = ("bodies", 0, "steps", 0)


def changed(place, value, text=TEXT):
    content = holder = json.loads(text)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    return content


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("version",), 3, "version 3, newer than 2; upgrade"),
        (("format",), "other", "'format' is not 'glueball-graph'"),
        (("extra",), 1, "one of the keys .*not 'extra'"),
        *[
            ((*STEP, "function"), name, f"body 0: step 0: '{name}' is no function that a graph may call")
            for name in ("np.load", "npx.save", "np.apply_along_axis", "np.random.seed", "np.ndarray", "eval")
        ],
        ((*STEP, "args", 0), {"array": 99}, "earlier arrays, not 99"),
        ((*STEP, "args", 0), {"dtype": "O"}, "one of bool, int8"),
        ((*STEP, "args", 0), {"constant": ["float32", [10**12], ""]}, "has 0 bytes"),
        ((*STEP, "args", 0), {"size": [99, 0]}, "earlier arrays, not 99"),
        ((*STEP, "args", 0), {"formula": ["max", 1, 2]}, "a number, a size or a formula"),
        ((*STEP, "args", 0), {"formula": ["//", 1]}, "a number, a size or a formula"),
        ((*STEP, "args", 0), {"formula": ["*", "a", 10**9]}, "a finite number"),
        ((*STEP, "args", 0), {"formula": ["*", 2, 10**30]}, "a finite number"),
        ((*STEP, "args", 0), {"formula": ["*", *[9] * 2000]}, "over 1000 parts"),
        ((*STEP, "bodies"), [{"arguments": 0, "conditions": [], "steps": [], "result": 0}], "takes no bodies"),
        ((*STEP, "function"), "cond", "cond takes 2 bodies"),
        (("bodies", 0, "conditions", 0, 1), "in", "one of ==, !="),
        (("bodies", 0, "conditions", 0, 0), {"size": [9, 0]}, "earlier arrays, not 9"),
        ((*STEP, "args", 0), nested(40), "nested more than 32"),
        ((*STEP, "kwargs", "command"), 1, "unexpected keyword argument 'command'"),
        ((*STEP, "results"), 10**12, "a whole number from 0 to"),
        (("inputs", 0, "shape", 0), None, "input 0: expected a whole number"),
        (("inputs", 0, "example"), [1], "input 0: expected an example with 3 sizes"),
        (("inputs", 1, "name"), "data0", "names that differ"),
        (("parameters", 0, "shape", 0), -1, "parameter 0: expected a whole number"),
        (("bodies", 0, "modes"), ["train"], "a body for predict"),
    ],
)
def test_a_graph_that_breaks_a_rule_is_refused_when_it_is_read(place, value, message):
    with pytest.raises(ValueError, match=f"cannot read the file: .*{message}"):
        imported(signed(changed(place, value)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:900], "truncated or damaged"),
        (TEXT.replace(b"0.5", b"0.6"), "checksum does not match"),
        (b"", "it is empty"),
        (b"<html>", "a web page"),
        (b'{"a":' + b"[" * 10**5, "nesting=.*over the limit"),
        (TEXT.replace(b'"version"', b'"name": "", "version"'), "names 'name' twice"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        imported(text)


def test_the_limit_on_size_holds_for_reading_and_for_writing(tmp_path):
    block, previous = imported(TEXT), npx.set_file_limits(header_bytes=1000)
    try:
        with pytest.raises(ValueError, match=r"header_bytes=.*over the limit"):
            imported(TEXT)
        with pytest.raises(ValueError, match="keep large constant arrays in parameters"):
            block.export(tmp_path / "net", inputs=[np.ones((2, 2, 3)), np.ones(2, "int64")])
    finally:
        npx.set_file_limits(**previous)


@pytest.mark.parametrize("formula", [["**", 9, 2**62], ["//", 1, 0], ["sqrt", -1], ["**", -2, 0.5]])
def test_a_formula_that_has_no_value_is_an_error_at_once(formula):
    block = imported(signed(changed(("bodies", 0, "result"), {"formula": formula})))
    with pytest.raises(ValueError, match=r"the graph computes .* which fails"):
        block(np.ones((2, 2, 3)), np.ones(2, "int64"))


def test_a_stored_message_is_no_format_string():
    checked = document.stored_functions()["checked"]
    with pytest.raises(ValueError, match=r"^\{0.__class__\} 1.0 \{\}$"):
        checked(np.ones(1), np.ones(1, "bool"), "{0.__class__} {} {}", False)


def places(content, place=()):
    yield place
    keys = content if isinstance(content, dict) else range(len(content)) if isinstance(content, list) else ()
    for key in keys:
        yield from places(content[key], (*place, key))


def mutations(rng, original):
    """Damaged bytes, and changed values under a checksum that fits, with whether each has one."""
    content = json.loads(original)
    spots = list(places(content))[1:]
    strange = [None, True, -1, 0, 2**70, 1e308, "", "np.add", [], {}, [[]], {"array": 0}, {"tuple": 1}, {"dict": [1]}]
    for _ in range(200):
        start = rng.randrange(len(original))
        end = start + rng.choice([0, 1, 1, 40, 10**6])
        yield original[:start] + rng.randbytes(rng.randrange(2)) + original[end:], False
    for _ in range(300):
        value = content
        for key in rng.choice(spots):
            value = value[key]
        value = copy.deepcopy(rng.choice([value, rng.choice(strange)]))
        yield signed(changed(rng.choice(spots), value, original)), True


@pytest.mark.parametrize("original", [OLD_TEXT, TEXT], ids=["1", "2"])
def test_mutations_give_a_clear_error_or_a_graph_in_little_time_and_memory(original):
    refusals, slowest, largest = [], 0, 0
    for number, (text, is_signed) in enumerate(mutations(random.Random(0), original)):
        if number % 10 == 0:  # it is slow
            tracemalloc.start()
        start = time.process_time()
        try:
            graph = document.read_json(io.BytesIO(text), document.from_content)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert is_signed or json.loads(text) == json.loads(original)
            SymbolBlock(graph)
            assert listing.lines_of(graph)
        slowest, largest = max(slowest, time.process_time() - start), max(largest, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 300 < len(refusals) < 500
    assert [message for message in refusals if not message.startswith("cannot read the file: ")] == []
    assert slowest < 2
    assert largest < 8 << 20
