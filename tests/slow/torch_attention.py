"""Attention and its gradients beside PyTorch's, with random combinations of the options. Run with pytest."""

import numpy
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from attention_cases import TOKENS, WIDTHS, broadcasting, random_case
from glueball import np, npx
from helpers import Counted, normals, outcome


@pytest.mark.parametrize("seed", range(100))
def test_against_pytorch(seed):
    rng = numpy.random.default_rng(seed)
    batch, key_heads, group = rng.integers(1, 4, 3).tolist()
    queries, keys, width, value_width = (int(rng.choice(sizes)) for sizes in (TOKENS, [*TOKENS, 500], WIDTHS, WIDTHS))
    shape, tokens = (batch, key_heads * group, queries, keys), (batch, key_heads, keys)
    inputs = normals((*shape[:3], width), (*tokens, width), (*tokens, value_width), broadcasting(rng, shape), seed=seed)
    mask = rng.random(broadcasting(rng, shape)) < rng.choice([0.7, 1])
    lengths = rng.integers(0, keys * 2, batch)
    causal, window, scale = bool(rng.integers(2)), [None, 3, 50][rng.integers(3)], [None, 0.2][rng.integers(2)]

    behind = numpy.arange(keys - queries, keys)[:, None] - numpy.arange(keys)
    visible = mask & (numpy.arange(keys) < lengths[:, None, None, None]) & (abs(behind) < (window or numpy.inf))
    visible = torch.tensor(visible & (behind >= 0) if causal else visible)
    *operands, bias = tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    out = scaled_dot_product_attention(*operands, torch.where(visible, bias, -torch.inf), scale=scale, enable_gqa=True)
    out.backward(torch.tensor(normals(out.shape, seed=1)[0], dtype=torch.float64))
    expected = [out.detach().numpy(), *(x.grad.numpy() for x in tensors)]

    mask, lengths = np.array(mask, "bool"), np.array(lengths, "int32")

    def attention(query, key, value, bias):
        options = {"bias": bias, "window": window, "valid_length": lengths, "scale": scale}
        return npx.scaled_dot_product_attention(query, key, value, mask, causal, **options)

    for function, dtype, bound in [(attention, "float64", 1e-12), (Counted(attention), "float32", 1e-5)]:
        for ours, wanted in zip(outcome(function, inputs, dtype), expected, strict=True):
            numpy.testing.assert_allclose(ours, wanted, rtol=0, atol=bound * max(abs(wanted).max(), 4))


def test_many_more_random_ranges_against_numpy(instruction_set):
    for seed in range(1000, 1400):
        random_case(seed).check()
