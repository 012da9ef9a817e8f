"""Makes the jobs that write to one folder take turns at deciding what to commit."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tfrecord_fs._storage.naming.journal import JOBS
from tfrecord_fs._storage.store import Store

LEASE_SECONDS = 10.0  # A claim that is not renewed for so long belongs to a job that has died.
_RENEWALS_PER_LEASE = 5


def pauses() -> Iterator[None]:
    """Sleep before each item, for longer each time, up to a twentieth of the lease."""
    seconds = 0.005
    while True:
        time.sleep(seconds)
        yield
        seconds = min(2 * seconds, LEASE_SECONDS / 20)


@contextlib.contextmanager
def claimed(store: Store, root: str, job: str) -> Iterator[None]:
    """Hold the folder's claim. It needs only a store whose listings show every finished write.

    A job holds the claim once it has stored its own file and then listed no other. Of jobs that
    see each other, all but the first in name order withdraw their files and try again.
    """
    prefix = f"{root}{JOBS}claim-"
    own, first_seen = prefix + job, dict[tuple[str, str | None], float]()

    def others() -> list[str]:
        alive = []
        for file in store.ls(prefix)[0]:
            since = first_seen.setdefault((file.path, file.version), time.monotonic())
            if file.path == own:
                continue
            if time.monotonic() - since > LEASE_SECONDS:
                store.remove(file.path)
            else:
                alive.append(file.path)
        return alive

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with contextlib.suppress(OSError):
                store.put(own, str(time.time_ns()).encode())

    released, renewer, waits = threading.Event(), threading.Thread(target=renew), pauses()
    try:
        while True:
            store.put(own, str(time.time_ns()).encode())
            if not (rivals := others()):
                break
            if min(rivals) < own:
                store.remove(own)
                while others():
                    next(waits)
            next(waits)
        renewer.start()
        yield
    finally:
        released.set()
        if renewer.is_alive():
            renewer.join()
        with contextlib.suppress(OSError):  # Then the next job waits for the lease to end.
            store.remove(own)
