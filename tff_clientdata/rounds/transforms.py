"""Calling a user's `transform` with the arguments that it asks for."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Transform = Callable[..., Any]


class Turn(NamedTuple):
    """One client's part in one round: what a transform may ask for beside the batch."""

    rng: np.random.Generator
    client_id: Any
    round_num: int


Step = Callable[[Any, Turn], Any]


def as_step(transform: Transform) -> Step:
    """Returns a transform as a function of a batch and a `Turn`.

    It gets the fields that it names. Under any other name, its second argument is the generator.
    """
    try:
        parameters = [*inspect.signature(transform).parameters.values()]
    except ValueError:  # Some compiled functions have no signature.
        return lambda batch, turn: transform(batch, turn.rng)
    given = getattr(transform, "keywords", {})  # What a `functools.partial` has fixed stays so.
    names = [
        own.name
        for own in parameters[1:]
        if own.name in Turn._fields and own.name not in given and own.kind != own.POSITIONAL_ONLY
    ]
    takes_rng = "rng" not in names and any(
        own.kind == own.VAR_POSITIONAL
        or (place == 1 and own.kind < own.KEYWORD_ONLY and own.name not in names)
        for place, own in enumerate(parameters[:2])
    )

    def step(batch: Any, turn: Turn) -> Any:
        named = {name: getattr(turn, name) for name in names}
        return transform(batch, turn.rng, **named) if takes_rng else transform(batch, **named)

    return step
