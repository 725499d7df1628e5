"""The HTML view of a `ClientData` in notebooks: no script, and the page's own colours."""

from __future__ import annotations

import base64
import html
import importlib.util
import io
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.analysis import bins, features, overview, pixels, text
from tff_clientdata.analysis.summary import Spread
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_CLIENTS, _EXAMPLES, _FEATURES, _COLUMNS, _THUMBNAIL = 5, 5, 12, 8, 48
_SEARCHED_BYTES = 16 << 20  # Larger data are not read for missing values, so the view is quick.
_LINE = "1px solid rgba(128,128,128,.35)"
_CELL = f"text-align:left;padding:2px 14px 2px 0;border:0;border-bottom:{_LINE};background:none"


def to_html(data: ClientData) -> str:
    """Returns counts, sizes, features, attributes, and the first clients and examples.

    Sizes and examples are shown only where the data knows its sizes. Otherwise no client is read:
    your functions may be slow or endless, and running them could change a later random draw.
    """
    try:
        named = features.by_name(data)
    except InputError:  # An element that no store holds, such as a nested dataset.
        return f"<pre>{_escape(repr(data))}</pre>"
    sizes = None if source_of(data).known_total is None else data.client_sizes()
    facts = [text.counted(len(data), "client")]
    if sizes is not None:
        facts.append(text.counted(int(sizes.sum()), "example"))
        if not sizes.all():
            facts.append(text.counted(int((sizes == 0).sum()), "empty client"))
    parts = [f"<div><b>{_escape(type(data).__name__)}</b> &nbsp;{' · '.join(facts)}</div>"]
    if made_by := text.made_by(source_of(data).origin):
        parts.append(_note(made_by))
    missing = None
    if sizes is not None:
        missing = overview.missing_values(data, int(sizes.sum()), _SEARCHED_BYTES)
        if missing is None:
            parts.append(_note("Missing values are counted by stats.summarize(data)."))
    panels = [_features(named, missing), _clients(data, sizes)]
    if facts_of_clients := source_of(data).attributes:
        # Below the features, since a fourth panel would not fit beside the others.
        panels[0] += f'<div style="margin-top:8px">{_attributes(facts_of_clients)}</div>'
    if sizes is not None:
        panels.append(_histogram(sizes))
    parts.append(
        '<div style="display:flex;flex-wrap:wrap;gap:8px 32px;margin:8px 0">'
        f"{''.join(f'<div>{panel}</div>' for panel in panels)}</div>"
    )
    if sizes is None:
        parts.append(_note("Sizes are not known without reading: use stats.summarize(data)."))
    elif sizes.any():
        parts.append(_examples(data, int((sizes > 0).argmax()), named))
    return (
        f'<div style="font:13px/1.5 sans-serif;border:{_LINE};border-radius:6px;padding:10px 14px;'
        f'display:inline-block;max-width:100%;box-sizing:border-box">{"".join(parts)}</div>'
    )


def _escape(value: Any, width: int | None = None) -> str:
    # Notebooks typeset what lies between two `$`, or in `\(...\)`, unless it is code.
    return f'<code style="all:unset">{html.escape(text.printable(value, width))}</code>'


def _note(message: str) -> str:
    return f'<div style="opacity:.7">{_escape(message)}</div>'


def _table(header: list[str], rows: list[list[str]], total: int = 0) -> str:
    """Returns a table of cells that are already HTML, and how many rows of `total` it lacks."""
    lines = (
        "".join(f'<{tag} style="{_CELL}">{cell}</{tag}>' for cell in row)
        for tag, row in [("th", header), *(("td", row) for row in rows)]
    )
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    more = _note(f"and {total - len(rows):,} more") if total > len(rows) else ""
    style = "border-collapse:collapse;font:inherit;color:inherit;margin:0;table-layout:auto"
    return f'<div style="overflow-x:auto"><table style="{style}">{body}</table></div>{more}'


