"""LEAF's JSON files: `user_data` maps each user to parallel lists, `x` and `y`."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import batched
from tff_clientdata.ingest import by_client
from tff_clientdata.ingest.json_stream import JsonStream

_OBJECT_BYTES_PER_CHARACTER = 8
Facts = dict[str, dict[str, Any]]
"""The entries that are no list of examples: by their name, and then by user."""
_Types = dict[nested.Path, pa.Schema]  # What each feature has held so far.


def read(
    files: Sequence[str], budget: int, origin: dict[str, Any], facts: Facts
) -> Iterator[by_client.Group]:
    """Yields the users of the files. It fills `facts`, and puts any `hierarchies` in `origin`."""
    homes: dict[str, str] = {}
    types: _Types = {}
    for file in files:
        try:
            with open(file, encoding="utf-8-sig") as text:
                stream = JsonStream(text, budget)
                header = yield from _file(stream, file, homes, types, budget, facts)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} is cut short, or is not LEAF's JSON. {error}.") from error
        if "user_data" not in header:
            raise InputError(f"{file} has the keys {list(header)[:10]}, not LEAF's 'user_data'.")
        users = [str(user) for user in _listed(header, "users")]
        if absent := [user for user in users if user not in homes]:
            raise InputError(f"{file} lists the user {absent[0]!r}, but has no user_data for it.")
        if hierarchies := _listed(header, "hierarchies"):
            origin.setdefault("hierarchies", {}).update(zip(users, hierarchies, strict=False))


def _listed(header: dict[str, Any], key: str) -> list[Any]:
    return header[key] if isinstance(header.get(key), list) else []


def _file(
    stream: JsonStream, file: str, homes: dict[str, str], types: _Types, budget: int, facts: Facts
) -> Generator[by_client.Group, None, dict[str, Any]]:
    """Yields a file's users, and returns its other entries."""
    header: dict[str, Any] = {}
    for key in stream.keys():  # noqa: SIM118
        header[key] = None if key == "user_data" else stream.value()
        if key == "user_data":
            for users in batched(_users(stream, file, homes), lambda user: user[2], budget):
                lists = [(user, _lists(file, user, data, facts)) for user, data, _ in users]
                yield from _groups(file, lists, types)
    if stream.peek():
        raise ValueError(f"More follows the object: character {stream.position:,}")
    return header


def _users(stream: JsonStream, file: str, homes: dict[str, str]) -> Iterator[tuple[str, Any, int]]:
    """Yields each user, its entries, and about their bytes. `homes` notes each user's file."""
    for user in stream.keys():  # noqa: SIM118
        if user in homes:
            raise InputError(
                f"The user {user!r} is in {homes[user]} and again in {file}. Import one split "
                "at a time, or give each user its own id."
            )
        homes[user], start = file, stream.position
        yield user, stream.value(), (stream.position - start) * _OBJECT_BYTES_PER_CHARACTER


def _groups(file: str, users: list[tuple[str, Any]], types: _Types) -> Iterator[by_client.Group]:
    """Converts users together or, if they do not go together, in halves, down to the culprit."""
    where = by_client.where(file, users[0][0])
    lists = [own for _, own in users]
    sizes = [
        by_client.num_examples({(key,): len(own[key]) for key in own}, file, user)
        for (user, _), own in zip(users, lists, strict=True)
    ]
    filled = list(itertools.compress(lists, sizes))
    columns: dict[nested.Path, pa.Array] = {}
    try:
        ids = [user.encode().decode() for user, _ in users]  # JSON can spell half a character.
        for key in dict.fromkeys(itertools.chain.from_iterable(filled)):
            values = pa.array(list(itertools.chain.from_iterable(own[key] for own in filled)))
            columns.update(_columns((key,), values))
        for path, column in columns.items():  # A table would make text of numbers beside text.
            own = pa.schema({nested.path_name(path): column.type})
            types[path] = pa.unify_schemas(
                [types.get(path, own), own], promote_options="permissive"
            )
    except (pa.ArrowException, ValueError, OverflowError, KeyError) as error:
        if len(users) == 1:
            raise InputError(
                f"The examples of {where} cannot be held exactly ({error}). A feature needs "
                "values of one kind, with no null, and integers within 64 bits."
            ) from error
        yield from _groups(file, users[: len(users) // 2], types)
        yield from _groups(file, users[len(users) // 2 :], types)
    else:
        yield by_client.ClientSizes(where, ids, sizes), columns


def _lists(file: str, user: str, data: Any, facts: Facts) -> dict[str, list[Any]]:
    """Returns the entries of a user that have a value per example, and notes the others."""
    if not isinstance(data, dict):
        raise InputError(f"Expected an object with 'x' and 'y' as {by_client.where(file, user)}.")
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    for key, value in data.items():
        if key not in lists and key != "raw":  # That is the text the examples came from.
            if key in ("x", "y"):
                raise InputError(f"'x' and 'y' of {by_client.where(file, user)} must be lists.")
            facts.setdefault(key, {})[user] = value
    return lists


def _columns(
    path: nested.Path, values: pa.Array, depth: int = 0
) -> Iterator[tuple[nested.Path, pa.Array]]:
    """Yields each field of some values as a column of its own, in all the lists that it is in."""
    if values.null_count:
        raise ValueError(f"{nested.path_name(path)!r} has a missing value")
    if depth > limits.MAX_NESTING:
        raise ValueError(f"they are nested over {limits.MAX_NESTING} levels deep")
    if pa.types.is_struct(values.type):
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _columns((*path, field.name), child, depth + 1)
    elif pa.types.is_list(values.type):
        for own, items in _columns(path, values.values, depth + 1):
            yield own, pa.ListArray.from_arrays(values.offsets, items)
    else:
        yield path, values
