"""Turns fuzzed bytes into what parsers take: text, JSON values, and files in a dictionary."""

import json
from datetime import UTC, datetime

import fsspec

import tfrecord_fs as tfr
from tfrecord_fs._storage.store import File, Store, Upload, missing

MEMORY = fsspec.filesystem("memory")


def text_of(data):
    """The bytes as a command line would give them."""
    return data.decode(errors="surrogateescape")


def json_of(data):
    """The value that the bytes spell, or None."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def dumped(*values):
    return [json.dumps(value, separators=(",", ":")).encode() for value in values]


class DictStore(Store):
    """A store whose paths are only keys of a dictionary, so that a fuzzed name opens nothing."""

    def __init__(self, files):
        self.files = dict(files)

    @classmethod
    def copy_of(cls, folder):
        """The files that a writer has left in a folder of fsspec's memory filesystem."""
        return cls({path.lstrip("/"): MEMORY.cat_file(path) for path in MEMORY.find(folder)})

    def url(self, path):
        return f"fuzz://{path}"

    def stat(self, path):
        return File(self, path, len(self.files[path]), "1") if path in self.files else None

    def ls(self, prefix):
        tails = [path[len(prefix) :] for path in sorted(self.files) if path.startswith(prefix)]
        folders = {prefix + tail[: tail.index("/") + 1] for tail in tails if "/" in tail}
        return [self.stat(prefix + tail) for tail in tails if "/" not in tail], sorted(folders)

    def read(self, file, start, end):
        assert 0 <= start < end, f"the range from {start} to {end} is empty or negative"
        if file.path not in self.files:
            raise missing(file.url)
        return self.files[file.path][start:end]

    def stream(self, file):
        yield self.files[file.path]

    def upload(self, path):
        return _DictUpload(self, path)

    def remove(self, path):
        self.files.pop(path, None)


class _DictUpload(Upload):
    def __init__(self, store, path):
        self._store, self._path, self._parts = store, path, []

    def write(self, data):
        self._parts.append(data)

    def finish(self):
        """There is nothing to release."""

    def abort(self):
        self._parts.clear()

    def commit(self):
        self._store.files[self._path] = b"".join(self._parts)
        return self._store.stat(self._path)


def file_of(data):
    return DictStore({"input": data}).stat("input")


def write_records(records, path, codec=None):
    """Write a file to the memory filesystem, and return its bytes."""
    with tfr.RecordWriter("memory://" + path, compression=codec) as writer:
        for record in records:
            writer.write(record)
    return MEMORY.cat_file(path)


def fix_versions(folder):
    """Give files the same time in each run, since indexes store it as their version."""
    for path in MEMORY.find(folder):
        MEMORY.store[path].created = MEMORY.store[path].modified = datetime(2024, 1, 31, tzinfo=UTC)
