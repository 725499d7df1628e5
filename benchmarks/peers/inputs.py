"""The seeded inputs, made once by the runner and read by every contender."""

import dataclasses
import functools
import io
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np


def _images(rng, n):
    """Like handwriting, a blank page with a little 8-bit ink: noise would be unfair to zlib."""
    x = np.ones((n, 28, 28), np.float32)
    x[:, 6:22, 12:16] = rng.integers(256, size=(n, 16, 4)) / 255
    return {"x": x, "y": rng.integers(10, size=n)}


def _vectors(rng, n):
    return {"x": rng.random((n, 8), np.float32), "y": rng.integers(10, size=n)}


def _text(rng, n):
    return {"x": [rng.integers(97, 123, k, np.uint8) for k in rng.integers(5, 80, size=n)]}


def _tokens(rng, n):
    return {"x": [rng.integers(10_000, size=k) for k in rng.integers(1, 60, size=n)]}


def _jpegs(rng, n):
    from PIL import Image

    files = [io.BytesIO() for _ in range(n)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96)).save(
            file, "JPEG"
        )
    return {"x": [np.frombuffer(file.getvalue(), np.uint8) for file in files]}


def _wide(rng, n):
    return {f"c{column:03}": rng.random(n, np.float32) for column in range(200)}


@dataclasses.dataclass(frozen=True)
class Federation:
    """Sizes are multiples of the batch size, because FedJAX fills a short batch with repeats."""

    columns: Callable
    sizes: list[int]
    batch_size: int = 20


FEDERATIONS = {
    "images": Federation(_images, [100] * 100),
    "text": Federation(_text, [40] * 200),
    "tokens": Federation(_tokens, [40] * 200),
    "more-text": Federation(_text, [40] * 20_000),
    "more-tokens": Federation(_tokens, [40] * 20_000),
    "jpegs": Federation(_jpegs, [40] * 10),
    "wide": Federation(_wide, [40] * 10),
    "single": Federation(_vectors, [1] * 1000, 1),
    "huge": Federation(_vectors, [100_000], 500),
    "tailed": Federation(_vectors, [20 * max(1, 100 // rank) for rank in range(1, 101)]),
}


def make(name: str, folder: Path, quick: bool) -> None:
    """Writes the input of that name into `folder`."""
    import pyarrow as pa
    import pyarrow.csv

    rng, scale = np.random.default_rng(0), 100 if quick else 1
    if name == "csv":
        rows, clients = 5_000_000 // scale, 100_000 // scale
        ids = rng.permutation(rows) % clients
        ids[0] = 0  # The first client is the same one by appearance and by sorting.
        names = pa.array([f"u{i:06}" for i in range(clients)])
        table = {"client": names.take(ids), "x": rng.integers(10_000, size=rows) / 16}
        table |= {"item": rng.integers(50_000, size=rows), "y": rng.integers(10, size=rows)}
        pyarrow.csv.write_csv(pa.table(table), folder / "table.csv")
    elif name == "labels":
        rows = 1_000_000 // scale
        np.savez(folder / "labels.npz", row=np.arange(rows), y=rng.integers(10, size=rows))
    else:
        sizes = FEDERATIONS[name].sizes[: 4 if quick else None]
        arrays = {"sizes": sizes}
        for key, column in FEDERATIONS[name].columns(rng, sum(sizes)).items():
            if isinstance(column, list):
                arrays[f"ends.{key}"] = np.cumsum([len(value) for value in column])
                column = np.concatenate(column)
            arrays[f"values.{key}"] = column
        np.savez(folder / f"{name}.npz", **arrays)


@dataclasses.dataclass
class Job:
    """A workload's input, the form to keep it in, and a folder that lasts for the whole run."""

    data: str
    backend: str
    folder: Path
    quick: bool

    @functools.cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """All examples, client by client. Bytes and ragged rows are in object arrays."""
        file = np.load(self.folder / f"{self.data}.npz")
        columns = {key[7:]: file[key] for key in file if key.startswith("values.")}
        for key in [key for key in columns if f"ends.{key}" in file]:
            rows = np.split(columns[key], file[f"ends.{key}"][:-1])
            is_bytes = columns[key].dtype == np.uint8
            columns[key] = np.fromiter((r.tobytes() if is_bytes else r for r in rows), object)
        return columns

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.load(self.folder / f"{self.data}.npz")["sizes"]

    @functools.cached_property
    def ids(self) -> list[str]:
        return [f"c{index:05}" for index in range(len(self.sizes))]

    @functools.cached_property
    def clients(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            client: {key: column[end - size : end] for key, column in self.columns.items()}
            for client, size, end in zip(self.ids, self.sizes, self.sizes.cumsum(), strict=True)
        }

    @property
    def batch_size(self) -> int:
        return FEDERATIONS[self.data].batch_size

    @property
    def num_partitions(self) -> int:
        return 10 if self.quick else 1000

    def sample(self, rounds: int, size: int) -> list[list[str]]:
        """Returns each round's clients, which are the same for every contender."""
        orders = [np.random.RandomState(r).permutation(len(self.ids)) for r in range(rounds)]
        return [
            [self.ids[i] for i in order[:size]] for order in orders[: 2 if self.quick else None]
        ]

    def file(self, suffix: str, write: Callable[[str], object]) -> str:
        """Returns the path of this input in some format, calling `write(path)` the first time."""
        path = self.folder / f"{self.data}.{suffix}"
        if not path.exists():
            write(str(path))
        return str(path)


def evict(path: str) -> None:
    """Drops a file, or a folder's files, from the page cache. They must not be mapped."""
    for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
        with open(file, "rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
