"""Helpers for training loops."""

from glueball.blocks.replicas import split_and_load as split_and_load, split_data as split_data
from glueball.nd.exports import export_all as _export_all
from glueball.train.checkpoints.runs import load_checkpoint as load_checkpoint, save_checkpoint as save_checkpoint
from glueball.train.clipping import clip_global_norm as clip_global_norm

_export_all(globals())
