"""The files that systems leave in a folder of data, which every reader of folders skips."""

_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir"})


def is_clutter(name: str) -> bool:
    """Tells whether a file or folder is hidden, an Office lock, or a file manager's own."""
    return name.startswith((".", "~$")) or name.lower() in _NAMES
