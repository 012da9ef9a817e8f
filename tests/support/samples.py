"""Records and files made without the package's help."""

import gzip
import random
import struct
import zlib

import google_crc32c

COMPRESS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}
_WORDS = [f"{random.Random(i).getrandbits(8 + i % 40):x} ".encode() for i in range(3000)]


def masked_crc(data):
    crc = google_crc32c.value(bytes(data))
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def records(count, size=100, seed=0):
    """Distinct payloads of about this size, which deflate to about half."""
    rng = random.Random(seed)
    return [
        b"%d:%d " % (seed, i) + b"".join(rng.choices(_WORDS, k=rng.randint(size // 16, size // 5)))
        for i in range(count)
    ]


def noise(count, size, seed=0):
    """Payloads of exactly this size, which do not compress."""
    rng = random.Random(seed)
    return [rng.randbytes(size) for _ in range(count)]


def flip(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at:][1:]


def without_first_type(parquet):
    """Parquet of two int64 columns, whose footer now calls the first, `a`, an empty struct."""
    typed, untyped = (x + b"\x02\x18\x01a" for x in (b"\x15\x04\x25", b"\x25\x04\x15"))
    # Arrow would notice by the optional list of column orders, so that becomes an unknown field.
    orders, unknown = (x + b"\x2c\x1c\0\0\x1c\0\0" for x in (b"\x19", b"\xf9"))
    assert parquet.count(typed) == parquet.count(orders) == 1
    return parquet.replace(typed, untyped).replace(orders, unknown)
