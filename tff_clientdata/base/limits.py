"""The limits past which input is refused, each set well above real use."""

MAX_NESTING = 32
"""Levels of dicts and tuples in an element, and dimensions of a feature."""

MAX_FEATURES = 100_000
"""Features in an element."""

MAX_ID_BYTES = 4096
"""Length of a client id, in UTF-8."""

MAX_MANIFEST_BYTES = 64 << 20
"""Size of a store's manifest."""

MAX_DECOMPRESSED_BYTES = 4 << 30
"""What one record that must be held whole (a JSON value, a spreadsheet) may unpack to."""

MAX_ROW_BYTES = 1 << 28
"""Length of a row of a CSV or JSON Lines file."""

MAX_HDF5_RATIO = 1000
"""The compression ratio of an HDF5 array that unpacks to over `MAX_DECOMPRESSED_BYTES`."""

MAX_FEDJAX_CLIENT_BYTES = 1 << 30
"""What one client's blob in a FedJAX file may unpack to."""

MAX_CLIENTS = 100_000_000
"""Clients in one partition, or in one cohort."""

MAX_PARTS = 127
"""Parts of a split."""

MAX_PADDED_BYTES = 8 << 30
"""Size of one feature of varying shape, once padded."""

MAX_TABLE_CELLS = 1 << 30
"""Clients times labels in the result of `label_counts`: 8 GiB."""

MAX_LEVELS = 100_000
"""Distinct values of a feature that is treated as categories."""

MAX_PIXELS = (1 << 27) - 1
"""Pixels in one image: TensorFlow decodes less than 512 MiB, at up to four bytes a pixel."""

DEFAULT_MEMORY_LIMIT = 1 << 30
"""Bytes of examples that a write holds in memory before it spills to disk."""

MAX_EMPTY_CELLS = 1 << 25
"""Empty cells in a spreadsheet, or a block of JSON or dicts, of which under 1% holds values."""
