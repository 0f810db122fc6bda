"""From a file's bytes to the picture that a viewer shows."""

import io
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from leafcoop.errors import LeafcoopError

MAX_PIXELS = 250_000_000
MAX_BYTES = 256_000_000
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
LOSSLESS_FORMATS = {".png": "PNG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF", ".bmp": "BMP"}
SUFFIXES = JPEG_SUFFIXES | {*LOSSLESS_FORMATS, ".heic", ".heif", ".hif"}

# Pillow has dozens of other decoders, one of which runs Ghostscript. JPEG's also opens multi-picture files.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF")
_TOO_MANY_PIXELS = f"more than {MAX_PIXELS // 1_000_000} megapixels; save a smaller copy"
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""

# These are process-wide, so they are set once here and not by the threads that decode.
pillow_heif.register_heif_opener()
Image.init()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's own limit refuses a 200-megapixel phone's photos.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Pillow's warnings of size and of damaged EXIF name no file, and `decode` deals with both.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class UnreadablePhoto(LeafcoopError):
    """A file that gives no picture. The message is the cause alone; callers add the path."""


@contextmanager
def _open_regular_file(path: Path, limit: int) -> Iterator[IO[bytes]]:
    """Kind and size are checked first, since a pipe or a video would stall the run."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadablePhoto("not a regular file")
        if status.st_size > limit:
            raise UnreadablePhoto(f"larger than the limit of {limit // 1_000_000} MB")
        with path.open("rb") as file:
            if not file.peek(1):
                raise UnreadablePhoto("the file is empty")
            yield file
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise UnreadablePhoto("no such file") from None
    except OSError as error:
        raise UnreadablePhoto(f"cannot be read ({error.strerror})") from None


def read_bytes(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    """The content of a regular file that is neither empty nor larger than `limit`."""
    with _open_regular_file(Path(path), limit) as file:
        return file.read()


def decode(data: bytes, at_least: int | None = None) -> Image.Image:
    """The upright sRGB picture, without metadata.

    With `at_least`, a JPEG is decoded at a half, a quarter or an eighth of its size, as long as both sides
    stay at or above that many pixels. Other formats come at full size.
    """
    with opened(io.BytesIO(data)) as image:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        image.load()
        turn = _exif_turn(image)
        picture = _to_srgb(image)
        if turn is not None:
            picture = picture.transpose(turn)
    picture.info = {}
    return picture


def read_header(path: Path) -> tuple[tuple[int, int], Image.Transpose | None]:
    """The width and height that `decode` would give, and the turn from the stored pixels to that picture."""
    with _open_regular_file(path, MAX_BYTES) as file, opened(file) as image:
        if image.format == "PNG" and "exif" not in image.info:
            image.info.update(_trailing_exif(file))
        turn = TO_UPRIGHT.get(orientation_of(image) or 1)
        if image.format == "HEIF" and turned(image.size, turn) == image.size:
            turn = None  # every HEIC decoder turns the picture, so nobody draws on its stored pixels
        # The TIFF and HEIC decoders turn the picture themselves, and give its upright size.
        return (image.size if image.format in ("TIFF", "HEIF") else turned(image.size, turn)), turn


def _trailing_exif(png: IO[bytes]) -> dict[str, bytes]:
    """EXIF may follow a PNG's pixels, where Pillow finds it only by decoding them."""
    png.seek(8)
    while len(head := png.read(8)) == 8 and head[4:] != b"IEND":
        length = int.from_bytes(head[:4])
        if head[4:] == b"eXIf":
            return {"exif": png.read(min(length, MAX_BYTES))}
        png.seek(length + 4, io.SEEK_CUR)
    return {}


def turned(size: tuple[int, int], turn: Image.Transpose | None) -> tuple[int, int]:
    """A width and height after `turn`, or before it."""
    return (size[1], size[0]) if turn in [TO_UPRIGHT[quarter] for quarter in (5, 6, 7, 8)] else size


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Image.Image]:
    """A picture within the pixel limit, not yet decoded. Any failure in the block is an UnreadablePhoto."""
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadablePhoto(f"{image.width} x {image.height} is {_TOO_MANY_PIXELS}")
            yield image
    except LeafcoopError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadablePhoto(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise UnreadablePhoto("not a JPEG, PNG, WebP, TIFF, BMP or HEIC picture, or a damaged one") from None
    except MemoryError:
        raise UnreadablePhoto("too large for this machine's memory; save a smaller copy") from None
    except Exception as error:  # the decoders raise nearly every built-in exception on damaged files
        raise UnreadablePhoto(f"damaged or cut short ({str(error).strip()}); copy it again") from error


def orientation_of(image: Image.Image) -> int | None:
    """The EXIF orientation, from 1 to 8, if what has been read of the file states one."""
    try:
        # Not image.getexif(), which decodes a PNG.
        stated = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        stated = image.info.get("original_orientation") or stated  # where pillow-heif moves it
        return int(stated) if stated and stated in range(1, 9) else None
    except Exception:  # damaged EXIF is no reason to lose the photo
        return None


def upright(loaded: Image.Image) -> Image.Image:
    """A decoded picture turned as its own EXIF says, with its mode and palette kept."""
    turn = _exif_turn(loaded)
    return loaded if turn is None else loaded.transpose(turn)


def _exif_turn(loaded: Image.Image) -> Image.Transpose | None:
    # Read after loading: the TIFF and HEIC decoders turn the picture themselves and clear the tag.
    # ImageOps.exif_transpose also rewrites the EXIF block, which fails on many cameras' damaged ones.
    try:
        return TO_UPRIGHT.get(loaded.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged EXIF is no reason to lose the photo
        return None


def _to_srgb(image: Image.Image) -> Image.Image:
    """A new RGB image, which shares nothing with the file's decoder."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    elif image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")  # a mosaic's copy is 400 MB
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode == "P":
        image = image.convert("RGB")
    if isinstance(profile, bytes) and image.mode in ("RGB", "CMYK"):
        transform = _transform_to_srgb(profile, image.mode)
        if transform is not None:
            return transform.apply(image)
    return image.convert("RGB")


def _eight_bit(grey: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
    white = 1.0 if grey.mode == "F" else 65535.0
    shares = np.nan_to_num(np.asarray(grey, dtype=np.float32) / white).clip(0, 1)
    return Image.fromarray(np.rint(shares * 255).astype(np.uint8))


@lru_cache(maxsize=16)  # a camera puts the same profile in every photo
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None  # viewers, too, show a photo with a damaged profile as if it had none


def squash(picture: Image.Image, size: int) -> Image.Image:
    # The gap lets Pillow shrink a large picture by box averages first, with no visible difference.
    return picture.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0)


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()
