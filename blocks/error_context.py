"""Makes an error say which layer it came from."""

from typing import TYPE_CHECKING

from numpy.exceptions import AxisError

from glueball.blocks.parameter import DeferredInitializationError

if TYPE_CHECKING:
    from glueball.blocks.block import Block

# Other classes may give their arguments a meaning of their own, so they are left alone.
_PLAIN_ERRORS = (ValueError, TypeError, IndexError, RuntimeError, OverflowError, DeferredInitializationError)


def name_layer(error: Exception, block: "Block") -> None:
    """Call from each block that the error passes through, the innermost first."""
    is_plain = type(error) in _PLAIN_ERRORS and len(error.args) == 1 and isinstance(error.args[0], str)
    if not is_plain and type(error) is not AxisError:
        return
    label = f"{type(block).__name__}({block.__glueball_settings__()})".removesuffix("()")
    layer, label, message = vars(error).setdefault("_layer", (id(block), label, str(error)))
    path = next((path for path, member in block.__glueball_walk__() if id(member) == layer), None)
    if path is not None:
        place = f" at {type(block).__name__}.{path.removesuffix('.')}" if path else ""
        error.args = (f"{label}{place}: {message}",)
        if isinstance(error, AxisError):  # it prints what its constructor was given, not `args`
            AxisError.__init__(error, *error.args)
