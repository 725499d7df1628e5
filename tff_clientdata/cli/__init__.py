"""The `tff-clientdata` command. Each subcommand imports only what it needs, when it runs."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import tff_clientdata as cd
from tff_clientdata.base.errors import DatabaseFormatError, StoreError
from tff_clientdata.cli import importing, looking, writing
from tff_clientdata.cli.options import text

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # Users' text must not be read as markup.
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("import")(importing.import_source)
for _command in (looking.info, looking.show, writing.plot, looking.verify, writing.export):
    app.command()(_command)

_EXPECTED = (ValueError, OSError, ImportError, StoreError, DatabaseFormatError)
_REMEDIES = {
    "save() or from_table(..., path=)": "`tff-clientdata import`",
    "See `client_ids` for the list of valid ids": "`tff-clientdata show STORE` lists the ids",
    "Leave it out with select, or use to_parquet": "Leave it out with --columns, or use Parquet",
    "Change it with preprocess, leave it out with select, or use to_parquet or save": (
        "Leave it out with --columns, import it with another --dtype, or use Parquet"
    ),
    "pass partition.Indices(json.load(file)['clients'])": 'keep only its "clients" object',
    "columns= and dtypes=": "--columns and --dtype",
    "use from_hdf5": "pass --from hdf5",
    "For 2 GiB pass 2 * 2**30": "For 2 GiB pass --memory-limit 2147483648",
}
_ONE_DTYPE = re.compile(r"dtypes=\{('[^']*'): '([^']*)'\}")
_ONE_MISSING = re.compile(r"missing=\[('[^']*')\]")
_ARGUMENT = re.compile(r"(?<=\s)([a-z_]+)=(True|False)?")


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Make, inspect and export stores of per-client data for federated learning.

    \b
    Examples:
      tff-clientdata import ratings.csv ratings.clients --client-column user
      tff-clientdata info ratings.clients --label stars
      tff-clientdata plot ratings.clients --label stars -o stars.png
    """
    if version or context.invoked_subcommand is None:
        typer.echo(cd.__version__ if version else context.get_help())
        raise typer.Exit


def main(args: Sequence[str] | None = None) -> None:
    """Runs the command and exits: with 0, with 1 after an error, or with 2 after wrong usage."""
    command: Any = typer.main.get_command(app)
    args = sys.argv[1:] if args is None else list(args)
    try:
        status = command.main(args, "tff-clientdata", standalone_mode=False)
    except Exception as error:
        usage: Any = error
        if hasattr(error, "format_message"):  # Typer does not export the class of usage errors.
            message, status = f"{usage.format_message()} (see --help)", usage.exit_code
        elif isinstance(error, _EXPECTED):
            message, status = _with_options(str(error), command.commands.get(args[0])), 1
        else:
            raise
        typer.echo(f"error: {text.printable(' '.join(message.splitlines()))}", err=True)
    sys.exit(status or 0)


def _with_options(message: str, command: Any) -> str:
    """Rewrites the library's remedies, such as `overwrite=True`, as the command's options."""
    options = {parameter.name: parameter for parameter in getattr(command, "params", ())}

    def option(match: re.Match[str]) -> str:
        found = options.get(match[1])
        if found is None or not found.opts[0].startswith("--"):
            return match[0]
        if match[2] == "False":
            return found.secondary_opts[0] if found.secondary_opts else match[0]
        has_value = not match[2] and message[match.end() : match.end() + 1] not in " ,.;)"
        return found.opts[0] + " " * has_value

    for in_python, in_shell in _REMEDIES.items():
        message = message.replace(in_python, in_shell)
    message = _ONE_MISSING.sub(r"--missing=\1", _ONE_DTYPE.sub(r"--dtype \1=\2", message))
    return _ARGUMENT.sub(option, message)
