import pickle

import numpy
import pytest

import glueball as mx
from glueball import autograd, np
from glueball.gluon.data import (
    ArrayDataset,
    BatchSampler,
    DataLoader,
    Dataset,
    Sampler,
    SequentialSampler,
    SimpleDataset,
    batchify,
)


def batches(*args, **kwargs):
    return [batch.tolist() for batch in DataLoader(*args, **kwargs)]


@pytest.mark.parametrize("make", [list, numpy.array, np.asarray])
def test_selections(make):
    numbers = SimpleDataset(make(list(range(10))))
    assert [batches(numbers.shard(3, i), 9) for i in range(3)] == [[[0, 1, 2, 3]], [[4, 5, 6]], [[7, 8, 9]]]
    assert [len(numbers.take(count)) for count in (0, 3, 30, None)] == [0, 3, 10, 10]
    assert batches(numbers.filter(lambda x: x % 2).take(3), 2) == [[1, 3], [5]]
    assert batches(numbers.sample(SequentialSampler(3, 2)), 9) == [[2, 3, 4]]
    with pytest.raises(IndexError):
        batches(numbers.take(3), 1, sampler=[3])


def test_transforms():
    pairs, calls = ArrayDataset([1, -2], [3, 4]), []
    assert list(pairs.transform(lambda x, y: x + y)) == [4, 2]
    assert list(pickle.loads(pickle.dumps(pairs.transform_first(abs)))) == [(1, 3), (2, 4)]
    assert list(ArrayDataset([-1]).transform_first(abs)) == [1]
    pairs.transform_first(calls.append)
    assert calls == []
    list(pairs.transform_first(calls.append, lazy=False))
    assert calls == [1, -2]


@pytest.mark.parametrize(
    ("last_batch", "passes"),
    [
        ("keep", [[[0, 1, 2], [3, 4]]] * 2),
        ("discard", [[[0, 1, 2]]] * 2),
        ("rollover", [[[0, 1, 2]], [[3, 4, 0], [1, 2, 3]], [[4, 0, 1], [2, 3, 4]], [[0, 1, 2]]]),
    ],
)
def test_last_batch(last_batch, passes):
    loader = DataLoader(range(5), 3, last_batch=last_batch)
    for expected in passes:
        assert len(loader) == len(expected)
        assert [batch.tolist() for batch in loader] == expected


def test_shuffling_follows_the_seed_with_any_number_of_workers():
    def two_passes(seed, num_workers):
        mx.random.seed(seed)
        loader = DataLoader(ArrayDataset(numpy.arange(20)), 20, True, num_workers=num_workers)
        return [batch.tolist() for _ in range(2) for batch in loader]

    first, second = two_passes(1, 0)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    assert two_passes(1, 3) == [first, second] != two_passes(2, 0)


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ([2**62 + 1, -1], "int64"),
        ([0.5, 1], "float32"),
        ([True, False], "bool"),
        (numpy.array([0.5, 1]), "float32"),
        (numpy.array([2**62 + 1, -1]), "int64"),
        (numpy.array([1, 2], ">i4"), "int32"),
        (numpy.arange(6, dtype="uint8").reshape(3, 2).T, "uint8"),
        (np.array([0.1, 0.2], "float64"), "float64"),
        (np.arange(6, dtype="float16").reshape(3, 2).T, "float16"),
    ],
)
def test_batches_keep_values_and_dtypes(column, dtype, one_by_one):
    dataset = ArrayDataset(column, column)
    (fields,) = DataLoader(list(dataset) if one_by_one else dataset, 2)
    assert [(type(x), x.dtype, x.tolist()) for x in fields] == [(np.ndarray, dtype, numpy.asarray(column).tolist())] * 2
    fields[0][...] = 0
    assert numpy.asarray(column).any()


TIMES = numpy.array([[1700000001, 0.5], [1700000031, 0.25]])
WAYS = {
    "table": lambda rows, size: DataLoader(ArrayDataset(rows), size),
    "samples": lambda rows, size: DataLoader(list(rows), size),
    "lists": lambda rows, size: DataLoader(rows.tolist(), size),
    "stack": lambda rows, size: DataLoader(rows.tolist(), size, batchify_fn=batchify.Stack()),
    "pad": lambda rows, size: DataLoader(rows, size, batchify_fn=batchify.Pad(0)),
    "append": lambda rows, size: DataLoader(rows, size, batchify_fn=batchify.Append()),
    "workers": lambda rows, size: DataLoader(ArrayDataset(rows), size, num_workers=2),
}


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("way", WAYS)
def test_different_whole_numbers_never_become_one(way, batch_size):
    with pytest.raises(ValueError, match=r"1700000001 and 1700000031 would become one.*dtype="):
        list(WAYS[way](TIMES, batch_size))
    assert len(list(WAYS[way](TIMES * [[1], [1e20]], batch_size))) == 2 // batch_size


