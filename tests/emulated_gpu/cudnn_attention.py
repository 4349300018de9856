"""cuDNN's attention for the emulated front end. As in cuDNN, a hidden token takes part with a weight of zero."""

import numpy


def _scores(q, k, lengths, scale, right_bound):
    scores, places = q @ _for_each_head(k, q).mT * numpy.float32(scale), numpy.arange(k.shape[2])
    if right_bound is not None:
        scores = numpy.where(places <= numpy.arange(q.shape[2])[:, None] + right_bound, scores, -numpy.inf)
    if lengths:
        assert (lengths[0] == q.shape[2]).all()
        assert ((lengths[1] > 0) & (lengths[1] <= k.shape[2])).all()
        scores = numpy.where(places < lengths[1], scores, -numpy.inf)
    return scores


def _for_each_head(x, q):
    return numpy.repeat(x, q.shape[1] // x.shape[1], 1)


def _lengths(tokens, use_padding_mask, *lengths):
    assert all(x._type.name in ("HALF", "BFLOAT16") and x._stride[3] == 1 and x._dim[3] % 8 == 0 for x in tokens)
    assert all((x is not None) == use_padding_mask for x in lengths)
    return list(lengths) if use_padding_mask else []


class Attention:
    """A base of `pygraph`."""

    def sdpa(
        self,
        q,
        k,
        v,
        *,
        attn_scale,
        generate_stats,
        diagonal_band_right_bound,
        use_padding_mask=False,
        seq_len_q=None,
        seq_len_kv=None,
    ):
        def formula(q, k, v, *lengths):
            scores = _scores(q, k, lengths, attn_scale, diagonal_band_right_bound)
            peaks = scores.max(-1, keepdims=True)
            weights = numpy.exp(scores - peaks)
            sums = weights.sum(-1, keepdims=True)
            return [weights @ _for_each_head(v, q) / sums, peaks + numpy.log(sums)]

        assert generate_stats
        return self._add(formula, [q, k, v, *_lengths([q, k, v], use_padding_mask, seq_len_q, seq_len_kv)], 2)

    def sdpa_backward(
        self,
        q,
        k,
        v,
        o,
        dO,
        stats,
        *,
        attn_scale,
        use_deterministic_algorithm,
        diagonal_band_right_bound,
        use_padding_mask=False,
        seq_len_q=None,
        seq_len_kv=None,
    ):
        def formula(q, k, v, out, g, stats, *lengths):
            weights = numpy.exp(_scores(q, k, lengths, attn_scale, diagonal_band_right_bound) - stats)
            of_scores = weights * (g @ _for_each_head(v, q).mT - (g * out).sum(-1, keepdims=True)) * attn_scale
            of_tokens = (x.reshape(*k.shape[:2], -1, *x.shape[2:]).sum(2) for x in (of_scores.mT @ q, weights.mT @ g))
            return [of_scores @ _for_each_head(k, q), *of_tokens]

        assert use_deterministic_algorithm
        lengths = _lengths([q, k, v, o, dO], use_padding_mask, seq_len_q, seq_len_kv)
        return self._add(formula, [q, k, v, o, dO, stats, *lengths], 3)
