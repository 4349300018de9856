"""The files that MXNet wrote."""
