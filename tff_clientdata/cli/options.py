"""What several subcommands take, and how they print."""

import csv
import json
from typing import Annotated, Any

import typer

from tff_clientdata.base import lazy

text = lazy.module("tff_clientdata.analysis.text")


def option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """Returns a Typer option."""
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **settings)


def argument(help: str, metavar: str) -> Any:
    """Returns a Typer argument."""
    return typer.Argument(help=help, metavar=metavar, show_default=False)


Store = Annotated[str, argument("The store's folder.", "STORE")]
Json = Annotated[bool, option("Print JSON, for scripts.", None, "--json")]
Overwrite = Annotated[bool, option("Replace an earlier output.", None, "--overwrite")]
Label = Annotated[str | None, option("A feature with one label per example.", "NAME")]
Columns = Annotated[str | None, option("Only these features, in this order.", "A,B,...")]


def names(listed: str) -> list[str]:
    """Splits names at commas. One that has a comma is in double quotes, as in CSV."""
    return next(csv.reader([listed]))


def report(as_json: bool, record: Any, rows: list[list[str]]) -> None:
    """Prints a record as JSON, or rows of printable text as a table."""
    typer.echo(json.dumps(record, indent=2) if as_json else text.table(rows))
