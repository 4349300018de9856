"""Reads image files with Pillow."""

import contextlib
import io
from typing import IO, Any

import numpy
from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.nd.core.asarray import array
from glueball.nd.files import what_it_is
from glueball.pyx.array import ndarray

EXTENSIONS = ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
# Pillow goes by content, and would hand some other formats, such as PostScript, to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")

# OpenCV's numbers for what to make of an image.
AS_STORED, GREY, COLOUR, DEEP_GREY = -1, 0, 1, 2
# Tags of TIFF and EXIF.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION, _MAX_SAMPLE_VALUE = 258, 262, 274, 281
_WHITE_IS_ZERO = 0
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# A 16-bit image of so few values, which lie so close together, holds labels or a faint signal.
_FEW_LEVELS, _CLOSE = 1024, 16


def pillow() -> Any:
    try:
        import PIL.Image
    except ImportError:
        raise ImportError("reading images needs Pillow: in Glueball's folder, pip install '.[vision]'") from None
    PIL.Image.init()
    return PIL


def require_flag(owner: str, flag: int) -> None:
    if flag not in (GREY, COLOUR, DEEP_GREY):
        raise ValueError(f"{owner}: flag must be 0 for grey, 1 for colour or 2 for grey of up to 16 bits, not {flag!r}")


def read_image(path: str, flag: int) -> ndarray:
    """Upright pixels of shape (height, width, 3 or 1), on the CPU."""
    with open(path, "rb") as file:
        return array(decoded_pixels(file, path, flag), device=cpu())


def decoded_pixels(file: IO[bytes], name: str, flag: int) -> NDArray[Any]:
    """uint8, except that DEEP_GREY and AS_STORED give uint16 for grey of more than 8 bits."""
    library = pillow()
    try:
        with _opened(file) as image:
            image.load()
            upright, depth = _upright(image), _depth(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many classes
        file.seek(0)
        is_unknown = isinstance(error, library.UnidentifiedImageError)
        cause = f"its format is not known, and {what_it_is(file.read(64))}" if is_unknown else error
        raise ValueError(f"cannot read the image {name}: {cause}. Replace or remove it") from error
    if depth > 8:
        is_negative = image.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        grey = _deep_grey(upright, depth, is_negative)
        if flag in (DEEP_GREY, AS_STORED):
            return numpy.atleast_3d(grey)
        upright = library.Image.fromarray(_in_eight_bits(grey, name) if depth == 16 else _high_bytes(grey))
    is_grey = library.Image.getmodebase(upright.mode) == "L"
    in_colour = not is_grey if flag == AS_STORED else flag == COLOUR
    return numpy.atleast_3d(numpy.asarray(_on_white(upright).convert("RGB" if in_colour else "L")))


def _opened(file: IO[bytes]) -> Any:
    images = pillow().Image
    is_jpeg = file.read(3) == b"\xff\xd8\xff"
    file.seek(0)
    if not is_jpeg:
        return images.open(file, formats=[each for each in _FORMATS if each in images.OPEN])
    # Pillow parses a JPEG's EXIF on opening, and a damaged field makes it disown the file. So that comes afterwards.
    content = file.read()
    header, marker, rest = content.partition(b"Exif\0\0")
    if not marker or header[-4:-2] != b"\xff\xe1":
        return images.open(io.BytesIO(content), formats=["JPEG"])
    image = images.open(io.BytesIO(header + bytes(len(marker)) + rest), formats=["JPEG"])
    image.info["exif"] = (marker + rest)[: int.from_bytes(header[-2:]) - 2]
    return image


def _upright(image: Any) -> Any:
    """Pillow's `exif_transpose` writes all of the EXIF again, and so fails on fields that have no bearing here."""
    turn = None
    with contextlib.suppress(Exception):
        turn = _TURNS.get(image.getexif().get(_ORIENTATION))
    return image if turn is None else image.transpose(pillow().Image.Transpose[turn])


def _depth(image: Any) -> int:
    """The bits of a pixel that the file says are in use."""
    if not (image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))):
        if image.mode in ("I", "F"):
            raise ValueError("its pixels are signed or have 32 bits, so their range is unknown; save it with 8 or 16")
        return 8
    tags = image.tag_v2 if image.format == "TIFF" else {}
    most = numpy.max(tags.get(_MAX_SAMPLE_VALUE, 0))
    return {1023: 10, 4095: 12, 16383: 14}.get(most) or int(numpy.max(tags.get(_BITS_PER_SAMPLE, 16)))


def _deep_grey(image: Any, depth: int, is_negative: bool) -> NDArray[Any]:
    """Scaled so that white is 65535. Pillow's own conversions would clip at 255."""
    white = 2**depth - 1
    values = numpy.asarray(image).astype(numpy.uint32).clip(max=white)
    if (key := image.info.get("transparency")) is not None:
        values[values == key] = white
    grey: NDArray[Any] = ((white - values if is_negative else values) * 65535 // white).astype(numpy.uint16)
    return grey


def _high_bytes(grey: NDArray[Any]) -> NDArray[Any]:
    return numpy.asarray(grey >> 8, numpy.uint8)


def _in_eight_bits(grey: NDArray[Any], name: str) -> NDArray[Any]:
    """Masks are often saved with 16 bits, and scaling would merge their classes."""
    levels = numpy.flatnonzero(numpy.bincount(grey.ravel()))
    if levels[-1] <= 255:
        return grey.astype(numpy.uint8)
    if 1 < len(levels) <= _FEW_LEVELS and (numpy.diff(levels) <= _CLOSE).mean() >= 0.5:
        raise ValueError(
            f"cannot read the image {name} with 8 bits: its {len(levels)} values from {levels[0]} to {levels[-1]} "
            f"would become {len(set(levels >> 8))}; pass flag=2 to get them as uint16"
        )
    return _high_bytes(grey)


def _on_white(image: Any) -> Any:
    """The colours beneath transparent pixels are arbitrary, and mostly black."""
    if not image.has_transparency_data:
        return image
    images = pillow().Image
    return images.alpha_composite(images.new("RGBA", image.size, "white"), image.convert("RGBA"))
