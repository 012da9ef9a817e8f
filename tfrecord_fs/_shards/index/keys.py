"""The keys of a data set: from a feature's value to the record that has it.

They are in one key index, or in one for each segment of a folder that jobs append to.
"""

import collections
import contextlib
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple, TypeVar

import numpy as np

from tfrecord_fs._base.errors import LimitError, SchemaError, StaleIndexError, warn
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.container import (
    BadIndexError,
    Container,
    Sections,
    pack,
    pack_in_chunks,
)
from tfrecord_fs._shards.index.finding import each_file, fresh_index
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath, in_cache
from tfrecord_fs._shards.index.shard_keys import (
    KeyFeature,
    ShardKeys,
    encode_key,
    key_of,
    read_keys,
    stored_keys,
)
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.naming.journal import turn_of
from tfrecord_fs._storage.store import File, fingerprint

T = TypeVar("T")
StoredForm = Callable[[object], object]  # gives the value that a record stores for a key

_KIND = _SECTION = "keys"
_INTEGER_KEY = re.compile(rb"i-?[0-9]{1,19}")


class Entry(NamedTuple):
    key: bytes  # b"b" and the bytes, or b"i" and the integer in decimal
    file: int
    record: int


class _Part(NamedTuple):
    """The key index of some of a data set's files."""

    container: Container
    numbers: Sequence[int]  # of those files, in the data set


def check_key_name(key: object) -> None:
    """Refuse a `key` argument that is neither None nor one feature's name."""
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be the name of one feature, as a str, not {key!r}")


