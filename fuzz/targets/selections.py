"""Targets for saved views and for the outlines of records."""

import functools

import numpy as np
from harness import target
from inputs import MEMORY, dumped, fix_versions, json_of, write_records

import tfrecord_fs as tfr
from tfrecord_fs._formats.outlines import Outline
from tfrecord_fs._shards.index import container, parts
from tfrecord_fs._shards.index.format import KIND, Index
from tfrecord_fs._shards.sources.saved_view import format

VIEW, PARTS_INDEX = "/views/clean.tfrview", "/episodes/_tfrindex/part.tfri"
RECORD = {"id": 7, "frames": [bytes(1500)] * 4, "tokens": range(5000), "steps": [[0.5] * 400] * 3}
# A seed may have at most 8 KiB, so each has one large feature.
LARGE = {"frames": [bytes(1500)] * 3, "tokens": [1] * 4500, "steps": [[0.5] * 400] * 3}


@functools.cache
def saved():
    tfr.write_table({"id": range(8), "label": [0, 1] * 4}, "memory://views/rows", shards=2)
    fix_versions("/views")
    features = {"label": tfr.tfds.ClassLabel(names=["cat", "dog"])}
    dataset = tfr.open_dataset("memory://views/rows-*", features=features, schema={"id": "int32"})
    dataset.with_columns({"score": [0.5] * 8})[::3].save(f"memory:/{VIEW}")
    return format.decode(MEMORY.cat_file(VIEW), VIEW)


@target(lambda: dumped(saved().document), 400, tfr.TFRecordError, FileNotFoundError, ValueError)
def saved_view(data):
    """The document of a view, with its checksum put right. It can name only files in memory."""
    document, file = json_of(data), saved()
    if not isinstance(document, dict) or b'"url"' in dumped(document)[0]:
        return False
    schema = file.parquet.schema_arrow.remove_metadata()
    MEMORY.pipe_file("/views/input.tfrview", format.encode(document, schema, file.groups()))
    tfr.read_table("memory://views/input.tfrview").validate(full=True)
    return True


@target(lambda: [Outline.of(tfr.encode_example(RECORD)).encode()], 3000, tfr.TFRecordError)
def outline(data):
    try:
        found = Outline.decode(data)
    except ValueError:
        return False
    for large in found.large.values():
        assert (np.diff(large.parts[:, :2].ravel()) >= 0).all()
    found.payload({name: [b"part"] for name in found.large})
    return True


@target(
    lambda: [tfr.encode_example({"id": 7, x: y}) for x, y in LARGE.items()], 1000, tfr.TFRecordError
)
def outlined_record(data):
    """An outline and all its parts mean what the record means."""
    if (found := Outline.of(data)) is None:
        return False
    found = Outline.decode(found.encode())
    joined = found.payload({x: [data[a:b] for a, b, _ in y.parts] for x, y in found.large.items()})
    if found.is_example:
        expected = sorted(tfr.decode_example(data).items())
        assert repr(sorted(tfr.decode_example(joined).items())) == repr(expected)
    else:
        assert sorted(joined) == sorted(data)
    return True


@functools.cache
def with_parts():
    """The index of a shard of episodes."""
    write_records([RECORD] * 2, "/episodes/part")
    fix_versions("/episodes")
    tfr.build_index("memory://episodes/part", parts=True)
    return container.Container(PARTS_INDEX, KIND, MEMORY.cat_file(PARTS_INDEX))


def parts_pages():
    return [bytes([n]) + with_parts().page(tag, 0) for n, tag in enumerate(parts_tags())]


def parts_tags():
    return [tag for tag in with_parts().sections() if tag.startswith(parts.SECTION)]


@target(parts_pages, 300, tfr.TFRecordError)
def parts_page(data):
    """The first byte chooses a section of the parts, and the others become its page."""
    sections = {tag: list(pages) for tag, pages in with_parts().sections().items()}
    sections[parts_tags()[sum(data[:1]) % len(parts_tags())]] = [container.Page.of(0, data[1:])]
    index = Index.from_bytes(container.pack(KIND, with_parts().facts, sections), "index")
    found = parts.ShardParts(index)
    assert all(len(x) in (1, len(span)) for span, own in found.counts() for x in own.values())
    assert len(found.outlines(np.arange(2))) == 2
