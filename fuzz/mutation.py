"""Mutates JSON and protobuf by their structure, since most changes to their bytes break them."""

import base64
import contextlib
import copy
import json
import math
import random

import atheris
from google.protobuf.empty_pb2 import Empty
from google.protobuf.internal.encoder import _VarintBytes
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

_BYTES, _GROUP, _WIDTHS = 2, 3, {1: 8, 5: 4}  # protobuf's wire types
_ODD_INTEGERS = 0, 1, -1, -2, 255, 2**31, 2**56, 2**63 - 1
ODD_VALUES = [
    *(*_ODD_INTEGERS, 2, 3, 2**63, -(2**63) - 1, 2**70, 10**400),
    *(1.5, 1e300, math.inf, math.nan, None, True, False),
    *("", "x", "0", "-1", "9" * 30, "\0", "\u0100", "\ud800", "/", "..", "a/../..", "{}", "[]"),
    *([], [[]], [None], [0], ["x"], [1, 2, 3], [[1, 2]], {}, {"": {}}, {"x": 1}),
]


def mutate(seeds, data, max_size, seed):
    """libFuzzer's custom mutator. It mixes edits that keep the format with libFuzzer's own."""
    rng = random.Random(seed)
    if rng.random() < 0.25:  # The corpus fills with inputs that are refused, each in its own way.
        data = rng.choice(seeds)
    if rng.random() < 0.8 and data:
        with contextlib.suppress(ValueError, RecursionError):
            if data[:1] in b"{[":
                return _edited_json(data, rng).encode()[:max_size]
        if rng.random() < 0.8 and (message := _edited_message(data, rng)) is not None:
            return message[:max_size]
        if rng.random() < 0.6:  # All lengths and offsets stay right.
            at = rng.randrange(len(data))
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return atheris.Mutate(data, max_size)


def spliced(data, fuzz):
    """The bytes with a few replaced or inserted, or cut short, as a FuzzedDataProvider says."""
    at = fuzz.ConsumeIntInRange(0, len(data))
    size = fuzz.ConsumeIntInRange(0, 9)
    return data[:at] + fuzz.ConsumeBytes(size) + data[at + fuzz.PickValueInList([size, 0, 9999]) :]


def _edited_json(text, rng):
    root = [json.loads(text)]
    slots = list(_slots(root))
    (parent, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
    value, choice = parent[key], rng.random()
    if choice < 0.1 and parent is not root:
        del parent[key]
    elif choice < 0.2 and isinstance(parent, dict):
        name = rng.choice([_edited_text(key, rng), rng.choice(ODD_VALUES), other_key])
        parent[str(name)] = parent.pop(key) if rng.random() < 0.5 else value
    elif choice < 0.2:
        parent.append(value)
    elif choice < 0.35:
        parent[key] = copy.deepcopy(other[other_key])
    elif choice < 0.65 and isinstance(value, str):
        parent[key] = _edited_text(value, rng)
    elif choice < 0.65 and isinstance(value, int):
        parent[key] += rng.choice([-1, 1, value])
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return json.dumps(root[0], separators=(",", ":"))


def _slots(node):
    """The container and the key of every value below a node."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _slots(node[key])


def _edited_text(text, rng):
    """A string that holds JSON or base64 is changed under that encoding."""
    with contextlib.suppress(ValueError):
        if text.startswith(("{", "[")):
            return _edited_json(text, rng)
        if len(text) > 64:
            data = base64.b64decode(text, validate=True)
            return base64.b64encode(atheris.Mutate(data, len(data))).decode()
    data = text.encode(errors="replace")
    return atheris.Mutate(data, len(data) + 16).decode(errors="replace")


def _edited_message(data, rng):
    """A protobuf message with one field changed at any depth, or None if this is no message."""
    try:
        parsed = UnknownFieldSet(Empty.FromString(data))
    except DecodeError:
        return None
    fields = [(x.field_number, x.wire_type, x.data) for x in parsed]
    if not fields or any(kind == _GROUP for _, kind, _ in fields):
        return None
    at, choice = rng.randrange(len(fields)), rng.random()
    number, kind, value = fields[at]
    if choice < 0.15:
        fields[at : at + 1] = rng.choice(
            [[], [fields[at]] * 2, [(rng.randint(1, 17), kind, value)]]
        )
    elif kind == _BYTES:
        edited = _edited_message(value, rng) or atheris.Mutate(value, len(value) + 8)
        fields[at] = number, kind, edited
    else:
        fields[at] = number, kind, rng.choice([value + 1, rng.randrange(32), *_ODD_INTEGERS])
    return b"".join(_field(*field) for field in fields)


def _field(number, kind, value):
    tag = _VarintBytes(number << 3 | kind)
    if kind == _BYTES:
        return tag + _VarintBytes(len(value)) + value
    value %= 2**64
    return tag + (value.to_bytes(8, "little")[: _WIDTHS[kind]] if kind else _VarintBytes(value))
