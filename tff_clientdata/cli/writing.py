"""The subcommands that make a file from a store: `plot` and `export`."""

import io
import os
import pathlib
from typing import Annotated, Any

import tff_clientdata as cd
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.cli import options
from tff_clientdata.cli.options import argument, option, text

_FORMATS = ("parquet", "csv", "tfrecords", "partition")


def plot(
    stores: Annotated[list[str], argument("A store, or several to compare.", "STORE...")],
    output: Annotated[str, option("A .png, .pdf or .svg file.", "FILE", "--output", "-o")],
    label: options.Label = None,
    client: Annotated[str | None, option("Draw this client's images.", "ID")] = None,
    feature: Annotated[str | None, option("The images, with --client.", "NAME")] = None,
    kind: Annotated[str | None, option("bars, heatmap, or for sizes histogram.", "KIND")] = None,
    normalize: Annotated[
        bool | None, option("Shares of each client, or counts.", None, "--normalize/--counts")
    ] = None,
    max_clients: Annotated[int | None, option("Clients to draw; 200 by default.", "N")] = None,
    order: Annotated[str | None, option("Sort clients by id, size or label.", "KEY")] = None,
    dpi: Annotated[int, option("Dots per inch; 150 by default.", "N", min=10, max=2400)] = 150,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Draw client sizes, labels per client, or a client's images.

    \b
    Examples:
      tff-clientdata plot digits.clients -o sizes.png
      tff-clientdata plot digits.clients --label y --kind heatmap -o labels.pdf
      tff-clientdata plot iid.clients skewed.clients --label y -o both.png
      tff-clientdata plot digits.clients --client 07 --label y -o images.png
    """
    if os.path.lexists(output) and not overwrite:
        raise FileExistsError(f"{output} exists. Pass --overwrite to replace it.")
    if len(stores) > 1 and (label is None or client is not None):
        raise InputError("Several stores are compared by a label: pass --label, and no --client.")
    require("matplotlib").use("agg")
    data = {store: cd.load(store) for store in stores}
    first = data[stores[0]]
    given = {"feature": feature, "kind": kind, "order": order}
    given |= {"normalize": normalize, "max_clients": max_clients}  # type: ignore[dict-item]

    def only(*allowed: str) -> dict[str, Any]:
        for name, value in given.items():
            if value is not None and name not in allowed:
                raise InputError(f"--{name.replace('_', '-')} does not apply to this plot.")
        return {name: value for name, value in given.items() if value is not None}

    if client is not None:
        drawn = cd.plot.images(first, client, label=label, **only("feature"))
    elif label is None:
        drawn = cd.plot.client_sizes(first, **only("kind"))
    else:
        style = only("kind", "order", "normalize", "max_clients")
        if len(data) > 1:
            drawn = cd.plot.compare(data, label, **style)
        else:
            drawn = cd.plot.labels(first, label, **style)
    picture = io.BytesIO()  # A drawing that fails leaves no file.
    drawn.figure.savefig(picture, format=pathlib.Path(output).suffix[1:].lower() or "png", dpi=dpi)
    pathlib.Path(output).write_bytes(picture.getvalue())
    _wrote(as_json, output)


def export(
    store: options.Store,
    output: Annotated[str, argument("A file, or for TFRecords a folder.", "OUTPUT")],
    format: Annotated[
        str | None, option("parquet, csv, tfrecords or partition; by default from OUTPUT.", "NAME")
    ] = None,
    columns: options.Columns = None,
    client_column: Annotated[
        str | None, option("What to call the column of ids; client_id by default.", "NAME")
    ] = None,
    escape_formulas: Annotated[
        bool, option("In CSV, put ' before text that a spreadsheet would run. On by default.")
    ] = True,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a store as Parquet, CSV or TFRecords, or only its partition.

    A partition is a small JSON file of row numbers, for import --partition.

    \b
    Examples:
      tff-clientdata export ratings.clients ratings.parquet
      tff-clientdata export ratings.clients stars.csv.gz --columns stars
      tff-clientdata export ratings.clients records --format tfrecords
      tff-clientdata export digits.clients digits.json --format partition
    """
    suffixes = reversed(pathlib.Path(output).name.lower().replace(".tsv", ".csv").split(".")[1:])
    format = format or next((suffix for suffix in suffixes if suffix in _FORMATS), None)
    if format not in _FORMATS:
        raise InputError(f"Pass --format as one of {', '.join(_FORMATS)}, to write {output}.")
    settings: dict[str, Any] = {"escape_formulas": escape_formulas} if format == "csv" else {}
    if client_column is not None:
        if format in ("tfrecords", "partition"):
            raise InputError(f"--client-column does not apply to {format}, which has no column.")
        settings["client_column"] = client_column
    data: cd.ClientData = cd.load(store)
    if columns is not None:
        data = data.select(options.names(columns))
    getattr(cd.export, f"to_{format}")(data, output, overwrite=overwrite, **settings)
    _wrote(as_json, output)


def _wrote(as_json: bool, output: str) -> None:
    record = {"path": os.path.abspath(output)}
    options.report(as_json, record, [[f"Wrote {text.printable(output)}"]])
