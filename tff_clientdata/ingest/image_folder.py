"""Folders of image files, whose subfolders are clients, classes, or both."""

import collections
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from absl import logging

from tff_clientdata import store
from tff_clientdata.base import progress
from tff_clientdata.base.clutter import is_clutter
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.base.spans import cuts
from tff_clientdata.ingest import images, splits
from tff_clientdata.store.ids import as_text

LAYOUTS = ("client", "class", "client/class", "class/client")
# HEIC, AVIF and the like cannot be read. They are listed so that they are refused, not skipped.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".avif", ".jp2", ".jxl"),
)
_Parts = tuple[str, ...]


class ImageFolder:
    """The images under a folder, sorted by path. The arguments are `from_image_folder`'s.

    Attributes:
        client_ids: The clients' folders, those without an image too.
        class_names: The name of each label, or `None` if the layout has no classes.
    """

    def __init__(
        self, root: Any, layout: str | None, class_names: Sequence[str] | None, partitioned: bool
    ) -> None:
        self._root = os.path.expanduser(root)
        if not os.path.isdir(self._root):
            raise MissingFileError(f"root must be a folder of images, but {root} is no folder.")
        if layout not in (None, *LAYOUTS):
            raise InputError(f"layout must be one of {LAYOUTS}, not {layout!r}.")
        folders, self._files = self._list()
        self._paths = list(map(self._path, self._files))
        self._levels = layout.split("/") if layout else self._infer_levels(partitioned)
        if "client" not in self._levels and not partitioned:
            raise InputError(
                f"The folders of {root} name no clients. Pass a partitioner, such as "
                "partitioner=partition.IID(10)."
            )
        shallowest = min(self._files, key=len)
        if len(shallowest) <= len(self._levels):
            raise InputError(
                f"With layout={layout!r}, {self._path(shallowest)} needs a folder for each of "
                f"{self._levels}. Move it into one, or remove it."
            )
        names = {
            level: sorted({parts[depth] for parts in folders if len(parts) == depth + 1})
            for depth, level in enumerate(self._levels)
        }
        self.client_ids, self.class_names = names.get("client", []), names.get("class")
        if class_names is not None:
            given = list(class_names)
            found = set(self.class_names or ())
            if not found or not found <= set(given) or len(set(given)) < len(given):
                raise InputError(
                    f"class_names must list each class's folder once, but it is {given}, and the "
                    f"classes in {root} are {self.class_names}."
                )
            self.class_names = given
        elif self.class_names:
            depth = self._levels.index("class")
            self.class_names = _shared_classes(self._root, self.class_names, depth)

    def element(self, channels: int | None) -> dict[str, store.Feature]:
        """Returns what an example holds, from a pass over the images."""
        with progress.bar(self._paths, label="Checking", unit=" images") as counted:
            self._format = images.format_of(map(images.read_file, counted), channels)
        classes = self.class_names or []
        label = {"label": store.Feature("int64").with_classes(classes)} if classes else {}
        return collections.OrderedDict(image=self._format.feature, **label)

    def rows(self, budget: int) -> Iterator[tuple[Any, pa.RecordBatch]]:
        """After `element`, yields each batch of about `budget` bytes with its clients, if any."""
        labels = {name: label for label, name in enumerate(self.class_names or ())}
        with progress.bar(label="Reading", unit=" images", total=len(self._paths)) as bar:
            for start, stop in cuts(np.array(list(map(os.path.getsize, self._paths))), budget):
                own = self._paths[start:stop]
                folders = {
                    level: [parts[depth] for parts in self._files[start:stop]]
                    for depth, level in enumerate(self._levels)
                }
                columns = {"image": self._format.column(map(images.read_file, own))}
                if labels:
                    columns["label"] = pa.array([labels[name] for name in folders["class"]])
                yield as_text(folders.get("client", [])), pa.record_batch(columns)
                bar.update(len(own))

    def _path(self, parts: _Parts) -> str:
        return os.path.join(self._root, *parts)

    def _list(self) -> tuple[list[_Parts], list[_Parts]]:
        folders: list[_Parts] = []
        files: list[_Parts] = []
        skipped: list[_Parts] = []
        pending: list[tuple[_Parts, tuple[str, ...]]] = [((), ())]
        while pending:
            parts, above = pending.pop()
            real = os.path.realpath(self._path(parts))
            if real in above:
                raise InputError(
                    f"{self._path(parts)} links to a folder above it; remove the link."
                )
            folders.append(parts)
            for entry in list(os.scandir(real)):
                if is_clutter(entry.name):
                    continue
                if entry.is_dir():
                    pending.append(((*parts, entry.name), (*above, real)))
                else:
                    is_image = entry.name.lower().endswith(_SUFFIXES)
                    (files if is_image else skipped).append((*parts, entry.name))
        if not files:
            raise InputError(f"{self._root} holds no image files, such as .jpg or .png.")
        if skipped:
            example = self._path(min(skipped))
            logging.warning("Skipped %d files not named as images: %s...", len(skipped), example)
        return folders, sorted(files)

    def _infer_levels(self, partitioned: bool) -> list[str]:
        shallowest, deepest = min(self._files, key=len), max(self._files, key=len)
        depth, tops = len(deepest) - 1, {parts[0] for parts in self._files}
        if len(shallowest) < len(deepest):
            doubt = f"{self._path(shallowest)} and {self._path(deepest)} are at different depths"
        elif named := [
            sorted(names)
            for names in (tops, {parts[depth - 1] for parts in self._files})
            if depth and _are_splits(names)
        ]:
            doubt = f"the folders {named[0]} look like splits, which are imported one at a time"
        elif depth > (1 if partitioned else 2):
            doubt = f"{self._path(deepest)} is {depth} folders deep"
        else:
            return (["class"] if partitioned else ["client", "class"])[:depth]
        raise InputError(
            f"The layout of {self._root} is ambiguous: {doubt}. Say what the folders are with "
            f"layout=, one of {LAYOUTS}; deeper folders are then searched for images."
        )


def _are_splits(names: set[str]) -> bool:
    bare = all(splits.named(name) and not splits.other_words(name) for name in names)
    return bare or bool(splits.mixed(names))


def _shared_classes(root: str, own: list[str], depth: int) -> list[str]:
    """Returns the classes of a folder and of the other splits beside it, in one order for all.

    The training split's come first, so that its labels do not depend on the other splits.
    """
    everyone, training = set(own), set()
    for split, folder in splits.beside(root):
        levels = [
            {found.name for found in folder.glob(pattern) if _is_folder(found, folder)}
            for pattern in ("*/", "*/*/")
        ]
        # Another split may have another layout, or no labels at all.
        classes = max(levels, key=lambda names: len(names.intersection(own)))
        if classes.isdisjoint(own):
            is_alike = split == "train" and depth == bool(levels[1])
            classes = levels[depth] if is_alike else set()
        everyone |= classes
        training |= classes if split == "train" else set()
    return sorted(training) + sorted(everyone - training)


def _is_folder(path: pathlib.Path, top: pathlib.Path) -> bool:
    return path.is_dir() and not any(map(is_clutter, path.relative_to(top).parts))
