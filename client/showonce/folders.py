"""Finds labelled images in a folder per class."""

from pathlib import Path


def images_by_class(folder: Path) -> list[tuple[Path, str]]:
    return [
        (path, path.relative_to(folder).parts[0]) for path in sorted(folder.glob("*/**/*")) if path.is_file()
    ]
