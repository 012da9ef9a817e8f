"""The layout of a frame: length, the length's checksum, payload, the payload's checksum."""

import struct
from typing import TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
HEADER_BYTES = HEADER.size
FOOTER_BYTES = FOOTER.size
OVERHEAD = HEADER_BYTES + FOOTER_BYTES

# Which checksums a scan insists on.
CHECK_NONE, CHECK_HEADER, CHECK_PAYLOAD, CHECK_BOTH = range(4)
ANY_LENGTH = 1 << 62


def mask(crc: int) -> int:
    """A CRC as it is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