def _hash(key: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little")


def _identity(files: Sequence[File]) -> str:
    return fingerprint([(file.size, file.digest or file.version) for file in files])


def _each_key(
    catalog: Catalog,
    files: Sequence[File],
    feature: KeyFeature,
    receive: Callable[[int, ShardKeys], None],
) -> None:
    """Pass on each file's keys: from its index as far as it has them, and else from its records."""

    def read(number: int, advance: Advance, readers: int) -> None:
        file, done = files[number], 0
        if index := fresh_index(file, catalog.locator.sidecar(file)):
            for keys in stored_keys(index, feature):
                receive(number, keys)
                done = keys.end
        if index and done == index.summary.records:
            advance(file.size or 0)
            return
        reader = FragmentReader(None, catalog.checksums, advance, readers)
        for keys in read_keys(reader, Fragment(file, catalog.codec), feature, done):
            receive(number, keys)

    each_file(files, catalog.progress, "reading keys", read)


def _merge(
    catalog: Catalog, files: Sequence[File], feature: KeyFeature
) -> tuple[dict[str, object], Sections]:
    """Return the facts and the sections of the key index of these files."""
    from tfrecord_fs._shards.index.key_sorting import (
        KeySorter,  # Looking up a stored key needs no Arrow.
    )

    with contextlib.closing(KeySorter()) as sorter:
        _each_key(catalog, files, feature, sorter.add)
        pages = sorter.pages()
    total, lacking = sorter.records, sorter.keyless
    source = files[0].store.label(files[0].root)
    if total and lacking == total and len(files) == len(catalog.files):
        raise SchemaError(f"{source}: no record has a value for the key {feature!r}")
    if lacking:
        warn(f"{source}: {lacking:,} of {total:,} records have no {feature!r} to be looked up by")
    if repeated := sorter.repeated:
        values, are = ("value", "is") if repeated == 1 else ("values", "are")
        how_many = f"{repeated:,} {values} of the key {feature!r}"
        warn(f"{source}: {how_many} {are} in more than one record")
    return {"feature": feature.stored_name, "files": _identity(files), "keyless": lacking}, {
        _SECTION: pages
    }


def _segments(files: Sequence[File]) -> list[list[int]]:
    """The numbers of the files, grouped by their jobs' turns into ranges of 2**k turns.

    An append changes only the last segment, as a carry changes the last digits of a count.
    """
    turns = [turn_of(file.path) for file in files]
    end, segments = max(turns) + 1, collections.defaultdict(list)
    for number, turn in enumerate(turns):
        segments[(turn ^ end).bit_length()].append(number)
    return list(segments.values())


def _segment_prefix(feature: KeyFeature) -> str:
    return f"keys-{fingerprint(feature.stored_name)}-"


def _stored_path(
    files: Sequence[File], locator: IndexLocator, feature: KeyFeature, is_segment: bool = False
) -> IndexPath | None:
    home = locator.home(files[0]) if all(file.version for file in files) else None
    prefix = _segment_prefix(feature) if is_segment else "keys-"
    name = f"{prefix}{fingerprint(feature.stored_name, *map(locator.name, files))}.tfrk"
    return home and home.child(name, files)


def _fresh(
    keys_path: IndexPath | None, files: Sequence[File], feature: KeyFeature
) -> Container | None:
    with contextlib.suppress(BadIndexError):
        container = keys_path and keys_path.open(_KIND)
        facts = container.facts if container else {}
        if (facts.get("feature"), facts.get("files")) == (feature.stored_name, _identity(files)):
            return container
    return None


def has_stored_keys(catalog: Catalog, feature: KeyFeature) -> bool:
    """Whether an undamaged key index for exactly these versions of the files is stored."""
    files = catalog.files
    with contextlib.suppress(BadIndexError, LimitError):
        if container := _fresh(_stored_path(files, catalog.locator, feature), files, feature):
            container.check()
            return True
    return False


def store_keys(catalog: Catalog, feature: KeyFeature) -> None:
    """Merge the keys of the files into one key index, and store it beside the manifest."""
    keys_path = _stored_path(catalog.files, catalog.locator, feature)
    assert keys_path, "every file was indexed, so each has a version"
    keys_path.put(pack_in_chunks(_KIND, *_merge(catalog, catalog.files, feature)))


def stored_segments(home: IndexPath, feature: KeyFeature) -> list[File]:
    """The key indexes of segments that are in a folder of indexes."""
    return home.store.ls(home.path + _segment_prefix(feature))[0]


def update_segments(
    catalog: Catalog, feature: KeyFeature, stored: Sequence[File], earlier: Sequence[File]
) -> None:
    """Store the segments that a folder lacks, and remove the key indexes that they supersede.

    Args:
        stored: The segments, listed before the catalog's files, so that none is newer than they.
        earlier: The folder's shards before the append.
    """
    locator, superseded = catalog.locator, {file.path for file in stored}
    for numbers in _segments(catalog.files):
        files = [catalog.files[number] for number in numbers]
        if keys_path := _stored_path(files, locator, feature, is_segment=True):
            if keys_path.path not in superseded or not _fresh(keys_path, files, feature):
                keys_path.put(pack_in_chunks(_KIND, *_merge(catalog, files, feature)))
            superseded.discard(keys_path.path)
    earlier = sorted(earlier, key=lambda file: file.path)
    if (
        earlier
        and earlier != list(catalog.files)
        and (whole := _stored_path(earlier, locator, feature))
    ):
        superseded.add(whole.path)
    map_all(catalog.files[0].store.remove, superseded, 16)


class Keys:
    """Opens the stored keys when first asked, or else builds them in the local cache."""

    def __init__(
        self, catalog: Catalog, feature: KeyFeature, stored_form: StoredForm | None = None
    ) -> None:
        self.feature, self.stored_form = feature, stored_form
        self._catalog = catalog
        self._parts: list[_Part] = []

    def _use(self, question: Callable[[_Part], list[T]]) -> list[T]:
        """The answers of all parts, joined."""

        def ask() -> list[T]:
            threads = 1 if all(part.container.is_in_memory for part in self._parts) else 16
            return list(itertools.chain.from_iterable(map_all(question, self._parts, threads)))

        with self._catalog.once("keys"):
            self._parts = self._parts or self._open()
        try:
            return ask()
        except BadIndexError as error:
            warn(f"{error}; reading the keys again")
            self._parts = [self._build(range(len(self._catalog.files)))]
            return ask()

    def _open(self) -> list[_Part]:
        files = self._catalog.files
        if whole := self._existing(range(len(files)), is_segment=False):
            return [whole]
        segments = _segments(files) if any(turn_of(x.path) for x in files) else []
        parts = map_all(lambda numbers: self._existing(numbers, is_segment=True), segments, 16)
        if not any(parts):
            return [self._build(range(len(files)))]
        return [part or self._build(x) for part, x in zip(parts, segments, strict=True)]

    def _existing(self, numbers: Sequence[int], is_segment: bool) -> _Part | None:
        files = [self._catalog.files[number] for number in numbers]
        stored = _stored_path(files, self._catalog.locator, self.feature, is_segment)
        for keys_path in (self._cache(files), stored):
            if container := _fresh(keys_path, files, self.feature):
                return _Part(container, numbers)
        return None

    def _cache(self, files: Sequence[File]) -> IndexPath | None:
        name = fingerprint(self.feature.stored_name, *(file.url for file in files)) + ".tfrk"
        return in_cache(name) if all(file.version for file in files) else None

    def _build(self, numbers: Sequence[int]) -> _Part:
        files = [self._catalog.files[number] for number in numbers]
        content = _merge(self._catalog, files, self.feature)
        if cache := self._cache(files):
            with contextlib.suppress(OSError):
                cache.put(pack_in_chunks(_KIND, *content))
                if container := _fresh(cache, files, self.feature):
                    return _Part(container, numbers)
        return _Part(Container(files[0].url, _KIND, pack(_KIND, *content)), numbers)

    def _entries(self, part: _Part, page: int, wanted: Set[bytes] | None = None) -> list[Entry]:
        container = part.container
        plain = container.page(_SECTION, page)
        count = int.from_bytes(plain[:8], "little")
        at = 8 + 24 * count
        if not count or at > len(plain):
            raise container.bad("a page of keys is malformed")
        files, records, sizes = np.frombuffer(plain[8:at], "<u8").reshape(3, count).tolist()
        bounds = list(itertools.accumulate(sizes, initial=at))
        if bounds[-1] != len(plain) or max(files) >= len(part.numbers):
            raise container.bad("a page of keys is malformed")
        keys = [plain[start:end] for start, end in itertools.pairwise(bounds)]
        rows = [row for row, key in enumerate(keys) if wanted is None or key in wanted]
        return [Entry(keys[row], part.numbers[files[row]], records[row]) for row in rows]

    def find(self, value: object) -> tuple[int, int]:
        """The file and the number in it of the one record with this key."""
        return self.find_many([value])[0]

    def find_many(self, values: Sequence[object]) -> list[tuple[int, int]]:
        """Like `find` for each value. Each page is read once, and the pages concurrently."""
        keys = list(map(self._key, values))
        wanted = set(keys)

        def matches(part: _Part) -> list[Entry]:
            def read(page: int) -> list[Entry]:
                return self._entries(part, page, wanted)

            pages = {part.container.find(_SECTION, _hash(key)) for key in wanted} - {-1}
            threads = 1 if part.container.is_in_memory else 32
            return list(itertools.chain.from_iterable(map_all(read, pages, threads)))

        found: dict[bytes, list[Entry]] = {}
        for entry in self._use(matches):
            found.setdefault(entry.key, []).append(entry)
        for value, key in zip(values, keys, strict=True):
            if key not in found:
                raise KeyError(value)
            if len(found[key]) > 1:
                raise self.duplicate(found[key])
        return [(found[key][0].file, found[key][0].record) for key in keys]

    def duplicate(self, entries: Iterable[Entry]) -> SchemaError:
        first, second, *_ = sorted(entries)
        a, b = (self._catalog.files[entry.file].url for entry in (first, second))
        return SchemaError(
            f"the key {self.feature!r} is not unique: record {first.record:,} of {a} and record "
            f"{second.record:,} of {b} both have {first.key[1:].decode(errors='replace')!r}"
        )

    def entries(self) -> list[Entry]:
        """Every key, with at least the first two records that have it."""

        def read(part: _Part) -> list[Entry]:
            container = part.container
            pages = range(len(container.keys(_SECTION)))
            workers = 1 if container.is_in_memory else 16
            found = map_all(lambda page: self._entries(part, page), pages, workers)
            entries = list(itertools.chain.from_iterable(found))
            if not all(x.key[:1] == b"b" or _INTEGER_KEY.fullmatch(x.key) for x in entries):
                raise container.bad("a page of keys is malformed")
            return entries

        return self._use(read)

    def _key(self, value: object) -> bytes:
        stored = self.stored_form(value) if self.stored_form else value
        if (key := encode_key(stored)) is None:
            raise TypeError(f"a key is an integer, a string or bytes, not {type(stored).__name__}")
        return key

    def confirm(self, value: object, payload: bytes, file: int, record: int) -> None:
        """Check the key in the record that was fetched for it."""
        if key_of(payload, self.feature) != self._key(value):
            raise StaleIndexError(
                f"{self._catalog.files[file].url}: record {record:,} does not have the key that "
                "is stored for it; run `tfrecord-fs index --force --key` again"
            )
