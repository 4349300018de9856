"""Reads image files with Pillow."""

from typing import IO, Any

import numpy
from numpy.typing import NDArray

from glueball.nd.device import cpu
from glueball.nd.files import what_it_is
from glueball.nd.ops.creation import array
from glueball.pyx.array import ndarray

EXTENSIONS = ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
# Pillow goes by content, and would hand some other formats, such as PostScript, to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise ImportError("reading images needs Pillow: in Glueball's folder, pip install '.[vision]'") from None
    PIL.Image.init()
    return PIL


def require_flag(owner: str, flag: int) -> None:
    if flag not in (0, 1):
        raise ValueError(f"{owner}: flag must be 0 for grey or 1 for colour, not {flag!r}")


def read_image(path: str, flag: int) -> ndarray:
    """Upright uint8 pixels of shape (height, width, 3 or 1), on the CPU. Transparency is dropped."""
    with open(path, "rb") as file:
        return array(decoded_pixels(file, path, bool(flag)), device=cpu())


def decoded_pixels(file: IO[bytes], name: str, in_colour: bool | None) -> NDArray[Any]:
    """With None, a grey image stays grey."""
    library = pillow()
    try:
        with library.Image.open(file, formats=[each for each in _FORMATS if each in library.Image.OPEN]) as image:
            image.load()
            is_grey = library.Image.getmodebase(image.mode) == "L"
            return _pixels(
                library.ImageOps.exif_transpose(image), image.format, not is_grey if in_colour is None else in_colour
            )
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many classes
        file.seek(0)
        is_unknown = isinstance(error, library.UnidentifiedImageError)
        cause = f"its format is not known, and {what_it_is(file.read(64))}" if is_unknown else error
        raise ValueError(f"cannot read the image {name}: {cause}. Replace or remove it") from error


def _pixels(image: Any, file_format: str, in_colour: bool) -> NDArray[Any]:
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format in ("PNG", "PPM")):
        # Pillow's own conversion clips at 255, which would make nearly everything white.
        image = pillow().Image.fromarray((numpy.asarray(image) >> 8).astype(numpy.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels are signed or have 32 bits, so their range is unknown; save it with 8 or 16 bits")
    elif image.mode in ("P", "PA"):
        image = image.convert("RGBA")
    return numpy.atleast_3d(numpy.asarray(image.convert("RGB" if in_colour else "L")))
