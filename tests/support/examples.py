"""Examples encoded without protobuf, field by field, in ordinary and in unusual encodings."""

import struct

from tests.support.samples import framed

KINDS = {bytes: 1, float: 2, int: 3}
UNKNOWN = bytes.fromhex("7801")  # field 15, a varint


def varint(number, padding=0):
    number %= 2**64
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number, body, padding=0):
    return bytes([number << 3 | 2]) + varint(len(body), padding) + body


def packed(values):
    if values and isinstance(values[0], bytes):
        return b"".join(field(1, value) for value in values)
    body = b"".join(varint(x) if isinstance(x, int) else struct.pack("<f", x) for x in values)
    return field(1, body) if values else b""


def unpacked(values):
    return b"".join(
        packed([x])
        if isinstance(x, bytes)
        else b"\x08" + varint(x, 1)
        if isinstance(x, int)
        else b"\x0d" + struct.pack("<f", x)
        for x in values
    )


def feature(values, kind=None):
    """An encoded Feature. With no values and no `kind`, none of its three lists is set."""
    kind = kind or (values and type(values[0]))
    return field(KINDS[kind], packed(values)) if kind else b""


def entry(name, value):
    return field(1, field(1, name.encode()) + field(2, value))


def example(**features):
    """An Example from lists of values, or from encoded Features."""
    values = {k: v if isinstance(v, bytes) else feature(v) for k, v in features.items()}
    return field(1, b"".join(entry(name, value) for name, value in values.items()))


def feature_lists(**lists):
    """The `feature_lists` field. Appending it to an Example makes a SequenceExample."""
    steps = {k: b"".join(field(1, feature(step)) for step in v) for k, v in lists.items()}
    return field(2, b"".join(entry(name, value) for name, value in steps.items()))


def random_values(rng, kind, count=None):
    draw = {
        int: lambda: rng.choice([1, 1, -1]) * rng.getrandbits(rng.randrange(1, 64)),
        float: lambda: rng.randrange(-4000, 4000) / 8,
        bytes: lambda: rng.randbytes(rng.choice([0, 1, 5, 200])),
    }[kind]
    return [draw() for _ in range(rng.choice([0, 1, 1, 1, 2, 40]) if count is None else count)]


def unusual_entry(rng, name, kind, values):
    """One of the valid encodings of this entry that no ordinary writer produces."""
    key, tag, cut = field(1, name.encode()), KINDS[kind], rng.randint(0, len(values))
    whole, first, rest = feature(values, kind), values[:cut], values[cut:]
    forms = [
        key + field(2, field(tag, unpacked(values))),
        key + field(2, field(tag, packed(first) + packed(rest))),
        key + field(2, field(tag, unpacked(first) + UNKNOWN + packed(rest))),
        key + field(2, feature(first, kind) + feature(rest, kind)),
        key + field(2, feature(first, kind)) + field(2, feature(rest, kind)),
        key + field(2, feature([b"x"] if kind is int else [1]) + whole),
        field(2, whole) + key,
        key + UNKNOWN + field(2, UNKNOWN + whole),
        key + field(2, whole, padding=2),
    ]
    before = rng.choice([b"", b"", UNKNOWN, entry(name, feature([b"replaced"]))])
    return before + field(1, rng.choice(forms))


def random_records(rng, count, unusual=0.0):
    """Returns payloads and their decoded values. None stands for a feature with no kind."""
    names = ["", "a", "é", "12345678", "123456789", "image/object/bbox/xmin", "n" * 200]
    kinds = {name: rng.choice(list(KINDS)) for name in names}
    counts = {name: rng.choice([1, None]) for name in names}
    step_kind, payloads, meanings = rng.choice(list(KINDS)), [], []
    for _ in range(count):
        entries, meaning = [], {}
        for name in rng.sample(names, rng.randint(0, len(names))):
            values = meaning[name] = random_values(rng, kinds[name], counts[name])
            if rng.random() < 0.1:
                meaning[name] = None
                entries.append(entry(name, b""))
            elif rng.random() < unusual:
                entries.append(unusual_entry(rng, name, kinds[name], values))
            else:
                entries.append(entry(name, feature(values, kinds[name])))
        cut = rng.randint(0, len(entries)) if rng.random() < unusual else 0
        payload = (field(1, b"".join(entries[:cut])) if cut else b"") + field(
            1, b"".join(entries[cut:])
        )
        if rng.random() < 0.3:
            steps = [random_values(rng, step_kind) for _ in range(rng.randrange(4))]
            payload += feature_lists(steps=steps)
            meaning["steps"] = [step or None for step in steps]
        payloads.append(payload + (UNKNOWN if rng.random() < unusual else b""))
        meanings.append(meaning)
    return payloads, meanings


def write(path, payloads):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(framed(payloads))
    return path
