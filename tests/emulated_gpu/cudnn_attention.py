"""cuDNN's attention for the emulated front end. As in cuDNN, a hidden token takes part with a weight of zero."""

import numpy


def _scores(q, k, scale, right_bound):
    scores, places = q @ _for_each_head(k, q).mT * numpy.float32(scale), numpy.arange(k.shape[2])
    if right_bound is not None:
        scores = numpy.where(places <= numpy.arange(q.shape[2])[:, None] + right_bound, scores, -numpy.inf)
    return scores


def _for_each_head(x, q):
    return numpy.repeat(x, q.shape[1] // x.shape[1], 1)


def _checked(*tokens):
    assert all(x._type.name in ("HALF", "BFLOAT16") and x._stride[3] == 1 and x._dim[3] % 8 == 0 for x in tokens)
    return list(tokens)


class Attention:
    """A base of `pygraph`."""

    def sdpa(self, q, k, v, *, attn_scale, generate_stats, diagonal_band_right_bound):
        def formula(q, k, v):
            scores = _scores(q, k, attn_scale, diagonal_band_right_bound)
            peaks = scores.max(-1, keepdims=True)
            weights = numpy.exp(scores - peaks)
            sums = weights.sum(-1, keepdims=True)
            return [weights @ _for_each_head(v, q) / sums, peaks + numpy.log(sums)]

        assert generate_stats
        return self._add(formula, _checked(q, k, v), 2)

    def sdpa_backward(
        self, q, k, v, o, dO, stats, *, attn_scale, use_deterministic_algorithm, diagonal_band_right_bound
    ):
        def formula(q, k, v, out, g, stats):
            weights = numpy.exp(_scores(q, k, attn_scale, diagonal_band_right_bound) - stats)
            of_scores = weights * (g @ _for_each_head(v, q).mT - (g * out).sum(-1, keepdims=True)) * attn_scale
            of_tokens = (x.reshape(*k.shape[:2], -1, *x.shape[2:]).sum(2) for x in (of_scores.mT @ q, weights.mT @ g))
            return [of_scores @ _for_each_head(k, q), *of_tokens]

        assert use_deterministic_algorithm
        return self._add(formula, [*_checked(q, k, v, o, dO), stats], 3)
