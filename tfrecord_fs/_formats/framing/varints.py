"""The integers of variable length that protobuf and snappy use: seven bits to a byte."""

from collections.abc import Iterable

from tfrecord_fs._formats.framing.layout import Buffer


def read_varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """The varint at `at`, and the offset after it. Raises `ValueError` unless it ends by `end`."""
    value = 0
    for place, byte in enumerate(data[at : min(end, at + 10)]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a size is cut short or too long")


def varints(numbers: Iterable[int]) -> bytes:
    output = bytearray()
    for number in numbers:
        while number > 0x7F:
            output.append(number & 0x7F | 0x80)
            number >>= 7
        output.append(number)
    return bytes(output)
