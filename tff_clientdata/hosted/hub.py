"""Datasets on the Hugging Face hub, which the `datasets` library downloads."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import pathlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging

from tff_clientdata import partition
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import DownloadError, InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.base import ArrowClientData, ClientData
from tff_clientdata.clientdata.loading import load_or_build
from tff_clientdata.files import cache, staging
from tff_clientdata.hosted import download
from tff_clientdata.importers.tables import DescribedTable, from_table
from tff_clientdata.partition.base import ByColumn
from tff_clientdata.partition.dealing import proportional_sizes

CLIENT_COLUMNS = {
    "apple/flair": "user_id",
    "cohereforai/aya_dataset": "user_id",
    "flwrlabs/ambient-acoustic-context": "speaker_id",
    "flwrlabs/celeba": "celeb_id",
    "flwrlabs/fed-isic2019": "center",
    "flwrlabs/femnist": "writer_id",
    "flwrlabs/pacs": "domain",
    "flwrlabs/shakespeare": "character_id",
    "flwrlabs/ucf101": "video_id",
    "openassistant/oasst2": "user_id",
    "sentiment140": "user",
    "stanfordnlp/sentiment140": "user",
}

_COMMIT = re.compile(r"[0-9a-f]{40}")
_PARTIAL = re.compile(r"(^|/)partial(-[^/]*)?/")


def from_hub(
    name: str | os.PathLike[str],
    client_column: str | None = None,
    *,
    partitioner: partition.Partitioner | Callable[..., Any] | None = None,
    revision: str | None = None,
    config: str | None = None,
    splits: Sequence[str] | None = None,
    label: str | None = None,
    cache_dir: download.CacheDir = None,
    **reading: Any,
) -> dict[str, ArrowClientData]:
    """Returns the clients of each split of a Hugging Face dataset, converting it once.

    A partitioner makes the clients of `train`. Every other split is dealt to the same clients with
    `partition.Like` or, where there is no label, in proportion to their sizes. Each `origin` has
    the commit as its `revision`. Stores of a function of yours, which may change, are temporary.

    Args:
        name: A dataset such as `"flwrlabs/femnist"`, or a local folder in the hub's layout.
        client_column: The column of ids. It is known for the well-known federated datasets.
        partitioner: What makes the clients, in place of `client_column`.
        revision: A commit, branch or tag; by default the newest commit. With a commit, converted
            data open without the network.
        config: One of the dataset's configurations, if it has several.
        splits: The splits to return; by default all.
        label: What the other splits are matched by. By default it is the partitioner's `by`, or
            else the only `ClassLabel`.
        cache_dir: Where stores are kept; by default `TFF_CLIENTDATA_CACHE`, or
            `~/.cache/tff_clientdata`. Downloads go to the cache of `datasets`.
        **reading: Arguments of `from_table`, such as `columns` and `dtypes`.

    Raises:
        InputError: If the clients are not specified, or the files hold only part of a split.
        DownloadError: If the hub cannot be reached, and the data are not converted yet.
    """
    if unknown := reading.keys() & {"path", "overwrite"}:
        raise TypeError(f"from_hub() takes no {min(unknown)}=. Pass cache_dir=, or save a split.")
    if isinstance(splits, str):
        raise arguments.refusal("splits", "a list of names", splits)
    if partitioner is None:
        client_column = _known_client_column(name) if client_column is None else client_column
        if label is not None:
            raise InputError("label= goes with partitioner=. Remove it.")
    elif client_column is not None:
        raise InputError("Pass one of client_column= and partitioner=, not both.")
    splitter = None if partitioner is None else partition.as_partitioner(partitioner)
    root = download.cache_root(cache_dir, cache.root()) / "hub"
    hub = _Repository(name, revision, config, root)
    settings = [client_column, splitter and splitter.describe(), label, reading]
    folder = hub.folder / _key(settings) if _is_described_in_full(splitter) else None

    def convert(split: str, path: pathlib.Path | None) -> ArrowClientData:
        table, own = hub.table(split), splitter
        try:
            if splitter and split != (train := _training_split(hub.split_names())):
                own = _matching(load(train), table.table, splitter, label)
            return from_table(table, client_column, partitioner=own, path=path, **reading)
        except InputError as error:
            raise InputError(
                f"In the split {split!r} of {name}: {error} from_hub takes splits= to leave "
                "a split out, and label= to match the splits by another column."
            ) from error

    @functools.cache
    def load(split: str) -> ArrowClientData:
        if folder is None:
            return convert(split, None)
        path = folder / f"{_key(split)}.clients"
        return load_or_build(path, lambda: convert(split, path))

    available = hub.split_names()
    wanted = available if splits is None else splits
    return {split: load(arguments.choice("splits", split, available)) for split in wanted}


class _Repository:
    """One version of a dataset. Nothing is downloaded until a table or a new fact is needed.

    Attributes:
        folder: Where what is made of this version is kept.
    """

    def __init__(self, name: Any, revision: str | None, config: str | None, root: pathlib.Path):
        self._is_local = os.path.isdir(path := os.path.expanduser(name))
        self._name = os.path.abspath(path) if self._is_local else os.fspath(name)
        self._config = config
        self._tables: Any = None
        self._commit: str | None
        version: object
        if not self._is_local:
            version = self._commit = _commit_of(self._name, revision, root / "revisions")
        elif revision is not None:
            raise InputError(f"{name} is a local folder, which has no revisions. Remove revision=.")
        else:
            version, last = _files_of(self._name), os.path.basename(self._name)
            self._commit = last if _COMMIT.fullmatch(last) else None  # The hub's cache names it so.
        self.folder = root / _key([self._name, version, config])

    def split_names(self) -> list[str]:
        """Returns the names of the splits."""
        listed = self.folder / "splits.json"
        if not listed.is_file():
            _remember(listed, json.dumps(list(self._loaded())))
        return json.loads(listed.read_text())

    def table(self, split: str) -> DescribedTable:
        """Returns a split as a `datasets.Dataset`, with where it came from."""
        table = self._loaded()[split]
        for column, feature in table.features.items():
            if type(feature).__name__ in ("Audio", "Video"):  # These are kept as their files.
                table = table.cast_column(column, dataclasses.replace(feature, decode=False))
        name = os.path.basename(self._name) if self._is_local else self._name
        facts = {"name": name, "revision": self._commit, "config": self._config, "split": split}
        return DescribedTable(table, {"source": "hub", **facts})

    def _loaded(self) -> Any:
        if self._tables is None:
            revision = None if self._is_local else self._commit
            datasets = require("datasets", "hub")
            builder = datasets.load_dataset_builder(self._name, self._config, revision=revision)
            if not (files := builder.config.data_files):
                # Without the hub, `datasets` falls back on whatever version it has cached.
                raise DownloadError(
                    f"The files of {self._name} at {self._commit} cannot be listed. Connect to the "
                    "hub once, or pass a local folder that holds them."
                )
            for split, file in ((split, file) for split, own in files.items() for file in own):
                if _PARTIAL.search(file.replace(os.sep, "/").rpartition(self._prefix)[2]):
                    raise InputError(
                        f"The split {str(split)!r} of {self._name} is a partial conversion, which "
                        "stops at 5 GB. Load the original files, from the main branch."
                    )
            builder.download_and_prepare()
            self._tables = builder.as_dataset()
        return self._tables

    @property
    def _prefix(self) -> str:
        """What comes just before a file's path in the repository."""
        return os.path.basename(self._name) + "/" if self._is_local else f"@{self._commit}/"


