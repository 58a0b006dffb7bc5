"""Turns what a caller holds into files to send, and cuts a large upload into requests."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias, cast

from .errors import ConflictingLabels, InvalidRequest, LabelsMismatch
from .schemas import MAX_LABEL_LENGTH, Label, ProblemItem
from .validation import checked

MAX_NAME_LENGTH = 100
# The most that multipart adds to an image: its label and name at 4 bytes a character, and two parts' headers.
FRAMING_BYTES = 4 * (MAX_LABEL_LENGTH + MAX_NAME_LENGTH) + 512
PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"}


@dataclass(frozen=True)
class Upload:
    """An image file that is read when its request is sent."""

    name: str
    size: int
    read: Callable[[], bytes]

    @classmethod
    def of_bytes(cls, data: bytes, name: str = "image") -> "Upload":
        return cls(name, len(data), lambda: data)

    @classmethod
    def of_path(cls, path: Path) -> "Upload":
        with path.open("rb") as file:  # so that it fails now, and not when half of an upload has been sent
            if not file.seekable():
                return cls.of_bytes(file.read(), str(path))
            return cls(str(path), file.seek(0, os.SEEK_END), path.read_bytes)

    def form_file(self) -> tuple[str, bytes]:
        """The server needs a name only for its errors, so the folders stay here."""
        name = Path(self.name).name[-MAX_NAME_LENGTH:].encode(errors="replace").decode()
        return name or "image", self.read()


class Pixels(Protocol):
    """A PIL image or a NumPy array."""

    @property
    def __array_interface__(self) -> Any: ...


Image: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Pixels | Upload
Images: TypeAlias = Image | Iterable[Image]
Labels: TypeAlias = str | Iterable[str]


def as_uploads(images: Images) -> list[Upload]:
    uploads = [_as_upload(image) for image in ([images] if _is_one(images) else cast(Iterable[Any], images))]
    if not uploads:
        raise InvalidRequest("No images were given.")
    return uploads


def one_label_each(labels: Labels, images: int) -> list[str]:
    given = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)
    cleaned: list[str] = checked(list[Label], given, "A label")
    if len(cleaned) not in (1, images):
        raise LabelsMismatch(f"{images} images came with {len(cleaned)} labels. Give one each, or one for all.")
    return cleaned * images if len(cleaned) == 1 else cleaned


def split(sizes: Sequence[int], max_images: int, max_bytes: int) -> list[slice]:
    """Consecutive runs that each fit one request. An image too large for any goes alone."""
    starts, filled = [0], 0
    for index, size in enumerate(sizes):
        filled += size + FRAMING_BYTES
        if index > starts[-1] and (index - starts[-1] == max_images or filled > max_bytes):
            starts.append(index)
            filled = size + FRAMING_BYTES
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(sizes)], strict=True) if sizes]


def filed_twice(uploads: Sequence[Upload], labels: Sequence[str]) -> list[list[int]]:
    """The positions of each image that has several labels. Only files of equal size are read."""

    def disputed(keys: Mapping[int, object]) -> list[list[int]]:
        groups = defaultdict(list)
        for index, key in keys.items():
            groups[key].append(index)
        return [group for group in groups.values() if len({labels[index] for index in group}) > 1]

    digests = {}
    for group in disputed({index: upload.size for index, upload in enumerate(uploads)}):
        for index in group:
            with suppress(OSError):  # it fails again, and is reported, when its turn comes
                digests[index] = sha256(uploads[index].read()).digest()
    return disputed(digests)


def refuse_filed_twice(uploads: Sequence[Upload], labels: Sequence[str]) -> None:
    if groups := filed_twice(uploads, labels):
        first = " and ".join(f"{uploads[index].name} as {labels[index]!r}" for index in groups[0][:5])
        others = f" So are {len(groups) - 1} more." if groups[1:] else ""
        raise ConflictingLabels(
            f"One image is filed under two labels: {first}.{others} Nothing was sent.",
            [
                ProblemItem(index=index, name=uploads[index].name, detail=f"labelled {labels[index]!r}")
                for group in groups
                for index in group
            ],
        )


def _is_one(images: object) -> bool:
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return True
    # An array of 4 dimensions is a stack of images, and one of 1 holds paths.
    return not isinstance(images, Iterable) or getattr(images, "ndim", None) in (2, 3)


def _as_upload(image: Any) -> Upload:
    if isinstance(image, Upload):
        return image
    if isinstance(image, str | os.PathLike):
        return Upload.of_path(Path(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return Upload.of_bytes(bytes(image))
    if isinstance(image, io.TextIOBase):
        raise InvalidRequest("An image file must be opened in binary mode, 'rb'.")
    if hasattr(image, "read"):
        if getattr(image, "seekable", bool)():
            image.seek(0)  # a buffer that was just written stands at its end
        return Upload.of_bytes(image.read(), str(getattr(image, "name", "image")))
    if hasattr(type(image), "__array_interface__"):
        return Upload.of_bytes(_encode(image))
    raise InvalidRequest(
        f"An image is a path, bytes, a binary file, a PIL image or an array, not {type(image).__name__}."
    )


def _encode(pixels: Any) -> bytes:
    """Without loss, upright, and with its colour profile."""
    import PIL.Image
    import PIL.ImageOps

    if not isinstance(pixels, PIL.Image.Image):
        shape, dtype = pixels.shape, str(pixels.dtype)
        grey = len(shape) >= 2 and shape[2:] in ((), (1,)) and dtype in ("uint8", "uint16")
        colour = shape[2:] in ((3,), (4,)) and dtype == "uint8"
        if not (grey or colour) or 0 in shape:
            raise InvalidRequest(
                "An array must be uint8 [height, width, 3 or 4], or uint8 or uint16 [height, width]; "
                f"this one is {dtype} {list(shape)}."
            )
        pixels = PIL.Image.fromarray(pixels.reshape(shape[:2]) if grey else pixels)
    picture = PIL.ImageOps.exif_transpose(pixels)
    if picture.mode not in {*PNG_MODES, "CMYK", "I", "F"}:
        picture = picture.convert("RGBA")
    file = io.BytesIO()
    picture.save(file, "PNG" if picture.mode in PNG_MODES else "TIFF", compress_level=1)
    return file.getvalue()
