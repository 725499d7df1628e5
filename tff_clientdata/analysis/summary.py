"""What `stats.summarize` returns, and how it prints."""

import dataclasses
from typing import Any

import numpy as np

from tff_clientdata.analysis import text

_SHOWN_FEATURES = 30
_SHOWN_LABELS = 5


@dataclasses.dataclass(frozen=True)
class Spread:
    """A quantity over clients. Quantiles other than the median are the nearest value."""

    min: float
    p25: float
    median: float
    p75: float
    p99: float
    max: float
    mean: float
    std: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        """Returns the spread of one or more values."""
        low, p25, *upper = np.quantile(values, [0, 0.25, 0.75, 0.99, 1], method="nearest").tolist()
        p75, p99, high = upper
        median, mean, std = (float(fn(values)) for fn in (np.median, np.mean, np.std))
        return cls(low, p25, median, p75, p99, high, mean, std)

    def __str__(self) -> str:
        names = {"min": "min", "p25": "25%", "median": "median", "p75": "75%", "max": "max"}
        values = {shown: getattr(self, name) for name, shown in names.items()} | {"mean": self.mean}
        digits = 3 if self.max <= 1 else 1
        return ", ".join(
            f"{name} " + f"{value:,.{digits}f}".rstrip("0").rstrip(".")
            for name, value in values.items()
        )


@dataclasses.dataclass(frozen=True)
class LabelSummary:
    """How a label is spread over the clients that have examples.

    Attributes:
        name: The feature.
        values: Its distinct values, sorted. Text is decoded.
        counts: The number of examples with each.
        per_client: How many distinct labels a client has.
        distance: The total variation distance from a client's mix of labels to the pooled mix: 0
            if they are equal, and towards 1 as the client holds only labels that others lack.
        weighted_distance: The mean distance, with clients weighted by their examples.
        hellinger: The Hellinger distance between the same two mixes, from 0 to 1.
        jensen_shannon: Their Jensen-Shannon distance, in base 2, and so from 0 to 1.
    """

    name: str
    values: list[Any]
    counts: list[int]
    per_client: Spread
    distance: Spread
    weighted_distance: float
    hellinger: Spread
    jensen_shannon: Spread


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """A federation in a few numbers. It prints as a table.

    Attributes:
        num_clients: All clients, empty ones included.
        num_examples: Their examples.
        num_empty_clients: The clients with none.
        sizes: Examples per client.
        features: The dtype and shape of each feature, by its path.
        num_bytes: What the examples take in a store, where images stay encoded.
        label: The label's statistics; `None` without a label, or without any example.
        missing: For each feature that has NaN or empty text, how many such values; `None` if
            they were not counted.
        attributes: For each of the clients' attributes, its range or commonest values.
    """

    num_clients: int
    num_examples: int
    num_empty_clients: int
    sizes: Spread
    features: dict[str, str]
    num_bytes: int
    label: LabelSummary | None = None
    missing: dict[str, int] | None = None
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as plain data that `json.dumps` takes."""
        return dataclasses.asdict(self)

    def rows(self) -> list[list[str]]:
        """Returns the printed table, as a heading and a value for each line."""
        empty = f" ({self.num_empty_clients:,} empty)" if self.num_empty_clients else ""
        rows = [
            ["Clients", f"{self.num_clients:,}{empty}"],
            ["Examples", f"{self.num_examples:,} ({text.byte_size(self.num_bytes)})"],
            ["Examples per client", str(self.sizes)],
        ]
        gaps = {name: f", {count:,} missing" for name, count in (self.missing or {}).items()}
        described = {name: own + gaps.get(name, "") for name, own in self.features.items()}
        rows += _listed("Features", described)
        if self.missing is None:
            rows.append(["Missing values", "not counted"])
        elif gaps:
            total, where = sum(self.missing.values()), text.counted(len(gaps), "feature")
            rows.append(["Missing values", f"{total:,} in {where}"])
        rows += _listed("Attributes", self.attributes)
        if label := self.label:
            top = np.argsort(np.negative(label.counts), kind="stable")[:_SHOWN_LABELS]
            common = (f"{text.printable(label.values[i], 20)} ({label.counts[i]:,})" for i in top)
            values = text.counted(len(label.values), "value")
            rows += [
                ["Label", f"{text.printable(label.name, 40)}, {values}"],
                ["Most common", ", ".join(common)],
                ["Labels per client", str(label.per_client)],
                ["Distance from pooled", str(label.distance)],
                ["  Hellinger", str(label.hellinger)],
                ["  Jensen-Shannon", str(label.jensen_shannon)],
            ]
        return rows

    def __repr__(self) -> str:
        return text.table(self.rows())


def _listed(heading: str, described: dict[str, str]) -> list[list[str]]:
    shown = list(described.items())[:_SHOWN_FEATURES]
    lines = [f"{text.printable(name, 40)}: {description}" for name, description in shown]
    if len(described) > len(shown):
        lines.append(f"and {len(described) - len(shown):,} more")
    return [["" if number else heading, line] for number, line in enumerate(lines)]
