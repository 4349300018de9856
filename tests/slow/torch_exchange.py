"""DLPack with PyTorch. Run with pytest."""

import pytest
import torch
from torch.utils.dlpack import to_dlpack

from glueball import autograd, np, npx


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_both_ways_share_memory(dtype, shape):
    x = np.zeros(shape, dtype).T
    for exported in (x, x.to_dlpack_for_write()):
        x[...] = 0
        tensor = torch.from_dlpack(exported)
        tensor.fill_(1)
        assert (tensor.dtype, tensor.shape, bool(x.all())) == (getattr(torch, dtype), x.shape, True)
    for export in (lambda tensor: tensor, to_dlpack):
        tensor = torch.zeros(shape, dtype=getattr(torch, dtype))
        y = npx.from_dlpack(export(tensor))
        y[...] = 1
        assert (y.dtype, y.shape, bool(tensor.all())) == (dtype, shape, True)


def test_bfloat16_has_pytorch_s_bits():
    values = torch.randn(1000) * torch.logspace(-40, 38, 1000)
    ours = npx.from_dlpack(values).astype("bfloat16")
    assert torch.equal(torch.from_dlpack(ours), values.bfloat16())
    assert npx.from_dlpack(values.bfloat16()[::3]).tolist() == values.bfloat16()[::3].tolist()


def test_reversed_and_broadcast_arrays_arrive():
    x = np.arange(3)
    assert torch.from_dlpack(x[::-1]).tolist() == torch.from_dlpack(x[::-1].to_dlpack_for_read()).tolist() == [2, 1, 0]
    assert torch.from_dlpack(np.broadcast_to(x, (2, 3))).tolist() == [[0, 1, 2]] * 2


def test_an_expanded_tensor_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.from_dlpack(torch.zeros(1).expand(3))[0] = 1


@pytest.mark.parametrize("make", [torch.arange, lambda n: torch.from_dlpack(np.arange(n))])
def test_overlapping_parts_of_a_tensor_are_known_as_aliases(make):
    tensor = make(20_000)
    head, tail = np.from_dlpack(tensor[:-1]), np.from_dlpack(tensor[1:])
    head.attach_grad()
    with autograd.record():
        y = head * head
    tail += head
    assert tensor.tolist() == [0, *range(1, 39_999, 2)]
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()
