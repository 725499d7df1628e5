"""The subcommands that only read: `info`, `show` and `verify`."""

from typing import Annotated, Any

import typer

import tff_clientdata as cd
from tff_clientdata.base import lazy
from tff_clientdata.cli import options
from tff_clientdata.cli.options import argument, option, text
from tff_clientdata.sources.source import source_of

np = lazy.module("numpy")
features = lazy.module("tff_clientdata.analysis.features")


def info(
    store: options.Store,
    label: options.Label = None,
    missing: Annotated[
        bool | None, option("Count missing values, however large the store.", None, "--missing")
    ] = None,
    fingerprint: Annotated[
        bool, option("Read every example, and print their hash.", None, "--fingerprint")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print a store's clients, sizes, features, steps and label skew.

    \b
    Examples:
      tff-clientdata info ratings.clients --fingerprint
      tff-clientdata info ratings.clients --label stars --json
    """
    describe(cd.load(store), label, as_json, missing, fingerprint)


def describe(
    data: Any,
    label: str | None,
    as_json: bool,
    missing: bool | None = None,
    fingerprint: bool = False,
) -> None:
    """Prints what `info` does."""
    summary, origin = cd.stats.summarize(data, label, missing=missing), data.origin
    rows = [["Store", text.printable(data.path)], *summary.rows()]
    record = {"path": data.path, **summary.to_dict(), "origin": origin}
    if made_by := text.made_by(origin):
        rows.append(["Partitioner", made_by])
    if len(origin["steps"]) > 1:
        rows.append(["Steps", ", ".join(text.printable(own["step"]) for own in origin["steps"])])
    if fingerprint:
        record["fingerprint"] = data.fingerprint()
        rows.append(["Fingerprint", record["fingerprint"]])
    options.report(as_json, record, rows)


def show(
    store: options.Store,
    client: Annotated[str | None, argument("A client's id.", "[CLIENT]")] = None,
    limit: Annotated[
        int, option("How many to print: 10 by default, or 0 for all.", "N", "--limit", "-n", min=0)
    ] = 10,
    columns: options.Columns = None,
    as_json: options.Json = False,
) -> None:
    """List the clients, or print one client's examples.

    The table shortens long values; --json gives them in full.

    \b
    Examples:
      tff-clientdata show ratings.clients
      tff-clientdata show ratings.clients u17 -n 5 --columns item,stars
    """
    data: cd.ClientData = cd.load(store)
    if columns is not None:
        data = data.select(options.names(columns))
    if client is None:
        total, noun = len(data), "client"
        positions = np.arange(min(limit or total, total))
        table = {
            "client_id": source_of(data).ids.take(positions),
            "num_examples": source_of(data).sizes(positions),
        }
        record: dict[str, Any] = {"num_clients": total}
    else:
        total, noun = data.num_examples(client), "example"
        position, named = source_of(data).ids.position(client), list(features.by_name(data))
        table = features.first_examples(data, position, limit or total, named)
        record = {"client_id": client, "num_examples": total}
    rows = list(zip(*table.values(), strict=True))
    if as_json:
        listed = [dict(zip(table, map(text.plain, row), strict=True)) for row in rows]
        options.report(True, record | {f"{noun}s": listed}, [])
        return
    cell = text.printable if client is None else text.cell  # An id is shown whole, to be copied.
    header = [text.printable(name, 40) for name in table]
    options.report(False, None, [header, *([cell(value) for value in row] for row in rows)])
    if len(rows) < total:
        typer.echo(f"{len(rows):,} of {text.counted(total, noun)}; -n 0 prints all.")


def verify(store: options.Store, as_json: options.Json = False) -> None:
    """Check every byte of a store against its checksums.

    If any differs, name the files and clients affected, and exit with 1.

    \b
    Example:
      tff-clientdata verify ratings.clients --json
    """
    try:
        cd.verify(store)
    except cd.StoreError as error:
        if as_json:
            found = {name: getattr(error, name, None) for name in ("files", "client_ids")}
            options.report(True, {"ok": False, **found, "error": str(error)}, [])
        raise
    record = {"ok": True, "files": [], "client_ids": [], "error": None}
    options.report(as_json, record, [[f"OK: {text.printable(store)} is intact."]])
