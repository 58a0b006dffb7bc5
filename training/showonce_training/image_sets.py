"""Labelled images for offline work, read from a Parquet file or a folder per class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
import pyarrow.parquet
from numpy.typing import NDArray

from showonce.folders import images_by_class
from showonce_models.arrays import Integers
from showonce_models.errors import DamagedData


@dataclass(frozen=True, eq=False)
class ImageSet:
    name: str
    images: Sequence[bytes | Path]
    labels: NDArray[np.str_]
    splits: NDArray[np.str_]  # `train`, `val`, `test`, or `all` where the set has none

    @classmethod
    def read(cls, path: Path) -> "ImageSet":
        """Parquet has the columns `image` (bytes, or a struct with `bytes`), `label` and optionally `split`."""
        if path.is_dir():
            files, labels = zip(*images_by_class(path), strict=True)
            return cls(path.resolve().name, files, np.array(labels), np.full(len(files), "all"))
        try:
            table = pyarrow.parquet.read_table(path).flatten()
            images = table["image.bytes" if "image.bytes" in table.column_names else "image"].to_pylist()
            names = np.array(table["label"].to_pylist(), dtype=str)
        except (KeyError, OSError, pyarrow.ArrowException) as error:
            raise DamagedData(
                f"{path} is neither a folder nor a Parquet file with the columns `image` and `label`."
            ) from error
        splits = table["split"].to_pylist() if "split" in table.column_names else ["all"] * len(images)
        return cls(path.stem, images, names, np.array(splits, dtype=str))

    def __len__(self) -> int:
        return len(self.images)

    def data(self, row: int) -> bytes:
        image = self.images[row]
        return image.read_bytes() if isinstance(image, Path) else image

    def only(self, *splits: str) -> "ImageSet":
        return self.subset(np.flatnonzero(np.isin(self.splits, splits)))

    def subset(self, rows: Integers) -> "ImageSet":
        return ImageSet(self.name, [self.images[row] for row in rows.tolist()], self.labels[rows], self.splits[rows])

    @cached_property
    def digests(self) -> list[str]:
        return [sha256(self.data(row)).hexdigest()[:32] for row in range(len(self))]
