"""The JSON file in which a partition is shared: row numbers, and the fingerprint that they give."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.files import staging
from tff_clientdata.partition import checks
from tff_clientdata.partition.indices import Indices

_FORMAT, _VERSION = "tff_clientdata partition", 1


class Published(Indices):
    """Rebuilds the clients in a file from `export.to_partition`, in their order, and checks them.

    If the result does not have the file's fingerprint, the import fails and nothing is written. A
    plain JSON object of `{id: [rows]}` is read too; it has no fingerprint to check.

    Args:
        path: The file.

    Attributes:
        fingerprint: That of the data that were exported, or `None`.
        features: The dtype and shape of each of their features, by name.
        client_ids: Their clients, in order.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = os.path.basename(path := staging.local(path, "Download it first."))
        try:
            with open(path, "rb") as file:
                body = json.load(file, object_pairs_hook=_distinct_keys)
        except FileNotFoundError:
            raise MissingFileError(f"There is no partition file at {path}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is no partition's JSON file, or is cut short: {error}"
            ) from None
        if not isinstance(body, dict) or body.get("format") != _FORMAT:
            body = {"version": _VERSION, "clients": body}
        elif not isinstance(body.get("fingerprint"), str):
            raise InputError(f"{path} has lost its fingerprint. Export the partition again.")
        if body.get("version") != _VERSION:
            raise InputError(
                f"{path} has a format that this release lacks: upgrade tff_clientdata."
            )
        try:
            super().__init__(body.get("clients", {}))
        except ValueError as error:
            raise InputError(f"{path} does not list each client's rows. {error}") from None
        self.fingerprint: str | None = body.get("fingerprint")
        self.features: dict[str, str] = body.get("features", {})
        self.client_ids = list(self._ids)
        self._class_names = {name: tuple(own) for name, own in body.get("class_names", {}).items()}

    @property
    def class_names(self) -> Mapping[str, tuple[str, ...]]:
        return self._class_names

    def describe(self) -> dict[str, Any]:
        record = super().describe()
        return record | {"parameters": record["parameters"] | {"fingerprint": self.fingerprint}}

    def check(self, fingerprint: str, features: Mapping[str, str]) -> None:
        """Raises `InputError`, with the likely cause, unless these are the exported data."""
        if fingerprint == self.fingerprint:
            return
        cause = "Some values differ, so this is another table, or its rows are in another order."
        if features != self.features:
            cause = (
                f"They had the features {self.features}, and these are {dict(features)}. Read the "
                "table with the same columns= and dtypes=."
            )
        raise InputError(
            f"The rebuilt clients do not have the fingerprint in {self._name}. {cause} To use its "
            "row numbers on other data, pass partition.Indices(json.load(file)['clients'])."
        )


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    checks.distinct("The file", [key for key, _ in pairs])
    return dict(pairs)


def to_text(rows: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> str:
    """Returns the file of a partition, with a line for each fact and for each client."""

    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    head = {"format": _FORMAT, "version": _VERSION, **facts}
    lines = "".join(f"{compact(key)}: {compact(value)},\n" for key, value in head.items())
    clients = ",\n".join(f" {compact(i)}: {compact(own.tolist())}" for i, own in rows.items())
    return f'{{\n{lines}"clients": {{\n{clients}\n}}\n}}\n'