def _features(named: dict[str, store.Feature], missing: dict[str, int] | None) -> str:
    names = list(named)
    if missing and len(names) > _FEATURES:  # Those with gaps must not be cut off.
        names.sort(key=lambda name: name not in missing)
    rows = [
        [
            _escape(name, 40),
            _escape(named[name]),
            *([f"{missing.get(name, 0):,}"] if missing else []),
        ]
        for name in names[:_FEATURES]
    ]
    return _table(["Feature", "Type", *(["Missing"] if missing else [])], rows, len(named))


def _attributes(attributes: store.Attributes) -> str:
    shown = list(attributes.items())[:_CLIENTS]
    rows = [[_escape(name, 40), _escape(overview.describe_attribute(own))] for name, own in shown]
    return _table(["Attribute", "Values"], rows, len(attributes))


def _clients(data: ClientData, sizes: np.ndarray | None) -> str:
    rows = [[_escape(i, 40)] for i in source_of(data).ids.take(np.arange(min(len(data), _CLIENTS)))]
    if sizes is None:
        return _table(["Client"], rows, len(data))
    rows = [[*row, f"{size:,}"] for row, size in zip(rows, sizes, strict=False)]
    return _table(["Client", "Examples"], rows, len(data))


def _histogram(sizes: np.ndarray) -> str:
    log = bins.is_long_tailed(sizes)
    num_bins = min(30, max(10, len(sizes) // 4))  # With few clients, most of 30 would be empty.
    counts = np.histogram(sizes, bins.edges(sizes, num_bins, log))[0]
    bars = "".join(
        f'<div style="flex:1;max-width:24px;background:#4c8fd6;height:{height}px"></div>'
        for height in np.ceil(counts / counts.max() * 72).astype(int)
    )
    spread = Spread.of(sizes)
    return (
        f'<div style="padding:2px 0"><b>Examples per client</b>{" (log scale)" * log}</div>'
        '<div style="display:flex;gap:1px;align-items:flex-end;justify-content:center;width:240px;'
        f'border-bottom:{_LINE}">{bars}</div>'
        + _note(f"min {spread.min:,} · median {spread.median:,.10g} · max {spread.max:,}")
    )


def _examples(data: ClientData, position: int, named: dict[str, store.Feature]) -> str:
    can_draw = importlib.util.find_spec("PIL") is not None
    names = [name for name, f in named.items() if can_draw or f.kind != "image"]
    if len(names) > _COLUMNS:  # Images say most, so they come first.
        names = sorted(names, key=lambda name: not pixels.is_image(named[name]))[:_COLUMNS]
    if not names:
        return ""
    columns = [
        [
            _thumbnail(value)
            if can_draw and pixels.is_image(named[name]) and value.size
            else _escape(_cell(value))
            for value in values
        ]
        for name, values in features.first_examples(data, position, _EXAMPLES, names).items()
    ]
    client = text.printable(source_of(data).ids.at(position), 40)
    rows = [list(row) for row in zip(*columns, strict=True)]
    return _note(f"First examples of client {client}") + _table(
        [_escape(n, 24) for n in names], rows
    )


def _cell(value: Any) -> str:
    """Returns a value as text. A computed float is cut to six decimals, from up to seventeen."""
    if isinstance(value, np.floating | float) and 1e-3 <= abs(float(value)) < 1e15:
        return np.format_float_positional(value, precision=6, trim="0")
    return text.cell(value)


def _thumbnail(image: np.ndarray) -> str:
    picture, file = require("PIL.Image").fromarray(pixels.to_bytes([image])[0]), io.BytesIO()
    picture.thumbnail((2 * _THUMBNAIL, 2 * _THUMBNAIL))
    picture.save(file, "PNG")
    return (
        f'<img alt="image" style="height:{_THUMBNAIL}px;display:block;image-rendering:pixelated" '
        f'src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )
