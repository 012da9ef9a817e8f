"""Fetches some ranges of some features' values, from many records at once."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._formats.connectors.tensors import StoredRecord, Values
from tfrecord_fs._formats.example.mappings import decode_example
from tfrecord_fs._formats.outlines import Large, Outline
from tfrecord_fs._operations.steps.numbering import Counted
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct
from tfrecord_fs._shards.index.parts_catalog import Wanted
from tfrecord_fs._shards.index.ranges import Merging
from tfrecord_fs._shards.sources.partial import outlines_of


class Request(NamedTuple):
    """What is wanted of one record: for each feature some rising ranges of values or steps.

    Attributes:
        per_step: For a feature whose ranges count steps, how many flat values a step has.
    """

    ranges: Mapping[str, Sequence[range]]
    per_step: Mapping[str, int]


@dataclass
class Fetched:
    """A payload with a record's whole features, and the values in each asked range of the rest."""

    payload: bytes
    ranges: dict[str, list[Values]]

    @functools.cached_property
    def whole(self) -> StoredRecord:
        return decode_example(self.payload, numpy=True)


def fetch_values(
    counted: Counted,
    requests: Mapping[int, Request],
    whole_names: Collection[str],
    readers: int,
    merging: Merging,
) -> dict[int, Fetched]:
    """The values for each record number. `whole_names` are wanted in full."""
    numbers = np.array(sorted(requests), np.int64)
    records = counted.view.records
    by_file = records.numbering.by_file(numbers)
    counted.parts.load(list(by_file))
    outlines = [
        x if x and x.is_example else None for x in outlines_of(counted.parts, by_file, by_file)
    ]
    places = [(file, record) for file, own in by_file.items() for record in own.tolist()]
    plans: list[dict[str, Int64s]] = []
    wanted: list[Wanted] = []
    for number, place, outline in zip(numbers.tolist(), places, outlines, strict=True):
        plans.append(_plan(outline, requests[number], whole_names) if outline else {})
        wanted += (
            Wanted(*place, outline.large[x].parts[y]) for x, y in plans[-1].items() if outline
        )
    parts = counted.parts.fetch(wanted, readers)[::-1]
    is_whole = np.array([outline is None for outline in outlines])
    payloads = records.take_any(numbers[is_whole], readers, merging)[::-1]
    found = {}
    for number, outline, plan in zip(numbers.tolist(), outlines, plans, strict=True):
        if outline is None:
            found[number] = Fetched(payloads.pop(), {})
        else:
            own = {
                name: dict(zip(rows.tolist(), parts.pop(), strict=True))
                for name, rows in plan.items()
            }
            found[number] = _assembled(outline, requests[number], own, whole_names)
    return found


def _value_ranges(name: str, large: Large, request: Request) -> list[range]:
    size = 1 if large.is_feature_list else request.per_step.get(name, 1)
    return [range(x.start * size, min(x.stop * size, large.count)) for x in request.ranges[name]]


def _part_range(large: Large, values: range) -> range:
    return range(values.start // large.per_part, -(-values.stop // large.per_part))


def _plan(outline: Outline, request: Request, whole_names: Collection[str]) -> dict[str, Int64s]:
    """The parts to fetch of each large feature."""
    plan = {}
    for name, large in outline.large.items():
        if name in whole_names:
            plan[name] = np.arange(len(large.parts))
        elif name in request.ranges:
            spans = (_part_range(large, x) for x in _value_ranges(name, large, request))
            rows = distinct(np.fromiter(itertools.chain.from_iterable(spans), np.int64))
            if len(rows):
                plan[name] = rows
    return plan


def _assembled(
    outline: Outline,
    request: Request,
    parts: Mapping[str, Mapping[int, Any]],
    whole_names: Collection[str],
) -> Fetched:
    whole = {x: list(y.values()) for x, y in parts.items() if x in whole_names}
    fetched = Fetched(outline.payload(whole), {})
    for name in parts.keys() - whole.keys():
        large, fetched.ranges[name] = outline.large[name], []
        for values in _value_ranges(name, large, request):
            rows = _part_range(large, values)
            payload = outline.payload({name: [parts[name][row] for row in rows]}, with_small=False)
            skipped = values.start - rows.start * large.per_part
            decoded = decode_example(payload, numpy=True)[name]
            fetched.ranges[name].append(decoded[skipped : skipped + len(values)])
    return fetched
