"""Optimizers, by family: `sgd.py`, `adam.py`, `adaptive.py` and `layerwise.py`.

A new one subclasses `FusedOptimizer` in its family's file, has `@register`, and is exported in `api/optimizer.py`.
"""
