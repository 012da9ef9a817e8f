"""Writing elements as a folder that TensorFlow loads."""

import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._datasets.tfdata.folders import METADATA, SPEC, VERSION, as_folder
from tfrecord_fs._datasets.tfdata.parts import ComponentSpec
from tfrecord_fs._datasets.tfdata.protos import SnapshotMetadataRecord
from tfrecord_fs._datasets.tfdata.specs import encode_spec
from tfrecord_fs._datasets.tfdata.structure import builder, flatten, paths
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._formats.tensors.protos import TensorProto, serialize
from tfrecord_fs._formats.tensors.variants import as_component, write_component
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.store import Store
from tfrecord_fs._writing.layouts import Existing, Layout
from tfrecord_fs._writing.output import Output
from tfrecord_fs._writing.shard_set import ShardSet

_CODECS = ("none", "gzip", "zlib", "snappy")
_DATA_FILE = "00000000.shard/00000000.snapshot"


def save(
    elements: Iterable[Any],
    url: Url,
    compression: str | None = None,
    *,
    storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> int:
    """Stream elements into a folder that `tf.data.Dataset.load` opens, and give their number.

    The spec is inferred: a dimension that varies becomes unknown. If an element fails, nothing
    is published and an earlier save in the folder stays as it was.

    Args:
        elements: At least one, all with the same structure and types. Tuples, named tuples and
            dictionaries nest; anything else is `None`, a sparse or ragged tensor, or what
            `encode_tensor` takes.
        url: The folder, on any fsspec store.
        compression: `"gzip"`, `"zlib"` or `"snappy"`. The folder does not record it, so
            TensorFlow's `load` must be told, in capitals.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The number of elements.

    Raises:
        SchemaError: An element has an unsupported type, or differs from the ones before it.

    Example:
        >>> from tfrecord_fs import tfdata
        >>> tfdata.save(({"x": [i, i + 1], "y": i} for i in range(5)), "s3://bucket/set")
        5
    """
    if isinstance(elements, bytes | str | Mapping):
        raise TypeError(f"save takes an iterable of elements, not {type(elements).__name__}")
    store, path = connect(url, storage_options, filesystem)
    codec = codec_for_writing(compression, path)
    if codec not in _CODECS:
        raise ValueError(f"TensorFlow loads no {codec}; use None, 'gzip', 'zlib' or 'snappy'")
    folder, run = as_folder(path), str(secrets.randbits(63))
    encoder = _Encoder(store.label(folder))
    earlier = store.walk(folder, lambda _: True) if store.on_disk else []
    output, access = (
        None,
        store.access(file.path for file in earlier if file.path.endswith(".snapshot")),
    )
    try:
        with progress_bar(progress, "saving", None, unit=" elements") as advance:
            for payloads in map(encoder.encode, elements):
                output = output or Output(
                    store, f"{folder}{run}/{_DATA_FILE}", codec, None, access=access
                )
                for payload in payloads:
                    output.write(payload)
                advance(1)
        if output is None:
            raise ValueError(f"{encoder.url}: there are no elements to infer a spec from")
        output.commit()
    finally:
        if output:
            output.abort()  # Aborting a committed file does nothing.
    _publish(store, folder, run, encoder)
    return encoder.count


class _Encoder:
    """Turns elements into records, and widens their spec to fit each."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.count = 0
        self.parts: list[ComponentSpec] = []

    def encode(self, element: Any) -> list[bytes]:
        payloads: list[bytes] = []
        path = ""
        try:
            for number, value in enumerate(self._flatten(element)):
                path = self._paths[number]
                payloads.append(self._encode(number, value))
        except (SchemaError, LimitError) as error:
            where = f"element {self.count:,}{path and f', component {path}'}"
            raise type(error)(f"{self.url}: {where}: {error}") from None
        self.count += 1
        return payloads

    def spec(self) -> bytes:
        return encode_spec(self._build(self.parts))

    def _flatten(self, element: Any) -> list[Any]:
        values, outline = flatten(element)
        if not self.count:
            if not values:
                raise SchemaError("it has no components")
            self._outline, self._paths, self._build = outline, [*paths(element)], builder(element)
        elif outline != self._outline:
            found, expected = (str(o).replace("Ellipsis", "...") for o in (outline, self._outline))
            raise SchemaError(f"its structure is {found}, but {expected} in earlier elements")
        return values

    def _encode(self, number: int, value: Any) -> bytes:
        component = as_component(value)
        if self.count:
            self.parts[number] = self.parts[number].widened(ComponentSpec.of(component))
        else:
            self.parts.append(ComponentSpec.of(component))
        write_component(proto := TensorProto(), component, Budget())
        return serialize(proto)


def _publish(store: Store, folder: str, run: str, encoder: _Encoder) -> None:
    """The metadata names the run, so it comes last. It is never there beside another spec."""
    metadata = SnapshotMetadataRecord(
        run_id=run,
        creation_timestamp=time.time_ns() // 1000,
        version=VERSION,
        dtype=[part.stored.number for part in encoder.parts],
        num_elements=encoder.count,
        finalized=True,
    )
    spec, data = encoder.spec(), serialize(metadata)
    layout = _MetadataFiles(store, folder, "snapshot", "")
    shard_set, found = ShardSet(layout, "none", overwrite=True).begun()
    old = {file.name: file for file in found}
    is_same = (
        SPEC in old and old[SPEC].size == len(spec) and store.read(old[SPEC], 0, len(spec)) == spec
    )
    if METADATA in old and not is_same:
        with shard_set.aborting():
            staged_spec = shard_set.stage(SPEC, lambda sink: sink(spec))
            shard_set.commit([staged_spec, shard_set.stage(METADATA, lambda sink: sink(data))])
        return
    if not is_same:
        store.put(folder + SPEC, spec)
    store.put(folder + METADATA, data)


class _MetadataFiles(Layout):
    """A save's spec and metadata, which must change together when the spec changes."""

    def existing(self) -> Existing:
        files = self.with_names(
            filter(None, (self.store.stat(self.root + x) for x in (METADATA, SPEC)))
        )
        return Existing(files, self.journals_among(filter(None, [self.store.stat(self.journal)])))

    def replaced(self, existing: Existing, overwrite: bool) -> list[str]:
        return [file.name for file in existing.shards]
