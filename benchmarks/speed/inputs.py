"""JPEGs of the sizes that users send, made from the sets' small photos."""

import io
from collections import Counter
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from showonce_training.image_sets import ImageSet

Size = tuple[int, int]

WEB_SIZE, CAMERA_SIZE = (500, 375), (4032, 3024)
QUALITY = {WEB_SIZE: 95, CAMERA_SIZE: 90}
TILE = 224
# Every file has this comment. Replacing it makes a new file of the same picture, which is learned and not skipped.
MARK = b"showonce benchmark photo"


class Photo(NamedTuple):
    jpeg: bytes
    label: str


class Inputs:
    def __init__(self, folder: Path) -> None:
        self._read = cache(lambda name: ImageSet.read(folder / f"{name}.parquet"))

    def originals(self, name: str, split: str, classes: int, each: int) -> ImageSet:
        """The first images of classes from all over the set, with the classes taking turns."""
        images, labels = self._read(name).only(split), np.unique(self._read(name).labels)
        wanted = np.isin(images.labels, labels[np.linspace(0, len(labels) - 1, classes, dtype=int)])
        seen: Counter[str] = Counter()
        turns = []
        for row in np.flatnonzero(wanted):
            turns.append((seen[images.labels[row]], row))
            seen[images.labels[row]] += 1
        rows = [row for turn, row in sorted(turns) if turn < each]
        return ImageSet(name, [images.images[row] for row in rows], images.labels[rows], images.splits[rows])

    def photos(self, name: str, split: str, classes: int, each: int, size: Size = WEB_SIZE) -> list[Photo]:
        images = self.originals(name, split, classes, each)
        return [Photo(self._enlarged(images.data(row), size), str(label)) for row, label in enumerate(images.labels)]

    def _enlarged(self, original: bytes, size: Size) -> bytes:
        picture = _opened(original, size)
        if size == CAMERA_SIZE:  # so great an enlargement is smooth: a smaller file and a quicker decode than a photo
            picture = ImageChops.add(picture, self._detail, offset=-128)
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=QUALITY[size], comment=MARK)
        return file.getvalue()

    @cached_property
    def _detail(self) -> Image.Image:
        """The finest detail of a mosaic of photos, around mid-grey. Reduced for an extractor, little of it is left."""
        mosaic, tiles = Image.new("RGB", CAMERA_SIZE), cycle(self._read("grocery").images[::11])
        for corner in product(range(0, mosaic.width, TILE), range(0, mosaic.height, TILE)):
            mosaic.paste(_opened(next(tiles), (TILE, TILE)), corner)
        return ImageChops.subtract(mosaic, mosaic.filter(ImageFilter.BoxBlur(1)), offset=128)


def _opened(original: bytes, size: Size) -> Image.Image:
    return Image.open(io.BytesIO(original)).convert("RGB").resize(size, Image.Resampling.BICUBIC)


def write_folder(photos: Iterable[Photo], folder: Path) -> Path:
    for number, photo in enumerate(photos):
        (folder / photo.label).mkdir(parents=True, exist_ok=True)
        (folder / photo.label / f"{number}.jpg").write_bytes(photo.jpeg)
    return folder
