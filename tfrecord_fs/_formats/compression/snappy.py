"""Snappy blocks in TensorFlow's framing and in Hadoop's. Neither has a magic number.

TensorFlow repeats `stored size | block`. Hadoop repeats `plain size`, then `stored size | block`
until that much is there. Sizes are big-endian u32, and a block starts with its plain size as a
varint.
"""

from collections.abc import Iterator

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.kernels import claimed_length
from tfrecord_fs._formats.framing.layout import HEADER_BYTES, Buffer
from tfrecord_fs._formats.framing.varints import read_varint

_BLOCK_BYTES = 256 * KIB  # TensorFlow's reader refuses more
_MOST_EXPANSION = 22  # three bytes of a copy give at most 64
_VARINT_BYTES = 5
_EMPTY_GROUP = bytes(4)


def holds_records(head: bytes) -> bool:
    """Whether the first block, in either framing, starts with a valid record header."""
    return _starts_with_header(head[4:]) or _is_hadoop(head)


def _is_hadoop(head: bytes) -> bool:
    """Hadoop writes an empty file as one empty group, and files can be joined end to end."""
    rest = head
    while rest.startswith(_EMPTY_GROUP):
        rest = rest.removeprefix(_EMPTY_GROUP)
    return head == _EMPTY_GROUP or _starts_with_header(rest[8:])


def plain_size(block: Buffer) -> int:
    """The size that a raw block declares. Raises `ValueError` if the block is too short for it."""
    return _backed_size(block, len(block))


def _backed_size(start: Buffer, stored: int) -> int:
    size, _ = read_varint(start, 0, _VARINT_BYTES)
    if size > stored * _MOST_EXPANSION:
        raise ValueError(f"{stored:,} bytes of snappy cannot hold the {size:,} they declare")
    return size


def decompress_block(block: Buffer) -> bytes:
    """Raises `ValueError` for a damaged block."""
    import cramjam

    plain_size(block)
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def compress_block(data: Buffer) -> bytes:
    import cramjam

    return bytes(cramjam.snappy.compress_raw(data))


def compress(data: Buffer) -> bytes:
    """These bytes in TensorFlow's framing."""
    view = memoryview(data)
    blocks = (compress_block(view[at:][:_BLOCK_BYTES]) for at in range(0, len(view), _BLOCK_BYTES))
    return b"".join(len(block).to_bytes(4) + block for block in blocks)


def decompress(cursor: Cursor) -> Iterator[bytes | Break]:
    """The output of a file in either framing."""
    head = bytes(cursor.peek(64)[:64])
    hadoop = not _starts_with_header(head[4:]) and _is_hadoop(head)
    owed = 0
    try:
        while cursor.peek() or owed:
            if hadoop and not owed:
                owed = int.from_bytes(_exactly(cursor, 4))
                continue
            block = _next_block(cursor)
            if hadoop and (owed := owed - plain_size(block)) < 0:
                raise ValueError("a block is larger than the group that it is in")
            yield decompress_block(block)
    except EOFError:
        cause = (
            "the file ends inside a snappy block: it was cut short, or its writer was not closed"
        )
        yield Break(cause, truncated=True)
    except ValueError as error:
        yield Break.undecodable("snappy", cursor.offset, str(error))


def _next_block(cursor: Cursor) -> bytes:
    """Read one block, after checking that its stored and plain sizes can both be true."""
    stored = int.from_bytes(_exactly(cursor, 4))
    start = _exactly(cursor, min(stored, _VARINT_BYTES))
    size = _backed_size(start, stored)
    if stored > 32 + size + size // 6:  # Snappy grows data by no more.
        raise ValueError(f"a block of {size:,} bytes cannot take the {stored:,} that it declares")
    _check_size(size)
    cursor.unread(start)
    return _exactly(cursor, stored)


def _exactly(cursor: Cursor, size: int) -> bytes:
    data = cursor.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _check_size(size: int) -> None:
    if size > settings.max_record_bytes + MIB:
        raise LimitError(
            f"a snappy block declares {size:,} bytes, past the limit of "
            f"{settings.max_record_bytes:,}; raise max_record_bytes with tfr.configure()"
        )


def _starts_with_header(block: bytes) -> bool:
    """Decode just the first bytes of a block, which no library does without the whole of it."""
    output = bytearray()
    try:
        declared, at = read_varint(block, 0, _VARINT_BYTES)
        while len(output) < HEADER_BYTES:
            kind, size = block[at] & 3, (block[at] >> 2) + 1
            if kind == 0:
                extra = max(size - 60, 0)  # A long literal has its size in the next bytes.
                if extra:
                    size = int.from_bytes(block[at + 1 : at + 1 + extra], "little") + 1
                if size > declared:
                    return False
                at += 1 + extra
                output += block[at : at + min(size, HEADER_BYTES)]
                at += size
                continue
            width = 1 << kind - 1
            distance = int.from_bytes(block[at + 1 : at + 1 + width], "little")
            for _ in range(4 + (size - 1) % 8 if kind == 1 else size):
                output.append(output[-distance])
            at += 1 + width
    except (IndexError, ValueError):
        return False
    return claimed_length(output) is not None
