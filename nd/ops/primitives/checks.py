"""Checks that the neural-network operators share."""

from glueball.backends.dtypes import DType, is_float
from glueball.pyx.array import ndarray

_LAYOUTS = {
    ("NC" + space if first else "N" + space + "C"): not first for space in ("W", "HW", "DHW") for first in (True, False)
}


def common_float(name: str, **operands: ndarray | None) -> DType:
    """The one floating dtype of all the operands. Promoting silently would hide a slow or mistaken model."""
    dtypes = {role: x.dtype for role, x in operands.items() if x is not None}
    (first_role, first), *_ = dtypes.items()
    if len(set(dtypes.values())) > 1:
        role = next(role for role, dtype in dtypes.items() if dtype != first)
        raise TypeError(
            f"{name}: the {first_role} is {first} but the {role} is {dtypes[role]}; "
            f"cast one of them, as in x.astype('{dtypes[role]}')"
        )
    if not is_float(first):
        raise TypeError(f"{name}: the {first_role} must be floating point, not {first}; use astype('float32')")
    return first


def is_channels_last(name: str, layout: str | None, spatial_axes: int) -> bool:
    allowed = [known for known in _LAYOUTS if len(known) == spatial_axes + 2]
    if not allowed:
        raise ValueError(f"{name}: needs 1, 2 or 3 spatial axes beside the batch and the channels, not {spatial_axes}")
    if layout is not None and layout not in allowed:
        raise ValueError(f"{name}: the layout must be {' or '.join(map(repr, allowed))}, not {layout!r}")
    return layout is not None and _LAYOUTS[layout]


def image_axes(ndim: int, channels_last: bool) -> tuple[int, ...]:
    """The order of axes that gives (batch, *space, channels)."""
    return tuple(range(ndim)) if channels_last else (0, *range(2, ndim), 1)


def require_image(name: str, x: ndarray, spatial_axes: int, channels_last: bool) -> None:
    if x.ndim != spatial_axes + 2:
        space = ["depth", "height", "width"][-spatial_axes:]
        names = ["batch", *space, "channels"] if channels_last else ["batch", "channels", *space]
        raise ValueError(f"{name}: the input must have the axes ({', '.join(names)}), but its shape is {x.shape}")
