"""Atheris entry for the index reader: whatever an index says, only true records or our errors come.

Random bytes would fail the checksums at once, so the input edits a sound index under them.
"""

import gzip
import struct
import sys
import zlib

import atheris
import fsspec
import numpy as np

with atheris.instrument_imports(include=["tfrecord_fs"]):
    import tfrecord_fs as tfr
    from tfrecord_fs._framing.kernels import kernels
    from tfrecord_fs._index import container, format
    from tfrecord_fs._index.builder import build
    from tfrecord_fs._index.fetching import RecordFetch, fetch, fetch_one
    from tfrecord_fs._index.fragments import cut_fragment
    from tfrecord_fs._pipeline import Fragment, FragmentReader
    from tfrecord_fs._storage.naming.listing import resolve

format.PAGE_RECORDS = 8
RECORDS = [np.random.default_rng(i).bytes(i * 250) for i in range(30)]
FRAMES = [tfr.frame_record(record) for record in RECORDS]
ODD_VALUES = [0, 1, -1, 2**31, 2**56, 2**63, 2**70, None, True, 1.5, "gzip", "zlib", "none", [], {}]


def sample(name, data):
    fsspec.filesystem("memory").pipe_file(name, data)
    (file,) = resolve(f"memory://{name}")
    return file, container.Container(name, format.KIND, build(file))


SAMPLES = [sample("plain", b"".join(FRAMES)), sample("gzip", b"".join(map(gzip.compress, FRAMES)))]


def spliced(data, fuzz):
    at = fuzz.ConsumeIntInRange(0, len(data))
    size = fuzz.ConsumeIntInRange(0, 9)
    return data[:at] + fuzz.ConsumeBytes(size) + data[at + fuzz.PickValueInList([size, 0, 9999]) :]


@atheris.instrument_func
def edited(sound, fuzz):
    facts, sections = dict(sound.facts), sound.sections()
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


@atheris.instrument_func
def check(data):
    fuzz = atheris.FuzzedDataProvider(data)
    file, sound = fuzz.PickValueInList(SAMPLES)
    try:
        index = format.Index.from_bytes(edited(sound, fuzz), "index")
        if not (index.summary.describes(file) and index.summary.records):
            return
        number = fuzz.ConsumeIntInRange(0, index.summary.records - 1)
        assert fetch_one(file, number, index) in RECORDS
        every = np.arange(min(index.summary.records, 64))
        assert set(fetch([RecordFetch(file, every, index)])) <= set(RECORDS)
        parts = cut_fragment(Fragment(file), index, 3, fuzz.ConsumeBool())
        for block in FragmentReader().blocks(parts):
            assert set(block.payloads()) <= set(RECORDS)
    except tfr.TFRecordError:
        pass


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
