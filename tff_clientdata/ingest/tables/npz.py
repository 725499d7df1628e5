"""NumPy's `.npz` archives, in which each array is a column. Pickles in them are never loaded."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import arrays
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Span
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the archive as one chunk."""
    try:
        with np.load(file.path) as archive:
            table = {name: archive[name] if keep(name) else None for name in archive.files}
        (chunk,) = arrays.read(table, options, keep)
    except InputError as error:
        raise InputError(f"{file.path} is not a table. {error}") from error
    except ValueError as error:
        raise InputError(
            f"{file.path} cannot be read: {error}. A pickle can run any code: if you trust the "
            "file, load it yourself and pass a dict of its arrays."
        ) from error
    yield dataclasses.replace(chunk, spans=[Span(file.path, 0, len(chunk))])
