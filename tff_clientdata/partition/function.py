"""A user's own function as a partitioner."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, Columns, Partitioner, Seeded, named
from tff_clientdata.partition.labels import encode

_SUPPLIED = ("num_rows", "rng")


@dataclasses.dataclass(frozen=True)
class Function(Seeded):
    """Calls a function once, on whole columns, to get every row's client.

    A vectorised form of the key function in Charles et al., "Towards Federated Foundation Models:
    Scalable Dataset Pipelines for Group-Structured Learning" (2023).

    Attributes:
        fn: Takes a NumPy array for each column, with text as `str`, and returns an integer or a
            text for each row. That key's own text is the client's id. `None`, or a masked value,
            leaves the row out. A parameter named `num_rows` receives the number of rows, and one
            named `rng` a `np.random.Generator` made from `seed`.
        by: The column or columns to pass, in order. By default, those that the function's
            required parameters are named after.
        seed: Seeds `rng`; `None` draws one.
    """

    fn: Callable[..., Any]
    by: str | Sequence[str] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.by or ()))

    def _checked(self) -> dict[str, Any]:
        if not callable(self.fn):
            raise arguments.refusal("fn", "a function", self.fn)
        by = self.by
        if by is None:
            by = [
                name
                for name, p in _parameters(self.fn).items()
                if p.default is p.empty
                and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
                and name not in _SUPPLIED
            ]
        names = by if isinstance(by, list | tuple) else [by]
        names = tuple(checks.column_name("by", name) for name in names)
        if _parameters(self.fn):
            args, kwargs = _arguments(self.fn, list(names), dict.fromkeys(_SUPPLIED))
            try:
                inspect.signature(self.fn).bind(*args, **kwargs)
            except TypeError as error:
                raise InputError(
                    f"fn cannot be called with the columns by={names}: {error}. "
                    "Give it one parameter for each."
                ) from None
        return {"by": names}

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        arrays = [_for_user(columns[name]) for name in self.by or ()]
        args, kwargs = _arguments(self.fn, arrays, {"num_rows": num_rows, "rng": rng})
        return _from_keys(self.fn(*args, **kwargs), num_rows)


def as_partitioner(partitioner: Partitioner | Callable[..., Any]) -> Partitioner:
    """Returns a `Partitioner` as it is, and a plain function as a `Function`.

    Raises:
        TypeError: For anything else.
    """
    if isinstance(partitioner, Partitioner):
        return partitioner
    if callable(partitioner) and not isinstance(partitioner, type):
        return Function(partitioner)
    raise TypeError(
        "partitioner must be a Partitioner object, such as partition.IID(10), or a function from "
        f"columns to client keys, not {partitioner!r}."
    )


def _parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(fn).parameters)
    except ValueError:  # Some compiled functions have no signature.
        return {}


def _arguments(
    fn: Callable[..., Any], columns: list[Any], supplied: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Fills the parameters named in `supplied` from it, and the others with columns, in order."""
    args: list[Any] = []
    kwargs, waiting = {}, list(columns)
    by_keyword = False
    for name, p in _parameters(fn).items():
        if p.kind is p.VAR_POSITIONAL:
            args, waiting = args + waiting, []
        elif p.kind is not p.VAR_KEYWORD and (name in supplied or waiting):
            value = supplied[name] if name in supplied else waiting.pop(0)
            if by_keyword or p.kind is p.KEYWORD_ONLY:
                kwargs[name] = value
            else:
                args.append(value)
        else:
            by_keyword = True
    return args + waiting, kwargs


def _for_user(column: np.ndarray) -> np.ndarray:
    """Returns a read-only view, so that the function cannot change the examples."""
    if column.dtype.kind in "OS" and isinstance(column.flat[0], bytes):
        with contextlib.suppress(UnicodeDecodeError):  # Binary values, such as images, stay bytes.
            texts = [v.decode() if isinstance(v, bytes) else v for v in column.ravel().tolist()]
            column = np.array(texts, object).reshape(column.shape)
    view = column.view()
    view.flags.writeable = False
    return view


def _from_keys(result: Any, num_rows: int) -> Assignment:
    what = "The partition function's result"
    keys = np.array(result, object) if isinstance(result, list | tuple) else np.asanyarray(result)
    if keys.shape not in ((num_rows,), (num_rows, 1)):
        raise InputError(
            f"{what} has shape {keys.shape}. It is called once, on whole columns: return one key "
            f"for each of the {num_rows} rows."
        )
    kept = ~np.ma.getmaskarray(keys).ravel()
    keys = np.asarray(keys).ravel()
    if keys.dtype == object:
        kept &= np.fromiter((key is not None for key in keys), bool, num_rows)
    if not kept.any():
        raise InputError(f"{what} leaves out every row. Return a key for at least one.")
    labels = encode(keys[kept], what)
    ids = checks.client_ids(what, labels.values)
    if "" in ids:
        raise InputError(
            f"{what} has empty text, which is how a missing value reads. Return a name for such "
            "rows, or None to leave them out."
        )
    clients = np.full(num_rows, -1, np.int32)
    clients[kept] = labels.codes
    return named(ids, clients)
