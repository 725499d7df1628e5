"""Sharing a partition without its data."""

from __future__ import annotations

import os
import pathlib
from typing import TYPE_CHECKING

from tff_clientdata.base.errors import InputError
from tff_clientdata.export.tables import staged_file
from tff_clientdata.partition import published
from tff_clientdata.sources import fingerprints, origins, partitioned
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

# These steps keep each example's row, but not what the table holds in it.
_CHANGE_EXAMPLES = "with_features encode rename zip label_noise feature_noise rotation".split()  # noqa: SIM905


def to_partition(
    data: ClientData, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Writes a small JSON file with each client's `source_rows`, and the data's `fingerprint`.

    Whoever has the same table gets the same clients from `partition.Published(path)`. The file
    also lists the features and the `steps` of the origin, and holds no example.

    Args:
        data: Partitioned data, or a split or subset of them, whose examples are still the table's.
        path: The file.
        overwrite: Whether to replace a file at `path`.
    """
    source = source_of(data)
    rows, steps = partitioned.rows_by_client(source), origins.steps(source.origin)
    every = list(origins.all_steps(steps))
    for step in every[len(origins.until_partitioned(steps)) :]:
        if step["step"] in _CHANGE_EXAMPLES:
            raise InputError(
                f"The step {step['step']} changed the examples, so row numbers would not rebuild "
                "them. Export the data from before it, and repeat the step on the rebuilt clients."
            )
    with staged_file(path, overwrite) as file:
        by_text = dict(zip(source.ids.text().to_pylist(), rows.values(), strict=True))
        facts = {
            "fingerprint": fingerprints.fingerprint(source),
            "features": partitioned.feature_types(source),
            "class_names": data.class_names,
            "steps": steps,
        }
        text = published.to_text(by_text, facts)
        pathlib.Path(file).write_bytes(text.encode())
