"""Reading a JSON object member by member, so that only one value is in memory at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tff_clientdata.base import limits

_SPACE = re.compile(r"[ \t\r\n]*")
_MARGIN = 64  # A value or an error this near the end of the text may be due to where it was cut.


class JsonStream:
    """A position in a JSON text. Malformed text raises `ValueError`.

    Args:
        file: The text.
        step: Characters to read at a time.
    """

    def __init__(self, file: TextIO, step: int) -> None:
        self._file, self._step = file, step
        self._text, self._at, self._dropped, self._ended = "", 0, 0, False
        self._last_size = 0
        self._decode = json.JSONDecoder().raw_decode

    @property
    def position(self) -> int:
        """The number of characters read."""
        return self._dropped + self._at

    def keys(self) -> Iterator[str]:
        """Yields the keys of the next object. After each, read its value with `value` or `keys`."""
        self._take("{")
        if self.peek() == "}":
            self._take("}")
            return
        while True:
            self._expect('"')
            key = self._parse()
            self._take(":")
            yield key
            if self._take(",}") == "}":
                return

    def value(self) -> Any:
        """Returns the next value."""
        if len(self._text) - self._at < self._last_size:  # Saves parsing most of it twice.
            self._read()
        start, value = self.position, self._parse()
        self._last_size = 2 * (self.position - start)
        return value

    def peek(self) -> str:
        """Returns the next character that is not white space, or `""` at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read()

    def _parse(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                if self._ended or end < len(self._text) - _MARGIN:
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - _MARGIN or error.msg.startswith("Unterminated")
                if self._ended or not cut:
                    at = self._dropped + error.pos
                    raise ValueError(f"{error.msg}: character {at:,}") from None
            self._read()

    def _expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            wanted = " or ".join(map(repr, characters))
            raise ValueError(f"Expecting {wanted}: character {self.position:,}")
        return found

    def _take(self, characters: str) -> str:
        found = self._expect(characters)
        self._at += 1
        return found

    def _read(self) -> None:
        if self._ended:
            return
        held = len(self._text) - self._at
        if held > limits.MAX_DECOMPRESSED_BYTES:
            raise ValueError(f"A value has over {limits.MAX_DECOMPRESSED_BYTES:,} characters")
        more = self._file.read(max(self._step, 3 * held, self._last_size))
        self._text, self._dropped = self._text[self._at :] + more, self.position
        self._at, self._ended = 0, not more
