"""The folder in which this machine keeps what it can make again, such as downloads."""

import os

VARIABLE = "TFF_CLIENTDATA_CACHE"


def root() -> str:
    """Returns the cache's absolute path. The folder may not exist yet."""
    return os.path.abspath(
        os.path.expanduser(os.environ.get(VARIABLE) or "~/.cache/tff_clientdata")
    )
