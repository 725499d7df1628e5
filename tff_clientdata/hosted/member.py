"""Reading the one text file in a hosted `.tar.bz2`. Nothing is unpacked to disk."""

import tarfile
from collections.abc import Callable
from typing import IO, TypeVar

from tff_clientdata.hosted import download

T = TypeVar("T")


def read(
    archive: download.Archive, cache_dir: download.CacheDir, parse: Callable[[IO[bytes]], T]
) -> T:
    """Returns what `parse` makes of the member that is named as the archive is, less its suffix."""
    # TFF fetches these through Keras, and so keeps them in another place than its databases.
    left_by_tff = download.cache_root(cache_dir, "~/.keras") / "datasets"
    own = download.own_folder(cache_dir, archive)
    folder = next((f for f in (own, left_by_tff) if download.is_present(archive, f)), None)
    if folder is None:
        with download.working_in(own) as scratch:
            folder = download.fetch(archive, scratch).parent
    name = archive.name.removesuffix(".tar.bz2")
    try:
        with tarfile.open(folder / archive.name, "r:bz2") as members:
            for member in members:
                if member.offset_data + member.size > archive.max_bytes:
                    raise archive.too_large()
                if member.isfile() and member.name.removeprefix("./") == name:
                    return parse(members.extractfile(member))  # type: ignore[arg-type]
        raise ValueError(f"it has no file named {name}")
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise download.discard(own / archive.name, error) from error
