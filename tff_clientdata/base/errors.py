"""The exceptions that this library raises."""


class UnknownClientError(ValueError, KeyError):
    """An id that is not a client of the `ClientData` it was given to."""

    __str__ = ValueError.__str__  # KeyError would print the message's repr.


class SpecMismatchError(ValueError):
    """A client's examples do not have the declared structure, dtypes or shapes."""


class InputError(ValueError):
    """Data or an argument that cannot be used as it is; the message gives the remedy."""


class StoreError(Exception):
    """A store that is missing, damaged, too new, or cannot be written."""


class DownloadError(OSError, ValueError):
    """A hosted file that could not be fetched, or is not what it should be."""


class MissingFileError(InputError, FileNotFoundError):
    """A source file that does not exist."""


class MissingStoreError(StoreError, FileNotFoundError):
    """A path that holds no store."""


class StoreExistsError(StoreError, FileExistsError):
    """A path that a write would replace or mix with."""


class InvalidRandomSeedError(TypeError):
    """A seed that NumPy's `RandomState` does not take."""


class IncompatiblePreprocessFnError(TypeError):
    """A `tff.Computation` given where a plain Python function is needed."""


class ElementSpecCompatibilityError(TypeError):
    """Elements that TFF's SQLite layout cannot hold."""


class DatabaseFormatError(Exception):
    """A file that does not have TFF's SQLite layout."""
