"""The keys of a data set: from a feature's value to the record that has it."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tfrecord_fs._base.errors import LimitError, SchemaError, StaleIndexError, warn
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.container import (
    BadIndexError,
    Container,
    Sections,
    pack,
    pack_in_chunks,
)
from tfrecord_fs._shards.index.finding import files_at_once, fresh_index
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath, fingerprint, in_cache
from tfrecord_fs._shards.index.shard_keys import (
    ShardKeys,
    encode_key,
    key_of,
    read_keys,
    stored_keys,
)
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File

T = TypeVar("T")

_KIND = _SECTION = "keys"
_INTEGER_KEY = re.compile(rb"i-?[0-9]{1,19}")


class Entry(NamedTuple):
    key: bytes  # b"b" and the bytes, or b"i" and the integer in decimal
    file: int
    record: int


def check_key_name(key: object) -> None:
    """Refuse a `key` argument that is neither None nor one feature's name."""
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be the name of one feature, as a str, not {key!r}")


def _checked_key(value: object) -> bytes:
    if (key := encode_key(value)) is None:
        raise TypeError(f"a key is an integer, a string or bytes, not {type(value).__name__}")
    return key


def _hash(key: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little")


def _identity(files: Sequence[File]) -> str:
    return fingerprint([(file.size, file.digest or file.version) for file in files])


def _each_key(catalog: Catalog, feature: str, receive: Callable[[int, ShardKeys], None]) -> None:
    """Pass on each file's keys: from its index as far as it has them, and else from its records."""
    files, readers = catalog.files, files_at_once(catalog.files)
    total = sum(file.size or 0 for file in files)
    with progress_bar(catalog.progress, "reading keys", total) as advance:
        reader = FragmentReader(None, catalog.checksums, advance, readers)

        def read(number: int) -> None:
            file, done = files[number], 0
            if index := fresh_index(file, catalog.locator.sidecar(file)):
                for keys in stored_keys(index, feature):
                    receive(number, keys)
                    done = keys.end
            if index and done == index.summary.records:
                advance(file.size or 0)
                return
            for keys in read_keys(reader, Fragment(file, catalog.codec), feature, done):
                receive(number, keys)

        map_all(read, range(len(files)), readers)


def _merge(catalog: Catalog, feature: str) -> tuple[dict[str, object], Sections]:
    """Return the facts and the sections of the key index of all files."""
    from tfrecord_fs._shards.index.key_sorting import (
        KeySorter,  # Looking up a stored key needs no Arrow.
    )

    with contextlib.closing(KeySorter()) as sorter:
        _each_key(catalog, feature, sorter.add)
        pages = sorter.pages()
    files, total, lacking = catalog.files, sorter.records, sorter.keyless
    source = files[0].store.label(files[0].root)
    if total and lacking == total:
        raise SchemaError(f"{source}: no record has a value for the key {feature!r}")
    if lacking:
        warn(f"{source}: {lacking:,} of {total:,} records have no {feature!r} to be looked up by")
    if repeated := sorter.repeated:
        values, are = ("value", "is") if repeated == 1 else ("values", "are")
        how_many = f"{repeated:,} {values} of the key {feature!r}"
        warn(f"{source}: {how_many} {are} in more than one record")
    return {"feature": feature, "files": _identity(files), "keyless": lacking}, {_SECTION: pages}


def _stored_path(files: Sequence[File], locator: IndexLocator, feature: str) -> IndexPath | None:
    home = locator.home(files[0]) if all(file.version for file in files) else None
    return home and home.child(
        f"keys-{fingerprint(feature, *map(locator.name, files))}.tfrk", files
    )


def _fresh(keys_path: IndexPath | None, files: Sequence[File], feature: str) -> Container | None:
    with contextlib.suppress(BadIndexError):
        container = keys_path and keys_path.open(_KIND)
        facts = container.facts if container else {}
        if (facts.get("feature"), facts.get("files")) == (feature, _identity(files)):
            return container
    return None


def has_stored_keys(catalog: Catalog, feature: str) -> bool:
    """Whether a sound key index for exactly these versions of the files is stored."""
    files = catalog.files
    with contextlib.suppress(BadIndexError, LimitError):
        if container := _fresh(_stored_path(files, catalog.locator, feature), files, feature):
            container.check()
            return True
    return False


def store_keys(catalog: Catalog, feature: str) -> None:
    """Merge the keys of the files into one key index, and store it beside the manifest."""
    keys_path = _stored_path(catalog.files, catalog.locator, feature)
    assert keys_path, "every file was indexed, so each has a version"
    keys_path.put(pack_in_chunks(_KIND, *_merge(catalog, feature)))


class Keys:
    """Opens the stored keys when first asked, or else builds them in the local cache."""

    def __init__(self, catalog: Catalog, feature: str) -> None:
        check_key_name(feature)
        self.feature = feature
        self._catalog = catalog
        self._container: Container | None = None

    def _use(self, question: Callable[[Container], T]) -> T:
        files = self._catalog.files
        with self._catalog.once("keys"):
            self._container = (
                self._container
                or _fresh(self._cache(), files, self.feature)
                or _fresh(
                    _stored_path(files, self._catalog.locator, self.feature), files, self.feature
                )
                or self._build()
            )
        try:
            return question(self._container)
        except BadIndexError as error:
            warn(f"{error}; reading the keys again")
            self._container = self._build()
            return question(self._container)

    def _cache(self) -> IndexPath | None:
        files = self._catalog.files
        name = fingerprint(self.feature, *(file.url for file in files)) + ".tfrk"
        return in_cache(name) if all(file.version for file in files) else None

    def _build(self) -> Container:
        files, cache = self._catalog.files, self._cache()
        content = _merge(self._catalog, self.feature)
        if cache:
            with contextlib.suppress(OSError):
                cache.put(pack_in_chunks(_KIND, *content))
                if container := _fresh(cache, files, self.feature):
                    return container
        return Container(files[0].url, _KIND, pack(_KIND, *content))

    def _entries(self, container: Container, page: int) -> Iterator[Entry]:
        plain = container.page(_SECTION, page)
        count = int.from_bytes(plain[:8], "little")
        at = 8 + 24 * count
        if not count or at > len(plain):
            raise container.bad("a page of keys is malformed")
        files, records, sizes = np.frombuffer(plain[8:at], "<u8").reshape(3, count).tolist()
        bounds = list(itertools.accumulate(sizes, initial=at))
        if bounds[-1] != len(plain) or max(files) >= len(self._catalog.files):
            raise container.bad("a page of keys is malformed")
        keys = (plain[start:end] for start, end in itertools.pairwise(bounds))
        return map(Entry, keys, files, records)

    def find(self, value: object) -> tuple[int, int]:
        """The file and the number in it of the one record with this key."""
        return self.find_many([value])[0]

    def find_many(self, values: Sequence[object]) -> list[tuple[int, int]]:
        """Like `find` for each value. Each page is read once, and the pages concurrently."""
        keys = list(map(_checked_key, values))
        wanted = set(keys)

        def matches(container: Container) -> dict[bytes, list[Entry]]:
            def read(page: int) -> list[Entry]:
                return [entry for entry in self._entries(container, page) if entry.key in wanted]

            pages = {container.find(_SECTION, _hash(key)) for key in wanted} - {-1}
            found: dict[bytes, list[Entry]] = {}
            for entries in map_all(read, pages, 1 if container.is_in_memory else 32):
                for entry in entries:
                    found.setdefault(entry.key, []).append(entry)
            return found

        found = self._use(matches)
        for value, key in zip(values, keys, strict=True):
            if key not in found:
                raise KeyError(value)
            if len(found[key]) > 1:
                raise self.duplicate(found[key])
        return [(found[key][0].file, found[key][0].record) for key in keys]

    def duplicate(self, entries: Iterable[Entry]) -> SchemaError:
        first, second, *_ = entries
        a, b = (self._catalog.files[entry.file].url for entry in (first, second))
        return SchemaError(
            f"the key {self.feature!r} is not unique: record {first.record:,} of {a} and record "
            f"{second.record:,} of {b} both have {first.key[1:].decode(errors='replace')!r}"
        )

    def entries(self) -> list[Entry]:
        """Every key, with the first two records that have it."""

        def read(container: Container) -> list[Entry]:
            pages = range(len(container.keys(_SECTION)))
            workers = 1 if container.is_in_memory else 16
            found = map_all(lambda page: self._entries(container, page), pages, workers)
            entries = list(itertools.chain.from_iterable(found))
            if not all(x.key[:1] == b"b" or _INTEGER_KEY.fullmatch(x.key) for x in entries):
                raise container.bad("a page of keys is malformed")
            return entries

        return self._use(read)

    def confirm(self, value: object, payload: bytes, file: int, record: int) -> None:
        """Check the key in the record that was fetched for it."""
        if key_of(payload, self.feature) != encode_key(value):
            raise StaleIndexError(
                f"{self._catalog.files[file].url}: record {record:,} does not have the key that "
                "is stored for it; run `tfrecord-fs index --force --key` again"
            )