@pytest.mark.parametrize("join", [None, batchify.Stack(), batchify.Pad(0)])
@pytest.mark.parametrize(
    "samples",
    [
        [2**24 + 1, 0.5],
        [[2**24 + 1, 0.5], [0.5, 1]],
        [numpy.int32([2**24 + 1]), numpy.float32([1])],
        [np.array([2**24 + 1], "int64"), np.ones(1)],
    ],
)
def test_an_integer_beside_floats_is_not_rounded(samples, join):
    with pytest.raises(ValueError, match=r"cannot hold 16777217.*dtype="):
        list(DataLoader(samples, 2, batchify_fn=join))


def test_a_chosen_dtype_is_kept():
    assert batches(ArrayDataset(np.array(TIMES, dtype="float64")), 2) == [TIMES.tolist()]
    assert batches(TIMES, 2, batchify_fn=batchify.Pad(0, "float64")) == [TIMES.tolist()]
    assert batches(TIMES.astype("float32"), 2) == [TIMES.astype("float32").tolist()]


def test_nested_samples_give_nested_lists():
    ((first, second), third), *_ = DataLoader(ArrayDataset(ArrayDataset(np.ones(2), np.zeros(2)), numpy.arange(2)), 2)
    assert [x.tolist() for x in (first, second, third)] == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize("base", [ArrayDataset, SimpleDataset])
def test_whole_batches_never_bypass_the_users_code(base):
    class Negated(base):
        def __getitem__(self, idx):
            return -super().__getitem__(idx)

    values = numpy.arange(1, 3)
    for dataset in (Negated(values), base(values).transform(numpy.negative)):
        for wrapped in (dataset, dataset.take(2), ArrayDataset(dataset)):
            assert batches(wrapped, 2) == [[-1, -2]]
    assert list(DataLoader(base(values), 2, batchify_fn=sum)) == [3]


def test_array_backed_batches_read_no_single_samples(monkeypatch):
    monkeypatch.setattr(ArrayDataset, "__getitem__", None)
    assert batches(ArrayDataset(np.arange(4)).take(3), 2) == [[0, 1], [2]]


def test_gradients_reach_the_data():
    x = np.ones(3)
    x.attach_grad()
    with autograd.record():
        (batch,) = DataLoader(ArrayDataset(x), batch_sampler=[[2, 2, 0]])
    batch.backward()
    assert x.grad.tolist() == [1, 0, 2]


def test_custom_classes_need_only_their_own_methods():
    class Squares(Dataset):
        def __getitem__(self, idx):
            return idx**2

        def __len__(self):
            return 3

    class Backwards(Sampler):
        def __iter__(self):
            return iter([2, 1, 0])

    assert list(Squares()) == [0, 1, 4]
    assert list(Squares().sample(Backwards())) == [4, 1, 0]
    assert batches(Squares(), batch_sampler=BatchSampler(Backwards(), 2)) == [[4, 1], [0]]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: ArrayDataset([1], [1, 2]), ValueError, r"\[1, 2\]"),
        (lambda: SimpleDataset([1]).shard(2, 2), ValueError, "below num_shards"),
        (lambda: DataLoader([1]), ValueError, "batch_size"),
        (lambda: DataLoader([1], 0), ValueError, "batch_size"),
        (lambda: DataLoader([1], 1.5), TypeError, "batch_size"),
        (lambda: DataLoader([1], 1, True, [0]), ValueError, "shuffle"),
        (lambda: DataLoader([1], 1, batch_sampler=[[0]]), ValueError, "batch_sampler"),
        (lambda: DataLoader([1], 1, last_batch="drop"), ValueError, "'discard'"),
        (lambda: DataLoader([1], 1, num_workers=-1), ValueError, "num_workers"),
        (lambda: batches([np.ones(2), np.ones(3)], 2), ValueError, r"\(2,\) and \(3,\)"),
        (lambda: batches([(1, 2), (1,)], 2), ValueError, "number of fields"),
        (lambda: batches(["text"], 1), TypeError, "batchify_fn"),
        (lambda: batches([2**63, -1], 2), OverflowError, None),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()
