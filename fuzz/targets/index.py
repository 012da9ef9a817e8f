"""Targets for indexes: whatever one says, only true records or the package's errors come out."""

import contextlib
import functools
import gzip
import shutil
import struct
import zlib

import atheris
import numpy as np
from harness import target
from inputs import MEMORY, fix_versions, write_records
from mutation import spliced

import tfrecord_fs as tfr
from tfrecord_fs._base.config import settings
from tfrecord_fs._engines.filesystem import TFRecordFileSystem
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index import container, format, manifest, shard_keys
from tfrecord_fs._shards.index.builder import build
from tfrecord_fs._shards.index.fetching import RecordFetch, fetch, fetch_one
from tfrecord_fs._shards.index.fragments import cut_fragment
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.naming.listing import resolve

RECORDS = [np.random.default_rng(i).bytes(i * 250) for i in range(30)]
FRAMES = [tfr.frame_record(record) for record in RECORDS]
ODD_VALUES = [0, 1, -1, 2**31, 2**56, 2**63, 2**70, None, True, 1.5, "gzip", "zlib", "none", [], {}]


def sample(name, data):
    MEMORY.pipe_file(name, data)
    fix_versions(name)
    (file,) = resolve(f"memory://{name}")
    return file, container.Container(name, format.KIND, build(file))


@functools.cache
def samples():
    format.PAGE_RECORDS = 8
    return [sample("plain", b"".join(FRAMES)), sample("gzip", b"".join(map(gzip.compress, FRAMES)))]


def pages_of(sound):
    return {tag: list(pages) for tag, pages in sound.sections().items()}


def edited(sound, fuzz):
    facts, sections = dict(sound.facts), pages_of(sound)
    for _ in range(fuzz.ConsumeIntInRange(0, 3)):
        pages = fuzz.PickValueInList(list(sections.values()))
        number = fuzz.ConsumeIntInRange(0, len(pages) - 1)
        key, plain = pages[number].key, zlib.decompress(pages[number].stored)
        match fuzz.ConsumeIntInRange(0, 3):
            case 0:
                facts[fuzz.PickValueInList(list(facts))] = fuzz.PickValueInList(ODD_VALUES)
            case 1:
                facts[fuzz.PickValueInList(list(facts))] = fuzz.ConsumeUInt(3)
            case 2:
                pages[number] = container.Page.of(key, spliced(plain, fuzz))
            case 3:
                pages[number] = container.Page.of(
                    fuzz.ConsumeUInt(fuzz.PickValueInList([2, 8])), plain
                )
    data = container.pack(format.KIND, facts, sections)
    if fuzz.ConsumeBool():  # Edit the head itself, and put its checksum right.
        data = spliced(data, fuzz).ljust(24, b"\0")
        size = sum(struct.unpack_from("<II", data, 12))
        data = data[:20] + struct.pack("<I", kernels.crc32c(data[24 : 24 + size])) + data[24:]
    return data


@target(lambda: [bytes(16), bytes(15) + b"\1"], 700, tfr.TFRecordError)
def index(data):
    """Random bytes would fail the checksums, so the input edits a sound index under them."""
    fuzz = atheris.FuzzedDataProvider(data)
    file, sound = fuzz.PickValueInList(samples())
    index = format.Index.from_bytes(edited(sound, fuzz), "index")
    if not (index.summary.describes(file) and index.summary.records):
        return False
    number = fuzz.ConsumeIntInRange(0, index.summary.records - 1)
    assert fetch_one(file, number, index) in RECORDS
    every = np.arange(min(index.summary.records, 64))
    assert set(fetch([RecordFetch(file, every, index)])) <= set(RECORDS)
    parts = cut_fragment(Fragment(file), index, 3, fuzz.ConsumeBool())
    for block in FragmentReader().blocks(parts):
        assert set(block.payloads()) <= set(RECORDS)
    return None


@functools.cache
def keyed():
    """The files of two shards that are indexed by a key."""
    for number in range(2):
        records = ({"id": key, "text": f"of {key}"} for key in range(3 * number, 3 * number + 3))
        write_records(records, f"/keyed/{number}.tfrecord")
    fix_versions("/keyed")
    tfr.build_index("memory://keyed", key="id")
    return {path: MEMORY.cat_file(path) for path in MEMORY.find("/keyed")}


def stored(suffix, kind):
    path = next(path for path in keyed() if path.endswith(suffix))
    return path, container.Container(path, kind, keyed()[path])


def first_page(suffix, kind, tag):
    return [stored(suffix, kind)[1].page(tag, 0)]


def replace_page(suffix, kind, tag, data):
    """Store a file of the keyed shards with these bytes as the one page of a section."""
    path, sound = stored(suffix, kind)
    sections = pages_of(sound)
    sections[tag] = [container.Page.of(sections[tag][0].key, data)]
    MEMORY.pipe_file(path, packed := container.pack(kind, sound.facts, sections))
    return packed


KEY = shard_keys.KeyFeature("id")
SHARD_KEYS = "0.tfrecord.tfri", format.KIND, shard_keys.section_of(KEY)
MERGED_KEYS = ".tfrk", "keys", "keys"
MANIFEST = manifest.NAME, "manifest", "files"


@target(lambda: first_page(*SHARD_KEYS), 600)
def keys_of_shard(data):
    """Keys that are accepted are one for each record, and have all of the page's bytes."""
    index = format.Index.from_bytes(replace_page(*SHARD_KEYS, data), "index")
    if not shard_keys.has_keys(index, KEY):
        return False
    (keys,) = shard_keys.stored_keys(index, KEY)
    assert len(keys.sizes) == 3 and keys.data == data[8:]
    return None


@target(lambda: first_page(*MERGED_KEYS), 100, tfr.TFRecordError, naming="memory://")
def key_index(data):
    """A key gives its own record or none, and the keys can be listed as paths."""
    shutil.rmtree(settings.cache_dir, ignore_errors=True)  # It would hide the stored keys.
    replace_page(*MERGED_KEYS, data)
    dataset = tfr.open_dataset("memory://keyed", key="id")
    for key in 0, 4:
        with contextlib.suppress(KeyError):
            assert tfr.decode_example(dataset.lookup(key))["id"] == [key]
    TFRecordFileSystem("memory://keyed", key="id").ls("", detail=False)


@target(lambda: first_page(*MANIFEST), 120, tfr.TFRecordError, naming="memory://")
def index_manifest(data):
    """A wrong count is noticed when its shard is read. So only a count of 0 can hide records."""
    replace_page(*MANIFEST, data)
    dataset = tfr.open_dataset("memory://keyed")
    records = dataset.take(range(min(len(dataset), 6)))
    ids = [tfr.decode_example(record)["id"][0] for record in records]
    assert ids in ([0, 1, 2, 3, 4, 5], [0, 1, 2], [3, 4, 5], [])
