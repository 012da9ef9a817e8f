"""A position in a stream of chunks that can look ahead and step back."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfrecord_fs._formats.framing.layout import Buffer


@dataclass(frozen=True, slots=True)
class Break:
    """Stands between chunks where a compressed stream is damaged or ends too soon."""

    cause: str
    truncated: bool = False
    loses_data: bool = True  # False where only a trailer is wrong, and the bytes go on unbroken
    unsure: bool = False  # True where the place to go on from was found by searching

    @classmethod
    def unfinished(cls, codec: str) -> "Break":
        """The input ended before the stream did."""
        cause = "the writer was not closed, or the file was cut short"
        return cls(f"the {codec} stream has no end: {cause}", truncated=True)

    @classmethod
    def undecodable(cls, codec: str, offset: int, complaint: str) -> "Break":
        """A codec that cannot resume has refused its input."""
        return cls(
            f"the {codec} data is damaged before stored byte {offset:,} ({complaint}); "
            "the rest of the file is lost"
        )


class _Checked(bytes):
    """The type of `CHECKED`, which has to be distinct from every other empty chunk."""


# A codec gives this empty chunk when a checksum of its output so far has matched.
CHECKED = _Checked()


class Notice(bytes):
    """An empty chunk that carries a codec's warning to the code that knows the file's name."""

    message: str

    def __new__(cls, message: str) -> "Notice":
        notice = super().__new__(cls)
        notice.message = message
        return notice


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
        # Join whole chunks. Joining only `size` bytes would force another copy at the next peek.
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
        """Pass the break at which reading stopped, and return it. None means the stream's end."""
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
