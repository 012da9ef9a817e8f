"""A position in a stream of chunks that can look ahead and step back."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfrecord_fs._framing.layout import Buffer


@dataclass(frozen=True, slots=True)
class Break:
    """Stands between chunks where a compressed stream is damaged or ends too soon."""

    cause: str
    truncated: bool = False
    loses_data: bool = True  # False where only a trailer is wrong, and the bytes go on unbroken
    unsure: bool = False  # True where the place to go on from was found by searching


class Cursor:
    """Reads up to the next `Break` as if the stream ended there, until `take_break` passes it."""

    def __init__(self, chunks: Iterable[Buffer | Break], offset: int = 0) -> None:
        self.offset = offset
        self._chunks = iter(chunks)
        self._held: collections.deque[memoryview] = collections.deque()
        self._break: Break | None = None

    def peek(self, size: int = 1) -> memoryview:
        """The bytes ahead: at least `size` unless the stream ends, and more if they are at hand."""
        held = self._held
        if held and len(held[0]) >= size:
            return held[0]
        # Whole chunks are joined: a seam left just ahead would need joining again at each step.
        chunks: list[memoryview] = []
        while size > 0 and (held or self._pull()):
            chunks.append(held.popleft())
            size -= len(chunks[-1])
        if not chunks:
            return memoryview(b"")
        held.appendleft(chunks[0] if len(chunks) == 1 else memoryview(b"".join(chunks)))
        return held[0]

    def chunks(self, size: int) -> Iterator[memoryview]:
        """Step over the next `size` bytes, or as many as there are, and give them uncopied."""
        while size > 0 and (self._held or self._pull()):
            chunk = self._held.popleft()
            if len(chunk) > size:
                self._held.appendleft(chunk[size:])
                chunk = chunk[:size]
            size -= len(chunk)
            self.offset += len(chunk)
            yield chunk

    def read(self, size: int) -> bytes:
        return b"".join(self.chunks(size))

    def skip(self, size: int) -> int:
        return sum(map(len, self.chunks(size)))

    def unread(self, *chunks: Buffer) -> None:
        """Step back over these bytes, which were the last ones read."""
        for chunk in reversed(chunks):
            if len(chunk):
                self._held.appendleft(memoryview(chunk))
                self.offset -= len(chunk)

    def take_break(self) -> Break | None:
        """At the end of the bytes: the break that ended them, or None at the true end."""
        found, self._break = self._break, None
        return found

    def _pull(self) -> bool:
        while self._break is None and (chunk := next(self._chunks, None)) is not None:
            if isinstance(chunk, Break):
                self._break = chunk
            elif len(chunk):
                self._held.append(memoryview(chunk))
                return True
        return False
