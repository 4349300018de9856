"""Python data and arrays as bytes, without pickle, for checkpoints and for messages between ranks."""
