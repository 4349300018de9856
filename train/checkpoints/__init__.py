"""Checkpoints: everything that a training run needs to go on as if it had never stopped."""
