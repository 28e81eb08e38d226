"""A seekable file whose reads are requests for byte ranges."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO, cast

FetchRange = Callable[[int, int], bytes]  # takes a start and a length


def open_ranges(size: int, fetch: FetchRange) -> BinaryIO:
    """The file has no buffer, because a buffer would split one long read into two requests."""
    return cast(BinaryIO, _RangeReader(size, fetch))


class _RangeReader(io.RawIOBase):
    def __init__(self, size: int, fetch: FetchRange) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        content = self._fetch(self._position, length)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
