"""Tuning and limits, and the one place to change them."""

import dataclasses
import os
from typing import Any, Self

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass
class Settings:
    concurrency: int = 128
    read_ahead_bytes: int = 64 * MIB
    threads: int = dataclasses.field(default_factory=_cores)
    cache_dir: str | os.PathLike[str] | None = None
    stall_seconds: float = 10.0
    retry_seconds: float = 20.0
    fsync: bool = False
    max_record_bytes: int = 2 * GIB
    max_features: int = 1_000_000


settings = Settings()


class _Change:
    """A change already made, which a `with` block undoes when it ends."""

    def __init__(self, before: dict[str, Any]) -> None:
        self._before = before

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(settings).update(self._before)

    def __repr__(self) -> str:
        return repr(settings)


def configure(**changes: Any) -> _Change:
    """Change tuning and limits for this process, or for the length of a `with` block.

    Args:
        **changes: Any of these settings.

            - `concurrency` (128): requests in flight for one call.
            - `read_ahead_bytes` (64 MiB): bytes fetched ahead of the reader.
            - `threads` (all cores): threads that decode, encode, inflate and deflate.
            - `cache_dir` (`$XDG_CACHE_HOME/tfrecord-fs`): where indexes built on the fly are kept.
            - `stall_seconds` (10): silence after which a request counts as failed.
            - `retry_seconds` (20): how long a request is retried after its first failure.
            - `fsync` (False): wait for the disk before a local file is published.
            - `max_record_bytes` (2 GiB): the largest record, or tensor, that is read or written.
            - `max_features` (1,000,000): the most features in one record or table.

    Example:
        >>> with tfr.configure(concurrency=16):
        ...     records = dataset.take([3, 1, 4])
    """
    for name, value in changes.items():
        _check(name, value)
    before = {name: getattr(settings, name) for name in changes}
    vars(settings).update(changes)
    return _Change(before)


def _check(name: str, value: object) -> None:
    if name not in vars(settings):
        raise TypeError(f"there is no setting {name!r}; there are {', '.join(vars(settings))}")
    if name == "cache_dir":
        if not isinstance(value, str | os.PathLike | None):
            raise ValueError(f"cache_dir must be a path or None, not {value!r}")
    elif name == "fsync":
        if not isinstance(value, bool):
            raise ValueError(f"fsync must be True or False, not {value!r}")
    elif name.endswith("_seconds"):
        if not isinstance(value, int | float) or not value > 0:
            raise ValueError(f"{name} must be a positive number, not {value!r}")
    elif not isinstance(value, int) or not 0 < value < 1 << 62:
        raise ValueError(f"{name} must be a positive integer below 2**62, not {value!r}")
