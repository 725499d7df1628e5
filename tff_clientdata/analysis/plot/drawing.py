"""Drawing labels per client as stacked bars or as a heat map, with a key."""

import dataclasses
from typing import Any

import numpy as np

from tff_clientdata.analysis import text
from tff_clientdata.analysis.plot import canvas
from tff_clientdata.analysis.plot.panels import MAX_LABELS, NAMED_CLIENTS, Panel
from tff_clientdata.base.lazy import require

LEGEND_LABELS = 20
_ANNOTATED = 12


@dataclasses.dataclass(frozen=True)
class Drawing:
    """What the panels of one figure share, so that they can be compared."""

    label: str
    names: list[str]
    panels: list[Panel]
    heatmap: bool
    normalize: bool
    horizontal: bool
    cmap: Any

    @property
    def _unit(self) -> str:
        unit = "labels" if self.panels[0].has_several else "examples"
        return f"Share of a client's {unit}" if self.normalize else unit.title()

    @property
    def _title(self) -> str:
        rest = "".join(f" (last: {name})" for name in self.names[MAX_LABELS:])
        return text.printable(self.label, 24) + rest

    def _values(self, panel: Panel) -> np.ndarray:
        sizes = np.maximum(panel.counts.sum(1, keepdims=True), 1)
        return panel.counts / sizes if self.normalize else panel.counts

    def _colors(self) -> np.ndarray:
        matplotlib, count = require("matplotlib"), len(self.names)
        default = "tab10" if count <= 10 else "tab20" if count <= LEGEND_LABELS else "turbo"
        cmap = matplotlib.colormaps.get_cmap(self.cmap or default)
        colors = cmap(np.arange(count) if count <= cmap.N <= 20 else np.linspace(0, 1, count))
        colors[MAX_LABELS:] = 0.8, 0.8, 0.8, 1
        return colors

    def _format(self, axis: Any) -> None:
        if self.normalize:
            axis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        else:
            canvas.count_ticks(axis)

    def draw(self, ax: Any, panel: Panel) -> None:
        """Draws one federation."""
        clients, other = (ax.yaxis, ax.xaxis) if self.horizontal else (ax.xaxis, ax.yaxis)
        if self.heatmap:
            self._heatmap(ax, self._values(panel))
            canvas.name_ticks(other, self.names)
        else:
            self._bars(ax, self._values(panel))
            self._format(other)
        other.set_label_text(self._title if self.heatmap else self._unit, **canvas.LITERAL)
        count = len(panel.client_ids)
        if count <= NAMED_CLIENTS or panel.caption == "Client":
            canvas.name_ticks(clients, panel.client_ids)
        else:  # A few ids out of a sorted sample would say nothing.
            clients.set_ticks([])
        clients.set_label_text(panel.caption.replace(", ", ",\n" if self.panels[1:] else ", "))
        ax.set(
            **{"ylim": (count - 0.5, -0.5)} if self.horizontal else {"xlim": (-0.5, count - 0.5)}
        )

    def _bars(self, ax: Any, values: np.ndarray) -> None:
        half = 0.42 if len(values) <= NAMED_CLIENTS else 0.5
        clients, labels = values.nonzero()
        tops = values.cumsum(1)[clients, labels]
        bottoms = tops - values[clients, labels]
        across = clients[:, None] + [-half, half, half, -half]
        along = np.stack([bottoms, bottoms, tops, tops], 1)
        corners = np.stack([along, across] if self.horizontal else [across, along], 2)
        ax.add_collection(
            require("matplotlib.collections").PolyCollection(
                corners, facecolors=self._colors()[labels], linewidths=0, antialiaseds=False
            )
        )
        top = 1 if self.normalize else 1.03 * max(p.counts.sum(1).max() for p in self.panels)
        (ax.set_xlim if self.horizontal else ax.set_ylim)(0, top)

    def _heatmap(self, ax: Any, values: np.ndarray) -> None:
        named = [self._values(panel)[:, :MAX_LABELS] for panel in self.panels]
        # The square root keeps small counts visible beside one that is much larger.
        norm = require("matplotlib.colors").PowerNorm(0.5, 0, max(v.max() for v in named))
        grid = values if self.horizontal else values.T
        image = ax.imshow(
            grid,
            self.cmap or "Blues",
            norm,
            aspect="auto",
            interpolation="nearest",
            origin="upper" if self.horizontal else "lower",
        )
        if max(grid.shape) <= _ANNOTATED and len(self.panels) == 1:
            for row, column in zip(*grid.nonzero(), strict=True):
                value = grid[row, column]
                dark = np.dot(image.to_rgba(value)[:3], [0.3, 0.6, 0.1]) < 0.55
                shown = f"{100 * value:.0f}" if self.normalize else f"{value:,}"
                ax.text(
                    column,
                    row,
                    shown,
                    ha="center",
                    va="center",
                    size="x-small",
                    color="w" if dark else "k",
                )

    def add_key(self, axes: list[Any]) -> None:
        """Adds one legend or colour bar, to the right of all panels."""
        figure, title = axes[-1].figure, self._title
        if self.heatmap:
            bar = figure.colorbar(axes[-1].images[-1], ax=axes, label=self._unit, pad=0.02)
            self._format(bar.ax.yaxis)
        elif len(self.names) > LEGEND_LABELS:
            colors = require("matplotlib.colors")
            scale = require("matplotlib.cm").ScalarMappable(
                colors.Normalize(-0.5, len(self.names) - 0.5), colors.ListedColormap(self._colors())
            )
            bar = figure.colorbar(scale, ax=axes, pad=0.02)
            bar.set_label(title, **canvas.LITERAL)
            canvas.name_ticks(bar.ax.yaxis, self.names)
        else:
            step = 1 if self.horizontal else -1  # The order of the stack.
            patches = [require("matplotlib.patches").Patch(color=c) for c in self._colors()[::step]]
            canvas.legend(axes[-1], patches, self.names[::step], title)
