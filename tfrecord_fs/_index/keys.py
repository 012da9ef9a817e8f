"""The keys of a data set: from a feature's value to the record that has it."""

import contextlib
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex, TypeVar

import numpy as np

from tfrecord_fs._compression.codecs import Codec
from tfrecord_fs._errors import CorruptRecordError, LimitError, SchemaError, StaleIndexError, warn
from tfrecord_fs._index.catalog import Catalog
from tfrecord_fs._index.container import BadIndexError, Container, Page, pack
from tfrecord_fs._index.finding import files_at_once
from tfrecord_fs._index.locator import IndexLocator, IndexPath, fingerprint, in_cache
from tfrecord_fs._pipeline import Fragment, FragmentReader
from tfrecord_fs._progress import Advance, no_progress, progress_bar
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all

T = TypeVar("T")

MAX_KEY_BYTES = 4096
_KIND = _SECTION = "keys"
_PAGE_KEYS = 2048
_KEPT_DUPLICATES = 2  # enough to name two records in the error


class Entry(NamedTuple):
    key: bytes  # b"b" and the bytes, or b"i" and the integer in decimal
    file: int
    record: int


def _encode(value: object) -> bytes | None:
    if isinstance(value, str):
        return b"b" + value.encode(errors="surrogateescape")
    if isinstance(value, bytes | bytearray | memoryview):
        return b"b" + bytes(value)
    return b"i%d" % operator.index(value) if isinstance(value, SupportsIndex) else None


