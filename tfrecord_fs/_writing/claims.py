"""Makes the jobs that write to one folder take turns at deciding what to commit."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Self

from tfrecord_fs._storage.naming.journal import JOBS, Journal
from tfrecord_fs._storage.store import Store

LEASE_SECONDS = 10.0  # A claim that is not renewed for so long belongs to a job that has died.
_RENEWALS_PER_LEASE = 5
_CLAIM_BYTES = 32


def pauses() -> Iterator[None]:
    """Sleep before each item, for longer each time, up to a twentieth of the lease."""
    seconds = 0.005
    while True:
        time.sleep(seconds)
        yield
        seconds = min(2 * seconds, LEASE_SECONDS / 20)


class ClaimLostError(TimeoutError):
    """A claim lapsed before its job had committed, so the job must look at the folder again."""


class Claim:
    """Holds a folder's claim. It needs only a store whose listings show every finished write.

    A job holds the claim once it has stored its own file and then listed no other. Of jobs that
    see each other, all but the first in name order withdraw their files and try again.
    """

    def __init__(self, store: Store, root: str, job: str) -> None:
        self._store, self._root, self._prefix = store, root, f"{root}{JOBS}claim-"
        self._path = self._prefix + job
        self._first_seen: dict[tuple[str, str | bytes], float] = {}
        self._renewed_at = _clocks()
        self._has_lapsed = False
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing)

    def __enter__(self) -> Self:
        try:
            self._acquire()
            self._renewer.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with contextlib.suppress(OSError):  # Then the next job waits for the lease to end.
            self._store.remove(self._path)

    def commit(self, journal: Journal) -> None:
        """Store a journal, and withdraw it if another job could have taken the claim meanwhile.

        Raises:
            ClaimLostError: The claim has lapsed, and the journal is not stored.
        """
        if not self._check_lapse():
            try:
                journal.write()
            finally:
                if is_late := self._check_lapse():
                    journal.retire()
            if not is_late:
                return
        raise ClaimLostError(
            f"{self._store.label(self._root)}: nothing was published, because the store was too "
            f"slow to renew this job's claim on the folder within {LEASE_SECONDS:g} s"
        )

    def _acquire(self) -> None:
        waits = pauses()
        while True:
            self._renewed_at, self._has_lapsed = _clocks(), False
            self._renew()
            if not (rivals := self._rivals()):
                return
            if min(rivals) < self._path:
                self._store.remove(self._path)
                while self._rivals():
                    next(waits)
            next(waits)

    def _rivals(self) -> list[str]:
        """The other jobs' claims. Those that have not changed for a whole lease are removed."""
        alive, asked_at = [], time.monotonic()
        for file in self._store.ls(self._prefix)[0]:
            if file.path == self._path:
                continue
            try:  # Some stores give no version of a fresh file, but each renewal has new content.
                renewal = file.version or self._store.read_all(file.path, _CLAIM_BYTES)
            except FileNotFoundError:
                continue
            since = self._first_seen.setdefault((file.path, renewal), time.monotonic())
            if asked_at - since > LEASE_SECONDS:
                self._store.remove(file.path)
            else:
                alive.append(file.path)
        return alive

    def _renew(self) -> None:
        sent_at = _clocks()
        self._store.put(self._path, str(time.time_ns()).encode())
        self._check_lapse()
        self._renewed_at = sent_at

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with contextlib.suppress(OSError):
                self._renew()

    def _check_lapse(self) -> bool:
        """Whether the claim has ever gone without renewal for a whole lease."""
        ages = [now - then for now, then in zip(_clocks(), self._renewed_at, strict=True)]
        if max(ages) > LEASE_SECONDS:
            self._has_lapsed = True
        return self._has_lapsed


def _clocks() -> tuple[float, float]:
    """The monotonic clock stands still while a machine sleeps, and the other can be set back."""
    return time.monotonic(), time.time()