def _key(settings: Any) -> str:
    return f"{seeds.derive(0, json.dumps(settings, sort_keys=True, default=repr)):032x}"


def _remember(path: pathlib.Path, text: str) -> None:
    with download.writing_in(path.parent), staging.workspace(str(path), wait=True) as scratch:
        (draft := pathlib.Path(scratch, "new")).write_text(text)
        staging.publish(str(draft), str(path))


def _files_of(folder: str) -> list[Any]:
    """Returns what changes when a local dataset does."""
    root = pathlib.Path(folder)
    paths = (path for path in sorted(root.rglob("*")) if path.is_file())
    shown = (p for p in paths if not any(part[0] == "." for part in p.relative_to(root).parts))
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in shown]


def _commit_of(name: str, revision: str | None, folder: pathlib.Path) -> str:
    """Returns the commit that a revision names now or, without the hub, when it last answered."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    api, last = require("huggingface_hub", "hub").HfApi(), folder / _key([name, revision])
    try:
        if os.environ.get("HF_DATASETS_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            raise ConnectionError("HF_DATASETS_OFFLINE is set")  # `HfApi` would ignore it.
        commit = api.dataset_info(name, revision=revision).sha
    except Exception as error:  # Its HTTP client has exceptions of its own.
        if not last.is_file():
            raise DownloadError(
                f"{name} is no local folder, and the hub did not give it ({error}). Check the "
                "name, the revision and the connection."
            ) from error
        logging.warning("The hub did not answer, so %s stays at %s.", name, last.read_text())
        return last.read_text()
    if not last.is_file() or last.read_text() != commit:
        _remember(last, commit)
    return commit


def _known_client_column(name: Any) -> str:
    # A local copy ends in the dataset's name, or is `datasets--<owner>--<name>/snapshots/<commit>`.
    parts = pathlib.PurePath(os.fspath(name).lower().replace("--", "/")).parts
    parts = parts[:-2] if parts[-2:-1] == ("snapshots",) else parts
    for known, column in CLIENT_COLUMNS.items():
        is_copy = os.path.isdir(os.path.expanduser(name)) and parts[-1:] == (known.split("/")[-1],)
        if is_copy or "/".join(parts) == known:
            return column
    raise InputError(
        f"The client column of {name} is not known. Pass client_column=, or partitioner=, such as "
        "partition.IID(10)."
    )


def _is_described_in_full(partitioner: partition.Partitioner | None) -> bool:
    """Tells whether equal descriptions mean equal clients, as they do if no user's code runs."""
    if partitioner is None:
        return True
    is_own = type(partitioner).__module__.startswith(partition.__name__)
    return is_own and not any(map(callable, vars(partitioner).values()))


def _training_split(names: list[str]) -> str:
    if "train" not in names and len(names) > 1:
        raise InputError(
            f"None of the splits {names} is called 'train'. Load one with datasets.load_dataset, "
            "and pass it to from_table."
        )
    return "train" if "train" in names else names[0]


def _matching(
    train: ClientData, table: Any, partitioner: partition.Partitioner, label: str | None
) -> partition.Partitioner:
    """Returns what deals another split to the clients of `train`."""
    features: Mapping[str, Any] = table.features
    classes = [name for name, own in features.items() if type(own).__name__ == "ClassLabel"]
    seed = partitioner.describe().get("seed") or 0
    if label is None and isinstance(partitioner, ByColumn):
        label = partitioner.by
    if label := label or (classes[0] if len(classes) == 1 else None):
        return partition.Like(train, label, seed=seed)
    bounds = offsets_of(proportional_sizes(len(table), train.client_sizes()))[1:-1]
    rows = np.split(seeds.generator(seed, "hub").permutation(len(table)), bounds)
    return partition.Indices(dict(zip(train.client_ids, map(np.sort, rows), strict=True)))
