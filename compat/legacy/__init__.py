"""The legacy `mx.nd` array, and what takes or gives it."""
