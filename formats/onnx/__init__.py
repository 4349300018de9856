"""Turns an exported graph into an ONNX model."""
