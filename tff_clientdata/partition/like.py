"""A second table, dealt to the clients of a first."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tff_clientdata.base import arguments, limits, nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.dealing import runs
from tff_clientdata.partition.distribution import Distribution
from tff_clientdata.partition.labels import encode_classes, masked


@runtime_checkable
class Clients(Protocol):
    """What `Like` needs of a `ClientData`."""

    @property
    def client_ids(self) -> Sequence[str]: ...
    @property
    def class_names(self) -> Mapping[str, Sequence[str]]: ...
    def arrays(self, client_id: str, /) -> Any: ...
    def select(self, features: Sequence[Any], /) -> "Clients": ...


class Like(Distribution):
    """Deals a separate test set to the clients of a training set, each with its own label mix.

    A client that has a tenth of a label's training examples gets a tenth of its test examples, so
    every row is used. Labels are matched by value, and `from_table` gives them any class names and
    numbers that `train` has. Every client is kept, even one whose share rounds to no rows. Making
    it reads the one feature of `train`.

    Args:
        train: The `ClientData` whose ids and label mixes to follow.
        by: The label, which has this name in both.
        drop_remainder: Whether rows with a label that `train` lacks may be left out.
        seed: Fixes which rows go where; `None` draws one.
    """

    def __init__(
        self, train: Clients, by: str, *, drop_remainder: bool = False, seed: seeds.Seed = 0
    ) -> None:
        if not isinstance(train, Clients):
            raise arguments.refusal("train", "a ClientData", train)
        ids = train.client_ids
        values = _feature_by_client(train, ids, checks.column_name("by", by))
        names = train.class_names.get(by) if isinstance(train.class_names, dict) else None
        labels = encode_classes({by: masked(np.concatenate(values), bool(names))}, by)
        width = len(labels.values)
        if len(ids) * width > limits.MAX_TABLE_CELLS:
            raise InputError(
                f"A table of {len(ids):,} clients by {width:,} labels of {by!r} is too large. "
                "Join the two tables, partition them once, and use split_examples."
            )
        cells = runs(np.array([len(own) for own in values])) * width + labels.codes
        super().__init__(
            np.bincount(cells, minlength=len(ids) * width).reshape(-1, width),
            by,
            allow_empty=True,
            drop_remainder=drop_remainder,
            client_ids=ids,
            labels=labels.values.tolist(),
            seed=seed,
        )
        self._class_names = {by: tuple(names or ())}

    @property
    def class_names(self) -> Mapping[str, tuple[str, ...]]:
        return self._class_names


def _feature_by_client(train: Clients, ids: Sequence[str], name: str) -> list[np.ndarray]:
    """Returns one feature of each client, without decoding the others."""
    paths = [path for first in ids[:1] for path, _ in nested.items(train.arrays(first))]
    names = list(map(nested.path_name, paths))
    if name not in names:
        raise InputError(f"train has no feature {name!r}; its features are {names}.")
    wanted = paths[names.index(name)]
    narrow = train.select(wanted[:1]) if wanted else train
    position = [path for path in paths if path[:1] == wanted[:1]].index(wanted)
    values = [nested.leaves(narrow.arrays(client_id))[position] for client_id in ids]
    if not any(map(len, values)):
        raise InputError("train has no examples, so it has no label mixes to follow.")
    return values
