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
"""What one record that must be held whole (a client's blob, a spreadsheet) may unpack to."""

DEFAULT_MEMORY_LIMIT = 1 << 30
"""Bytes of examples that a write holds in memory before it spills to disk."""
