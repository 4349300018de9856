"""Reading tables of numbers from text."""

import gzip
import io
import re

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import np

both = pytest.mark.parametrize("read", [np.loadtxt, np.genfromtxt])


@pytest.mark.parametrize("first", ["", "# größe\r\n"])
@pytest.mark.parametrize("options", [{}, {"encoding": "UTF8"}, {"dtype": "int32"}])
@both
def test_excels_utf_8(read, first, options, tmp_path):
    content = f"{first}1,2\r\n3,4\r\n".encode("utf-8-sig")
    (tmp_path / "a.csv").write_bytes(content)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content))
    streams = [io.BytesIO(content), io.StringIO(content.decode()), content.decode().splitlines()]
    for source in (tmp_path / "a.csv", str(tmp_path / "a.csv.gz"), *streams):
        assert read(source, delimiter=",", **options).tolist() == [[1, 2], [3, 4]]


@both
def test_another_encoding_can_be_named(read, tmp_path):
    (tmp_path / "a.txt").write_text("1\t2\n", "utf-16")
    assert read(tmp_path / "a.txt", encoding="utf-16").tolist() == [1, 2]


@both
def test_a_stream_is_read_no_further_than_asked(read):
    stream = io.StringIO("1 2\n3 4\n5 6\n")
    assert [read(stream, max_rows=1).tolist() for _ in range(3)] == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("cell", ["20240101", "20240101.0", "2.024010100000000000e+07", "100000000000"])
@both
def test_a_whole_number_that_is_written_in_full_must_fit(read, cell, tmp_path):
    (tmp_path / "a.csv").write_text(f"# note\n1,{cell}\n2,3\n")
    with pytest.raises(ValueError, match=f"{read.__name__}: float32 cannot hold {float(cell):.0f}.*dtype="):
        read(tmp_path / "a.csv", delimiter=",", unpack=True)
    assert read(tmp_path / "a.csv", delimiter=",", usecols=0).tolist() == [1, 2]


@both
def test_large_measures_are_rounded(read):
    cells = ["1e11", "6.02214076E23", "20240101.5", "inf", "nan"]
    assert_array_equal(read(cells).asnumpy(), numpy.array(cells, float).astype("float32"), strict=True)


@pytest.mark.parametrize("cell", ['"1.5"', "1.5;-2", "(4)", "\N{MINUS SIGN}4", "4-", "1 200"])
@pytest.mark.parametrize("dtype", [..., "int64"])
def test_numbers_in_another_spelling_do_not_become_gaps(cell, dtype):
    with pytest.raises(ValueError, match=f"genfromtxt: cannot read '{re.escape(cell)}'.*delimiter"):
        np.genfromtxt([f"-1,{cell}"], dtype, delimiter=",")
    assert np.genfromtxt([f"-1,{cell}"], dtype, delimiter=",", loose=True).shape == (2,)


def test_words_dates_and_empty_cells_are_gaps():
    row = np.genfromtxt(["x1,,n/a,-,2024-01-02,1.2.2024,12:30,7"], delimiter=",")
    assert_array_equal(row.asnumpy(), [numpy.nan] * 7 + [7])


def test_savetxt_keeps_integers_beyond_float64():
    np.savetxt(file := io.StringIO(), np.asarray([2**53 + 1, 3]))
    assert file.getvalue().split() == ["9007199254740993", "3"]
