"""The store for pyarrow's filesystems, through fsspec's wrapper of them."""

import contextlib
from dataclasses import replace
from typing import Any

from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.native.remote import md5_digest
from tfrecord_fs._storage.store import File
from tfrecord_fs._storage.wrapped.generic import GenericStore

_REQUESTS_AT_ONCE = 32


class PyarrowStore(GenericStore):
    """Adds the ETag to a file on S3, whose times count whole seconds.

    Such a time is no version while the file is new, so a writer could not store its index.
    pyarrow's listings leave the ETag out, but an open file has it.
    """

    def __init__(self, fs: Any, scheme: str, rest_of_chain: str = "") -> None:
        super().__init__(fs, scheme, rest_of_chain)
        base = fs.fs
        while base.type_name == "subtree":
            base = base.base_fs
        self._kind = base.type_name

    def _has_connections(self) -> bool:
        return self._kind in ("s3", "gcs", "abfs")

    def _has_ranges(self, fs: Any) -> bool:
        return False  # The wrapper's `cat_file` fails for a range that starts at 0.

    def _file(self, path: str, info: dict[str, Any]) -> File:
        file = super()._file(path, info)
        if self._kind != "s3":
            return file
        # If the file was deleted or replaced since it was listed, reading it says so.
        with (
            contextlib.suppress(FileNotFoundError),
            self.using(path) as fs,
            fs.fs.open_input_file(path) as handle,
        ):
            etag = handle.metadata().get("ETag", b"").decode()
            if etag and handle.size() == file.size:
                digest = md5_digest(etag) or f"ETag:{etag}@{path}"
                return replace(file, version=file.version or f"ETag:{etag}@{path}", digest=digest)
        return file

    def _files(self, entries: list[tuple[str, dict[str, Any]]]) -> list[File]:
        workers = _REQUESTS_AT_ONCE if self._kind == "s3" else 1
        return map_all(lambda entry: self._file(*entry), entries, workers)
