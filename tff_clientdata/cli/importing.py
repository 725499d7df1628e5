"""The `import` subcommand."""

import inspect
from typing import Annotated, Any

import typer

import tff_clientdata as cd
from tff_clientdata.base.errors import InputError
from tff_clientdata.cli import looking, options, parsing
from tff_clientdata.cli.options import argument, option

_IMPORTERS = {
    "table": "from_table",
    "table-per-client": "from_table_per_client",
    "images": "from_image_folder",
    "leaf": "from_leaf",
    "hdf5": "from_hdf5",
    "fedjax": "from_fedjax",
    "dataset-grouper": "from_dataset_grouper",
}
_PARAMETERS = ("num_clients", "by", "alpha", "seed")
_OWN = ("source", "store", "kind", "partition", "like", "settings", "as_json", *_PARAMETERS)
_CONVERTERS: dict[str, Any] = {
    "columns": options.names,
    "client_attributes": options.names,
    "column_names": options.names,
    "class_names": options.names,
    "dtypes": lambda items: parsing.pairs("--dtype", items),
    "element_spec": parsing.element_spec,
    "delimiter": lambda written: written.replace(r"\t", "\t"),
    "missing": list,
    "storage_options": parsing.storage_options,
}

_Text = str | None
_Count = int | None
_Switch = bool | None
_Many = list[str] | None


