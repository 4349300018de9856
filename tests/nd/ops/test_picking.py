"""Positions out of range, and the dtype of positions."""

from pathlib import Path

import pytest

from glueball import gluon, np, npx
from helpers import Counted

SAMPLE = Path(__file__).parents[2] / "samples" / "graph-1-picking"


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("hybridize", [False, True])
def test_pick_counts_from_the_end_and_refuses_what_is_out_of_range(dtype, hybridize, device):
    block, x = Counted(npx.pick, hybridize), np.arange(6).reshape(2, 3)
    assert block(x, np.array([-1, -3], dtype)).tolist() == [2, 3]
    for position in (3, 255, -4):
        with pytest.raises(IndexError, match=str(position)):
            block(x, np.array([0, position], dtype)).wait_to_read()


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("hybridize", [False, True])
def test_one_hot_takes_only_minus_one_for_padding(dtype, hybridize, device):
    block = Counted(npx.one_hot, hybridize)
    assert block(np.array([2, -1], dtype), 3).tolist() == [[0, 0, 1], [0, 0, 0]]
    for position in (3, -2):
        with pytest.raises(IndexError, match=f"one_hot: id {position}.* depth of 3"):
            block(np.array([0, position], dtype), 3).wait_to_read()


def test_the_positions_of_topk_are_int64():
    x = np.array([3, 9, 5], "float16")
    for positions in (npx.topk(x, k=2), npx.topk(x, k=2, ret_typ="both")[1]):
        assert (positions.dtype, positions.tolist()) == ("int64", [1, 2])


def test_a_stored_graph_keeps_the_defaults_that_it_was_exported_with(tmp_path):
    x, ids = np.arange(6).reshape(2, 3), np.asarray([-1, 7])
    picked, hot, best = gluon.SymbolBlock.imports(f"{SAMPLE}-symbol.json", None)(x, ids)
    assert (picked.tolist(), hot.tolist(), best.dtype) == ([0, 5], [[0, 0, 0], [0, 0, 0]], "float32")

    block = Counted(lambda x, ids: (npx.pick(x, ids), npx.one_hot(ids + 1, 3), npx.topk(x)))
    imported = gluon.SymbolBlock.imports(block.export(tmp_path / "net", inputs=[x, ids * 0])[0], None)
    picked, hot, best = imported(x, np.asarray([-1, 1]))
    assert (picked.tolist(), hot.tolist(), best.dtype) == ([2, 4], [[1, 0, 0], [0, 0, 1]], "int64")
    with pytest.raises(IndexError, match="one_hot: id 3"):
        imported(x, np.asarray([0, 2]))
