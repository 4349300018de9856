"""Says when a faster way has failed, and Glueball's own kernels or plain launches have taken its place."""

# The first reason for each.
noted: dict[str, str] = {}


def note_fallback(what: str, reason: object) -> None:
    """Logs once for each `what`, such as "cuDNN's convolution"."""
    import logging  # slow to import, and seldom needed

    if what not in noted:
        noted[what] = str(reason)
        logging.getLogger("glueball").warning("Doing without %s, which costs only speed: %s", what, reason)
