"""Helpers for training loops."""

from glueball.blocks.replicas import split_and_load, split_data
from glueball.train.checkpoints.runs import load_checkpoint, save_checkpoint
from glueball.train.clipping import clip_global_norm

__all__ = ["clip_global_norm", "load_checkpoint", "save_checkpoint", "split_and_load", "split_data"]