def import_source(
    context: typer.Context,
    source: Annotated[str, argument("A file, a folder, or a glob in quotes.", "SOURCE")],
    store: Annotated[str, argument("The folder to write the store to.", "STORE")],
    kind: Annotated[
        str,
        option(f"What SOURCE is: {', '.join(_IMPORTERS)}. By default a table.", "KIND", "--from"),
    ] = "table",
    client_column: Annotated[_Text, option("The column of client ids.", "NAME")] = None,
    client_attributes: Annotated[
        _Text, option("Table: columns that describe a client.", "A,B,...")
    ] = None,
    drop_missing_ids: Annotated[
        _Switch, option("Table: leave out rows without a client id.", None, "--drop-missing-ids")
    ] = None,
    partitioner: Annotated[
        _Text,
        option(
            "Make clients by iid, dirichlet, dirichlet-per-client, pathological, shards, sizes, "
            "distribution, continuous, grouped or pachinko.",
            "NAME",
        ),
    ] = None,
    partition: Annotated[
        _Text, option("Rebuild and check the clients in this exported partition.", "FILE")
    ] = None,
    like: Annotated[
        _Text, option("Deal a test set to this store's clients, by the label --by.", "STORE")
    ] = None,
    num_clients: Annotated[_Count, option("Partitioner: how many clients.", "N")] = None,
    by: Annotated[_Text, option("Partitioner: the column that it reads.", "NAME")] = None,
    alpha: Annotated[_Text, option("Partitioner: smaller is more skewed.", "NUMBER")] = None,
    seed: Annotated[_Count, option("Partitioner: 0 by default.", "N")] = None,
    settings: Annotated[_Many, option("Partitioner: others.", "NAME=VALUE", "--set")] = None,
    columns: options.Columns = None,
    format: Annotated[
        _Text, option("Table: csv, json, parquet, arrow, excel, npz.", "NAME")
    ] = None,
    dtypes: Annotated[_Many, option("Table: a column's type.", "NAME=DTYPE", "--dtype")] = None,
    float_dtype: Annotated[_Text, option("Table: the type of all floats.", "DTYPE")] = None,
    missing: Annotated[_Many, option("Table: a cell that means no number.", "TEXT")] = None,
    decimal: Annotated[_Text, option("Table: the decimal mark.", "MARK")] = None,
    day_first: Annotated[
        _Switch, option("Table: how to read 01/02/2024.", None, "--day-first/--month-first")
    ] = None,
    column_names: Annotated[_Text, option("Table: a name for each column.", "A,B,...")] = None,
    header: Annotated[_Switch, option("Table: whether the first row holds names.")] = None,
    skip_rows: Annotated[_Count, option("Table: lines above it.", "N")] = None,
    skip_footer: Annotated[_Count, option("Table: rows to leave out at its end.", "N")] = None,
    strip: Annotated[_Switch, option("Table: whether to trim spaces around text.")] = None,
    delimiter: Annotated[_Text, option(r"Table: the separator; '\t' is a tab.", "TEXT")] = None,
    quote: Annotated[_Text, option("Table: what encloses cells.", "TEXT")] = None,
    escape: Annotated[_Text, option("Table: what guards a quote in a cell.", "TEXT")] = None,
    encoding: Annotated[_Text, option("Table: UTF-8 by default.", "NAME")] = None,
    sheet: Annotated[_Text, option("Table: the workbook's sheet.", "NAME")] = None,
    storage_options: Annotated[
        _Text, option('Table at a URL: for fsspec, as {"anon": true}.', "JSON")
    ] = None,
    layout: Annotated[
        _Text, option("Images: client, class, client/class or class/client.", "FOLDERS")
    ] = None,
    class_names: Annotated[_Text, option("Images: classes, in label order.", "A,B,...")] = None,
    channels: Annotated[_Count, option("Images: 1, 3 or 4.", "N")] = None,
    group: Annotated[_Text, option("HDF5: the group that holds the clients.", "NAME")] = None,
    hex_ids: Annotated[
        _Switch, option("FedJAX: write ids in hexadecimal.", None, "--hex-ids")
    ] = None,
    element_spec: Annotated[
        _Many, option("Dataset Grouper: a feature, as x=float32[8].", "NAME=TYPE", "--feature")
    ] = None,
    id_feature: Annotated[_Text, option("Dataset Grouper: the feature of ids.", "NAME")] = None,
    memory_limit: Annotated[_Count, option("Memory to use; 1 GiB by default.", "BYTES")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Make a store from a table, images or another library's files.

    --set, --dtype, --missing and --feature may be repeated.

    \b
    Examples:
      tff-clientdata import ratings.csv ratings.clients --client-column user
      tff-clientdata import digits.parquet digits.clients \\
        --partitioner dirichlet --num-clients 100 --by y --alpha 0.3
      tff-clientdata import photos photos.clients --from images \\
        --partitioner pathological --num-clients 9 --by label \\
        --set classes_per_client=2
      tff-clientdata import digits.parquet same.clients --partition digits.json
      tff-clientdata import femnist/train femnist.clients --from leaf
    """
    if kind not in _IMPORTERS:
        raise InputError(f"--from must be one of {', '.join(_IMPORTERS)}, not {kind!r}.")
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    arguments = {name: value for name, value in given.items() if name not in _OWN}
    importer = getattr(cd, _IMPORTERS[kind])
    accepted = set(inspect.signature(importer).parameters)
    if "reading" in accepted:  # It passes on the table's options.
        accepted |= set(inspect.signature(cd.from_table).parameters) - {
            "client_column",
            "partitioner",
            "drop_missing_ids",
        }
    for parameter in context.command.params:
        if parameter.name in arguments.keys() - accepted:
            raise InputError(f"{parameter.opts[0]} does not apply to --from {kind}.")
    for name in arguments.keys() & _CONVERTERS.keys():
        arguments[name] = _CONVERTERS[name](arguments[name])
    parameters = {name: str(given[name]) for name in _PARAMETERS if name in given}
    parameters |= parsing.pairs("--set", settings or [])
    if like is not None:
        if partitioner or partition or client_column or "partitioner" not in accepted:
            raise InputError("--like makes the clients of a table or images, on its own.")
        arguments["partitioner"] = parsing.like(like, parameters)
    elif partitioner is not None:
        arguments["partitioner"] = parsing.partitioner(partitioner, parameters)
    elif parameters:
        raise InputError(f"{min(parameters)} is a partitioner's parameter: pass --partitioner too.")
    if partition is not None:
        if partitioner is not None or "partitioner" not in accepted:
            raise InputError("--partition makes the clients of a table or images, on its own.")
        arguments["partitioner"] = cd.partition.Published(partition)
    if kind == "table" and (client_column is None) == ("partitioner" not in arguments):
        raise InputError(
            "Pass either --client-column NAME or --partitioner NAME (or --partition FILE, or "
            "--like STORE) for a table, or --from KIND for another source."
        )
    looking.describe(importer(source, path=store, **arguments), None, as_json)
