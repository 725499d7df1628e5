"""Resolves a choice of fields against a descriptor, into plain data that pickles and hashes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.protos import schema


@dataclasses.dataclass(frozen=True)
class FieldPlan:
    """How to finish one field after `decode_proto` has read it."""

    path: str
    repeated: bool
    utf8: bool
    closed_values: tuple[int, ...]
    default: float | str | bytes | None  # None where the zero that the op supplies is right.
    group_tag_bytes: int
    map_entry: MessagePlan | None = None
    message: MessagePlan | None = None


@dataclasses.dataclass(frozen=True)
class MessagePlan:
    """How to read one level of a message.

    Attributes:
        layout: The op that reads `fields`, in their order.
        numbers: The op that finds length-delimited values in the singular numeric fields.
        number_paths: The paths of those fields.
        fields: The chosen fields, and the members of the chosen oneofs.
        outputs: Each output's name, with its index in `fields` or, for a oneof, the name and
            index of each member.
    """

    layout: schema.DecodeArguments
    numbers: schema.DecodeArguments
    number_paths: tuple[str, ...]
    fields: tuple[FieldPlan, ...]
    outputs: tuple[tuple[str, int | tuple[tuple[str, int], ...]], ...]


def plan(descriptor: Any, paths: Sequence[str] | None) -> MessagePlan:
    """Plans the reading of the dotted `paths` of a message, or of everything for `None`."""
    return _message(descriptor, paths, "", (), itertools.count(1))


def _message(
    descriptor: Any,
    paths: Sequence[str] | None,
    prefix: str,
    enclosing: tuple[str | None, ...],
    counter: Iterator[int],
) -> MessagePlan:
    """`enclosing` has an item per outer level: its type if that is read whole, else `None`."""
    if paths is None and descriptor.full_name in enclosing:
        raise InputError(
            f"{prefix[:-1]!r} makes {descriptor.full_name} recursive, so it has no fixed "
            "structure. Pass fields= with the dotted path of each field to read."
        )
    if len(enclosing) >= limits.MAX_NESTING:
        raise InputError(
            f"{prefix[:-1]!r} is nested more than {limits.MAX_NESTING} levels deep. "
            "Pass fields= with shorter paths."
        )
    if descriptor.GetOptions().message_set_wire_format:
        raise InputError(
            f"{descriptor.full_name} has the MessageSet wire format, which TensorFlow cannot "
            "read. Pass fields= without it."
        )
    enclosing += (descriptor.full_name if paths is None else None,)
    known = schema.fields_of(descriptor)
    chosen = dict.fromkeys(known) if paths is None else _choose(descriptor, paths, prefix)
    oneofs = {n: descriptor.oneofs_by_name[n].fields for n in chosen if n not in known}
    members = [field.name for fields in oneofs.values() for field in fields]
    read = {name: known[name] for name in [*chosen, *members] if name in known}
    position = {name: index for index, name in enumerate(read)}

    plans = []
    for name, field in read.items():
        if next(counter) > limits.MAX_FEATURES:
            raise InputError(
                f"The message has more than {limits.MAX_FEATURES:,} fields once nested ones are "
                "counted. Pass fields= with those to read."
            )
        step = _field(field, prefix + name)
        inner = field.message_type
        if inner is not None and name in chosen:
            where = (f"{prefix}{name}.", enclosing, counter)
            step = dataclasses.replace(step, message=_message(inner, chosen[name], *where))
            if inner.GetOptions().map_entry:
                # The key, and a closed enum as the value, decide which entries count.
                closed = schema.closed_values(inner.fields_by_name["value"])
                entry = _message(inner, ["key", "value"] if closed else ["key"], *where)
                step = dataclasses.replace(step, map_entry=entry)
        plans.append(step)

    numbers = {
        prefix + name: field
        for name, field in read.items()
        if not schema.is_repeated(field) and field.type not in schema.LENGTH_DELIMITED
    }
    which = {n: tuple((f.name, position[f.name]) for f in fields) for n, fields in oneofs.items()}
    return MessagePlan(
        layout=schema.flat(list(read.values())),
        numbers=schema.as_bytes(list(numbers.values())),
        number_paths=tuple(numbers),
        fields=tuple(plans),
        outputs=tuple((n, which[n] if n in which else position[n]) for n in chosen),
    )


def _field(field: Any, path: str) -> FieldPlan:
    repeated, closed = schema.is_repeated(field), schema.closed_values(field)
    # Declared defaults are not left to the op: TensorFlow 2.14 cuts unsigned and binary ones short.
    declared = field.has_default_value and repr(field.default_value) != "0.0"
    tag_bytes = ((field.number << 3).bit_length() + 6) // 7
    return FieldPlan(
        path=path,
        repeated=repeated,
        utf8=schema.needs_utf8(field),
        closed_values=closed,
        default=field.default_value if not repeated and (closed or declared) else None,
        group_tag_bytes=tag_bytes if field.type == schema.Field.TYPE_GROUP else 0,
    )


def _choose(descriptor: Any, paths: Sequence[str], prefix: str) -> dict[str, Any]:
    """Groups paths by their first name: the rest of each, or `None` for the whole field."""
    known = schema.fields_of(descriptor)
    names = [*known, *descriptor.oneofs_by_name]
    chosen: dict[str, Any] = {}
    for path in paths:
        # An extension's name has dots of its own, so the longest match wins.
        name = max((n for n in names if f"{path}.".startswith(f"{n}.")), key=len, default=None)
        if name is None:
            raise InputError(
                f"fields has {prefix + path!r}, but {descriptor.full_name} has no such field. "
                f"Choose from {names}; an extension is known once its module is imported."
            )
        if name == path:
            chosen[name] = None
        elif name not in known or known[name].message_type is None:
            raise InputError(
                f"fields has {prefix + path!r}, but {prefix + name!r} is not a message. "
                "End the path there."
            )
        elif chosen.setdefault(name, []) is not None:
            chosen[name].append(path[len(name) + 1 :])
    return chosen