def _hash(key: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little")


def _key_of(payload: bytes, feature: str) -> bytes | None:
    from tfrecord_fs._example.mappings import feature_values

    values = feature_values(payload, feature)
    if not values:
        return None
    if len(values) > 1 or (key := _encode(values[0])) is None:
        raise SchemaError(f"the key {feature!r} must be one integer or one string of bytes")
    if len(key) > MAX_KEY_BYTES + 1:
        raise LimitError(f"its {feature!r} is longer than a key can be ({MAX_KEY_BYTES:,} bytes)")
    return key


def read_keys(
    file: File,
    feature: str,
    codec: Codec | None,
    checksums: bool,
    advance: Advance = no_progress,
    concurrent_readers: int = 1,
) -> list[bytes | None]:
    """The key of each record of a file; None where it has none."""
    keys: list[bytes | None] = []
    for block in FragmentReader(
        checksums=checksums, advance=advance, concurrent_readers=concurrent_readers
    ).blocks([Fragment(file, codec)]):
        try:
            for payload in block.payloads():
                keys.append(_key_of(payload, feature))
        except CorruptRecordError as error:
            raise block.error_at(len(keys) - block.first, str(error)) from None
        except (SchemaError, LimitError) as error:
            raise type(error)(f"{file.url}: record {len(keys):,}: {error}") from None
    return keys


def _read_all_keys(
    files: Sequence[File], feature: str, codec: Codec | None, checksums: bool, progress: bool | None
) -> list[list[bytes | None]]:
    concurrent_readers = files_at_once(files)
    with progress_bar(progress, "reading keys", sum(file.size or 0 for file in files)) as advance:
        return map_all(
            lambda file: read_keys(file, feature, codec, checksums, advance, concurrent_readers),
            files,
            concurrent_readers,
        )


def _identity(files: Sequence[File]) -> str:
    return fingerprint([(file.size, file.digest or file.version) for file in files])


def _pack(files: Sequence[File], feature: str, keys: list[list[bytes | None]]) -> bytes:
    rows = sorted(
        (_hash(key), key, file, record)
        for file, of_file in enumerate(keys)
        for record, key in enumerate(of_file)
        if key is not None
    )
    total, source = sum(map(len, keys)), files[0].store.label(files[0].root)
    if total and not rows:
        raise SchemaError(f"{source}: no record has a value for the key {feature!r}")
    if lacking := total - len(rows):
        warn(f"{source}: {lacking:,} of {total:,} records have no {feature!r} to be looked up by")
    pages, repeated = [], 0
    page: list[tuple[int, bytes, int, int]] = []
    for (hashed, _), group in itertools.groupby(rows, operator.itemgetter(0, 1)):
        if len(page) >= _PAGE_KEYS and hashed != page[-1][0]:
            pages.append(_page(page))
            page = []
        kept = list(itertools.islice(group, _KEPT_DUPLICATES))
        repeated += len(kept) > 1
        page += kept
    if repeated:
        warn(f"{source}: {repeated:,} values of the key {feature!r} are in more than one record")
    facts = {"feature": feature, "files": _identity(files), "keyless": lacking}
    return pack(_KIND, facts, {_SECTION: [*pages, _page(page)] if page else []})


def _page(rows: list[tuple[int, bytes, int, int]]) -> Page:
    hashes, keys, files, records = zip(*rows, strict=True)
    table = np.array([len(rows), *files, *records, *map(len, keys)], "<u8")
    return Page.of(hashes[0], table.tobytes() + b"".join(keys))


def _stored_path(files: Sequence[File], locator: IndexLocator, feature: str) -> IndexPath | None:
    home = locator.home(files[0]) if all(file.version for file in files) else None
    return home and home.child(f"keys-{fingerprint(feature, *map(locator.name, files))}.tfrk")


def _fresh(keys_path: IndexPath | None, files: Sequence[File], feature: str) -> Container | None:
    with contextlib.suppress(BadIndexError):
        container = keys_path and keys_path.open(_KIND)
        facts = container.facts if container else {}
        if (facts.get("feature"), facts.get("files")) == (feature, _identity(files)):
            return container
    return None


def store_keys(
    files: Sequence[File],
    locator: IndexLocator,
    feature: str,
    codec: Codec | None,
    checksums: bool,
    force: bool,
    progress: bool | None,
    read_all: Callable[..., list[list[bytes | None]]] = _read_all_keys,
) -> None:
    """Store the keys beside the manifest, unless sound and fresh ones are there."""
    keys_path = _stored_path(files, locator, feature)
    assert keys_path, "every file was indexed, so each has a version"
    with contextlib.suppress(BadIndexError, LimitError):
        if not force and (container := _fresh(keys_path, files, feature)):
            container.sections()
            return
    keys_path.put(_pack(files, feature, read_all(files, feature, codec, checksums, progress)))


class Keys:
    """Opens the stored keys when first asked, or else builds them in the local cache."""

    def __init__(self, catalog: Catalog, feature: str) -> None:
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
        catalog = self._catalog
        keys = _read_all_keys(
            catalog.files, self.feature, catalog.codec, catalog.checksums, catalog.progress
        )
        data = _pack(catalog.files, self.feature, keys)
        if cache := self._cache():
            cache.put_if_possible(data)
        return Container(catalog.files[0].url, _KIND, data)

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
        key = _encode(value)
        if key is None:
            raise TypeError(f"a key is an integer, a string or bytes, not {type(value).__name__}")

        def matches(container: Container) -> list[Entry]:
            page = container.find(_SECTION, _hash(key))
            entries = self._entries(container, page) if page >= 0 else ()
            return [entry for entry in entries if entry.key == key]

        found = self._use(matches)
        if not found:
            raise KeyError(value)
        if len(found) > 1:
            raise self.duplicate(found)
        return found[0].file, found[0].record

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
            return list(itertools.chain.from_iterable(found))

        return self._use(read)

    def confirm(self, value: object, payload: bytes, file: int, record: int) -> None:
        """Check the key in the record that was fetched for it."""
        if _key_of(payload, self.feature) != _encode(value):
            raise StaleIndexError(
                f"{self._catalog.files[file].url}: record {record:,} does not have the key that "
                "is stored for it; run `tfrecord-fs index --force --key` again"
            )
