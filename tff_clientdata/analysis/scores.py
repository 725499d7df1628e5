"""A number for each client, such as its test accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import attributes
from tff_clientdata.sources.source import Source, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

Scores = Sequence[float] | np.ndarray | Mapping[Any, float]


def checked(source: Source, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the clients that have a score, and their scores as float64."""
    positions = source.all_positions()
    if isinstance(scores, Mapping):
        positions, scores = source.ids.positions(list(scores)), list(scores.values())
    elif hasattr(scores, "items"):  # A pandas Series may be in another order.
        scores = attributes.to_array(attributes.column_of("scores", scores, source.ids))
    try:
        values = np.array(scores, np.float64)
    except (TypeError, ValueError):
        raise arguments.refusal("scores", "a number for each client", scores) from None
    if values.shape != positions.shape:
        raise InputError(
            f"scores has the shape {values.shape}, but there are {len(positions):,} clients. Give "
            "one for each, in the order of client_ids, or {id: score} for some of them."
        )
    if np.isinf(values).any():
        client_id = source.ids.at(positions[np.isinf(values).argmax()])
        raise InputError(
            f"The score of client {client_id!r} is infinite. Clip it, or leave it out."
        )
    if (is_unscored := np.isnan(values)).all():
        raise InputError("No client has a score: there are none, or all are NaN.")
    return positions[~is_unscored], values[~is_unscored]


def score_percentiles(
    data: ClientData,
    scores: Scores,
    percentiles: Sequence[float] = (0, 10, 25, 50, 75, 90, 100),
    *,
    weighted: bool = False,
) -> dict[float, float]:
    """Returns `{percentile: score}` over clients, which shows the tail that a mean hides.

    Args:
        data: The clients.
        scores: One for each, in the order of `client_ids`, or `{id: score}` for some of them.
            Clients whose score is NaN, as an empty one's may be, are left out.
        percentiles: From 0 to 100. They are interpolated, as by `np.percentile`.
        weighted: Whether a client counts once for each of its examples. The result is then the
            lowest score with at least that share of the examples at or below it.
    """
    source = source_of(data)
    positions, values = checked(source, scores)
    if np.ndim(percentiles) != 1:
        raise arguments.refusal("percentiles", "a list of numbers", percentiles)
    wanted = np.array([arguments.number("A percentile", own, 0, 100) for own in percentiles])
    if not arguments.flag("weighted", weighted):
        return dict(zip(percentiles, np.percentile(values, wanted).tolist(), strict=True))
    order = values.argsort()
    below = source.sizes(positions[order]).cumsum()
    if not below[-1]:
        raise InputError("The clients with a score have no examples to be weighted by.")
    found = values[order[below.searchsorted(np.maximum(wanted * below[-1] / 100, 1))]]
    return dict(zip(percentiles, found.tolist(), strict=True))
