"""Writes and checks a loader's saved state. docs/index-format.md describes its fields."""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._datasets.loader.division import Stage
from tfrecord_fs._datasets.loader.stored_order import CompressedPart
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import View
from tfrecord_fs._storage.store import File, fingerprint

# A state means something only under the order that it was saved with. Any change to the order, or
# to the constants that size blocks and windows, therefore needs a new version.
VERSION = 2
MOST_STAGES = 200  # Each adds a call to the stack that resolves a window.
MOST_WORKERS, MOST_RANKS, MOST_NUMBER = 1024, 1 << 20, (1 << 62) - 1
_PROBED_FILES, _PROBED_BYTES, _PROBES_AT_ONCE = 64, 256, 32

Restarts: TypeAlias = Callable[[int], str]  # the `restarts_hash` of each version's order


class Position(NamedTuple):
    """A point in an epoch, and the version of the order that the epoch was begun in."""

    epoch: int
    stages: tuple[Stage, ...] = ()
    version: int = VERSION


class StateFormat:
    """The states of loaders with one view, seed and choice of shuffling.

    It reads what identifies the data at once, so that a checkpoint needs no request.
    """

    def __init__(self, view: View, seed: int, shuffle: bool) -> None:
        self._view, self._seed, self._shuffle = view, seed, shuffle
        self._data = _content_hash(view)

    def write(self, position: Position, restarts: Restarts) -> dict[str, Any]:
        return {
            "version": position.version,
            "data": self._data,
            "restarts": restarts(position.version),
            "seed": self._seed,
            "shuffle": self._shuffle,
            "epoch": position.epoch,
            "stages": [list(stage) for stage in position.stages if stage.batches],
        }

    def read(self, state: Mapping[str, Any], restarts: Restarts) -> Position:
        """The position in a state, or `ValueError` if it cannot be continued here."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError("this is not a loader's state; pass what state_dict() returned")
        if not _is_within(version := state["version"], 1, VERSION):
            raise ValueError(f"the state has version {version!r}; upgrade tfrecord-fs to load it")
        if state.get("data") != self._data:
            raise ValueError(
                f"the state was saved for other data than {self._view.records.files[0].url}: "
                "the files, or the records chosen from them, differ"
            )
        for name, own in ("seed", self._seed), ("shuffle", self._shuffle):
            if state.get(name) != own:
                raise ValueError(
                    f"the state was saved with {name}={state.get(name)!r}, and this loader has "
                    f"{name}={own!r}; give the loader the same"
                )
        epoch, rows = state.get("epoch", -1), state.get("stages")
        if not _is_within(epoch, 0, MOST_NUMBER) or not isinstance(rows, list | tuple):
            raise _malformed()
        if len(rows) > MOST_STAGES:
            raise ValueError(
                f"the ranks, workers or batch size changed more than {MOST_STAGES} times in this "
                "epoch, which cannot be continued; go on with the next epoch"
            )
        stages, length = [], self._view.length()
        for row in rows:
            stages.append(_stage(row, length))
            length = stages[-1].left(length)
        own_restarts = restarts(version)
        if stages and length and state.get("restarts", own_restarts) != own_restarts:
            raise ValueError(
                f"the indexes of {self._view.records.files[0].url} and its set have other restart "
                "points than when the state was saved, which changes the order; use the same "
                "indexes, or go on with the next epoch"
            )
        return Position(epoch, tuple(stages), version)


def checked_count(name: str, value: int, least: int, most: int) -> int:
    check_count(name, "None" if value is None else value, least)
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return operator.index(value)


def restarts_hash(compressed: Sequence[CompressedPart]) -> str:
    """Blocks start at restart points, which two indexes of one file may choose differently."""
    return fingerprint(_described(tuple(compressed)))


def _content_hash(view: View) -> str:
    """Identifies the data by content and not by URL or version, so that a copy matches."""
    records = view.records
    starts, sizes = records.numbering.starts(), [file.size for file in records.files]
    files = [file for file in records.files if file.size]
    probed = files[:: len(files) // _PROBED_FILES + 1]
    threads = _PROBES_AT_ONCE if any(file.store.concurrent for file in probed) else 1
    tails = map_all(_tail, probed, threads)
    return fingerprint(_described(view), starts, sizes, tails, *map(_described, records.identity()))


def _stage(row: Any, length: int) -> Stage:
    if not isinstance(row, list | tuple) or len(row) != len(Stage._fields):
        raise _malformed()
    stage = Stage(*row)
    highest = Stage(MOST_RANKS, MOST_WORKERS, MOST_NUMBER, 1, MOST_NUMBER, MOST_NUMBER)
    lowest = Stage(1, 1, 1, 0, 1, 1)
    if not all(map(_is_within, stage, lowest, highest)):
        raise _malformed()
    if stage.batches > stage.steps(length) or stage.world_size * stage.workers > MOST_RANKS:
        raise _malformed()
    return stage


def _is_within(value: object, lowest: int, highest: int) -> bool:
    return type(value) is int and lowest <= value <= highest


def _malformed() -> ValueError:
    return ValueError("the state's epoch or stages are malformed; pass what state_dict() returned")


def _tail(file: File) -> str:
    """A hash of a file's end, which has its last record's checksum, or in gzip that of them all."""
    size = file.size or 0
    return hashlib.sha256(file.store.read(file, max(size - _PROBED_BYTES, 0), size)).hexdigest()


def _described(value: object) -> object:
    """A view, or one of its fields, as JSON that says which records it chooses."""
    if isinstance(value, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(value, "<i8").data).hexdigest()
    if isinstance(value, tuple):
        return list(map(_described, value))
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return [_described(field) for field in fields if not isinstance(field, Records)]
    return str(value)
