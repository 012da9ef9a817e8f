"""The records of the `job_id`s that a folder has committed. docs/index-format.md specifies them."""

from tfrecord_fs._storage.naming.journal import JOBS, Journal, stored_document
from tfrecord_fs._storage.store import Store, fingerprint

VERSION = 1


def check_job_id(job_id: object) -> None:
    if not isinstance(job_id, str | None):
        raise TypeError(f"job_id is a string, not {type(job_id).__name__}")
    if job_id == "":
        raise ValueError("job_id must not be empty")


def is_committed(store: Store, root: str, job_id: str | None) -> bool:
    return job_id is not None and store.stat(_record_path(root, job_id)) is not None


def record_job(journal: Journal) -> None:
    """Store that a journal's job is committed. The record outlives the job's shards."""
    fields = {"job_id": journal.job_id, "shards": list(journal.shards)}
    record = stored_document("tfrecord-fs job", VERSION, fields)
    journal.store.put(_record_path(journal.root, journal.job_id), record)


def _record_path(root: str, job_id: str) -> str:
    return f"{root}{JOBS}{fingerprint(job_id)}.json"
