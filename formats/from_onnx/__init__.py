"""Reads ONNX models, and runs them with Glueball's own operators."""
