"""Federated Shakespeare: lines of the plays, by speaking role."""

import collections

from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.hosted import database, download
from tff_clientdata.store import Feature

_ARCHIVE = download.Archive(
    "shakespeare.sqlite.lzma",
    "d3d11fceb9e105439ac6f4d52af6efafed5a2a1e1eb24c5bd2dd54ced242f5c4",
    max_bytes=1 << 30,
)
_ELEMENT = collections.OrderedDict(snippets=Feature("string", text=True))

_SYNTHETIC = {
    "THE_TRAGEDY_OF_KING_LEAR_MACBETH": [
        "Who left the drawbridge down, and all night long?",
        "The moat is dry; the geese have took the hall.",
        "Go, fetch my second-best and warmest cloak,\nFor I must parley with the chiefest goose.",
        "What, no reply?",
        "Then let the trumpets tell them I am cross.",
        "I shall be in the pantry until dawn.",
    ],
    "MUCH_ADO_ABOUT_NOTHING_EMILIA": [
        "I counted twenty spoons but yesternight.",
        "Nineteen!",
        "Good cousin, turn thy pockets to the sun,\nAnd let us hear what music they can make.",
        "A ladle too? I never missed the ladle.",
        "Well, keep it, and be gone before the soup.",
        "So ends the matter, and so starts the rain.",
    ],
    "THE_TAMING_OF_THE_SHREW_CUPID": ["I aimed at him, but lo, I hit the horse."],
}


def load_data(cache_dir: download.CacheDir = None) -> tuple[ClientData, ClientData]:
    """Returns (train, test), downloading and converting them on first use.

    Both have the same 715 roles, sorted by id, with 16,068 and 2,356 examples. An example is an
    `OrderedDict` of `snippets`, a string that may be empty. The plays are in the public domain;
    they were divided by McMahan et al. (2017), LEAF (Caldas et al., 2018) and TFF.

    Args:
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    train, test = database.load_splits(_ARCHIVE, _ELEMENT, ("train", "test"), cache_dir)
    return train, test


def get_synthetic() -> ClientData:
    """Returns three roles with 6, 6 and 1 made-up lines, under the ids that TFF gives them."""
    return TestClientData(
        {role: collections.OrderedDict(snippets=lines) for role, lines in _SYNTHETIC.items()}
    )
