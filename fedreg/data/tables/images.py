"""Images as a table's column: the files of a folder, or cells that hold PNG, JPEG and the like."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fedreg.data.checked_open import require_size
from fedreg.data.shards import Shard
from fedreg.data.tables.table import Source, Table
from fedreg.errors import InputError

_GREY = ("1", "L", "LA")


def table_of_images(origin: str, files: Sequence[Shard]) -> Table:
    """Return a row for each file, with the client and the label that its folders give.

    The images stay on the disk until they are decoded.
    """
    columns = {"image": pa.chunked_array([pa.nulls(len(files), pa.large_binary())])}
    for name in ("client", "label"):
        if getattr(files[0], name) is not None:
            columns[name] = pa.chunked_array([[getattr(file, name) for file in files]])
    return Table.of(origin, columns, Source(lambda row: str(files[row].content), is_files=True))


def holds_images(column: Any) -> bool:
    """Return whether a column holds images' files, bare or in Hugging Face's form."""
    if pa.types.is_struct(column.type):
        return bool(column.type.get_field_index("bytes") >= 0)
    if column.type not in (pa.binary(), pa.large_binary()):
        return False
    first = column[0].as_py() or b""
    return column.type == pa.large_binary() or first.startswith((b"\x89PNG", b"\xff\xd8\xff"))


def decoded(table: Table, name: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Return a column's images as uint8, all grey or all RGB. A `shape` of HxW resizes them."""
    column = table.columns[name]

    def file_at(row: int) -> Path | bytes:
        source, cell = table.sources[table.source[row]], column[row].as_py()
        if source.is_files:
            return Path(table.where(row))
        if isinstance(cell, dict):
            cell = cell["bytes"] or (cell.get("path") and source.folder / cell["path"])
        return cell or b""

    @contextlib.contextmanager
    def image_at(row: int) -> Iterator[Image.Image]:
        stored = file_at(row)
        try:
            # Given a path, Pillow maps the file into memory, and then misreads a turned TIFF.
            with (
                stored.open("rb") if isinstance(stored, Path) else io.BytesIO(stored) as file,
                Image.open(file) as image,
            ):
                if _has_more_than_is_read(image):
                    raise ValueError("it has several frames, or over 8 bits. Save such as an NPZ")
                yield image
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is no image" if isinstance(error, UnidentifiedImageError) else error
            where = table.where(row)
            where += f" ({stored})" if isinstance(stored, Path) and str(stored) != where else ""
            raise InputError(f"{where} can't be read as an image: {cause}.") from error

    is_grey = True
    sizes: dict[tuple[int, int], int] = {}
    for row in range(table.rows):
        with image_at(row) as image:
            is_grey &= image.mode in _GREY
            sizes.setdefault(_size_as_shown(image), row)
    size = next(iter(sizes))
    if shape and len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
        shape = (*shape[1:], shape[0])
    if shape and shape[1:] and shape[2:] in ((), (1,), (3,)):
        size, is_grey = (shape[0], shape[1]), shape[2] == 1 if shape[2:] else is_grey
        if list(sizes) != [size]:
            table.notes.append(f"The images are resized to {size[0]}x{size[1]}.")
    elif len(sizes) > 1:
        both = [f"{table.where(row)} is {h}x{w}" for (h, w), row in list(sizes.items())[:2]]
        raise InputError(f"{', but '.join(both)}. To resize all images, set input_shape=32x32.")
    pixels = size if is_grey else (*size, 3)
    require_size(
        f"{table.origin}, unless input_shape=32x32 or the like shrinks its images,",
        table.rows * int(np.prod(pixels)),
    )
    x, is_any_clear = np.empty((table.rows, *pixels), np.uint8), False
    for row in range(table.rows):
        with image_at(row) as image:
            shown = ImageOps.exif_transpose(image)
            if _is_clear(shown):
                white = Image.new("RGBA", shown.size, "white")
                shown, is_any_clear = Image.alpha_composite(white, shown.convert("RGBA")), True
            shown = shown.convert("L" if is_grey else "RGB")
            x[row] = shown.resize(size[::-1], Image.Resampling.BILINEAR)
    if is_any_clear:
        table.notes.append("Where an image is transparent, it is read as white.")
    return x


def _has_more_than_is_read(image: Image.Image) -> bool:
    """Pillow cuts 16-bit colours to 8. A camera's MPO has the photo first, and then previews."""
    modes = [each[3] if isinstance(each[3], tuple) else (each[3],) for each in image.tile]  # type: ignore[attr-defined]
    is_deep = any(re.match(r"(RGB.?|LA|CMYK);16", str(each[0])) for each in modes)
    is_deep |= image.format == "PPM" and any(isinstance(m[-1], int) and m[-1] > 255 for m in modes)
    has_frames = getattr(image, "n_frames", 1) > 1 and image.format != "MPO"
    return image.mode.startswith(("I", "F")) or is_deep or has_frames


def _size_as_shown(image: Image.Image) -> tuple[int, int]:
    """Return the height and the width, after any quarter turn that EXIF asks for."""
    # For a PNG, getexif would decode all of it to look behind the pixels.
    has_exif = image.format != "PNG" or "exif" in image.info
    is_turned = (
        has_exif
        and image.format != "TIFF"
        and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    )
    return image.size if is_turned else image.size[::-1]


def _is_clear(image: Image.Image) -> bool:
    """Return whether any pixel is transparent."""
    return image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255
