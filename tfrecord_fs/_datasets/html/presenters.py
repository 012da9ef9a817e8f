"""Makes the records that are shown: as a source's description declares them, or as items."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._datasets.html.first_records import Found
from tfrecord_fs._datasets.html.items import features_of
from tfrecord_fs._datasets.html.record import PAYLOAD, Hints, Meaning, Record, describe_error
from tfrecord_fs._formats.connectors.containers import Dataset, FeaturesDict, Video
from tfrecord_fs._formats.connectors.layout import Leaf, leaves
from tfrecord_fs._formats.connectors.leaves import (
    Audio,
    BBox,
    ClassLabel,
    Connector,
    Image,
    LabeledImage,
)
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.field_metadata import CLASS_NAMES
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet

if TYPE_CHECKING:
    from tfrecord_fs._query.planner.declared import DeclaredColumns


@dataclass(frozen=True)
class Presenter:
    """Makes records of one source's payloads.

    Attributes:
        decode: Gives an item for each of some records. None shows the stored features.
        hints: They apply to what `decode` gives.
    """

    format: PayloadFormat = EXAMPLES
    decode: Callable[[Sequence[Found]], Sequence[Any]] | None = None
    hints: Hints = field(default_factory=Hints)

    @classmethod
    def of(cls, source: FileSet, with_others: bool = True) -> Self:
        """Shows what a table of the source has. `with_others` adds the undeclared features."""
        from tfrecord_fs._query.planner.declared import DeclaredColumns  # It imports Arrow.

        description, declared = source.description, DeclaredColumns.of(source)
        if not declared.schema.names:
            return cls(description.format)
        hints = Hints() if description.connectors is None else _hints(description.connectors)
        metadata = {x.name: x.metadata or {} for x in declared.schema}.items()
        names = {name: json.loads(x[CLASS_NAMES]) for name, x in metadata if CLASS_NAMES in x}
        return cls(
            description.format,
            lambda found: _declared_items(declared, found, with_others),
            replace(
                hints, class_names={**names, **hints.class_names}, declared=declared.schema.names
            ),
        )

    def records(self, positions: Sequence[int], found: Sequence[Found]) -> list[Record]:
        """The decoded records. One that does not decode has its stored features, and the reason."""
        if self.decode is None or not found:
            return [self.stored(n, x.payload) for n, x in zip(positions, found, strict=True)]
        try:
            return list(map(self._record, positions, self.decode(found)))
        except CancelledError:
            raise
        except Exception as error:  # A function given to `map` may raise anything.
            problem = f"Decoding failed, so these are the stored values. {describe_error(error)}"
        if len(found) > 1:
            return [self.records([n], [x])[0] for n, x in zip(positions, found, strict=True)]
        if message := self.format.message:  # A message has no stored values besides its fields.
            hints = Hints(payloads=f"{message.name} messages")
            return [Record(positions[0], {PAYLOAD: [found[0].payload]}, hints, problem)]
        stored = self.stored(positions[0], found[0].payload)
        return [replace(stored, problem=stored.problem or problem)]

    def stored(self, position: int, payload: bytes) -> Record:
        try:
            features = self.format.decode_mapping(payload)
        except TFRecordError as error:
            return Record(position, {PAYLOAD: [payload]}, problem=str(error))
        return Record(position, features_of(dict(sorted(features.items())), Hints()))

    def _record(self, position: int, item: Any) -> Record:
        if isinstance(item, bytes):
            return self.stored(position, item)
        return Record(position, features_of(item, self.hints), self.hints)


def _declared_items(
    declared: "DeclaredColumns", found: Sequence[Found], with_others: bool
) -> list[dict[str, Any]]:
    from tfrecord_fs._datasets.html.columns import rows_of
    from tfrecord_fs._query.arrow.decode import decode_batch
    from tfrecord_fs._query.arrow.inputs import DecodeInput

    blocks = [ScanBlock.single(x.payload, x.file, x.record, x.number) for x in found]
    batch, _ = decode_batch(declared.resolved, DecodeInput(blocks))
    rows = rows_of(batch, "." if declared.options.format.message else "/")  # as in the statistics
    if with_others and not declared.is_complete:
        for row, record in zip(rows, found, strict=True):
            stored = sorted(declared.options.format.decode_mapping(record.payload).items())
            row.update((x, y) for x, y in stored if declared.is_other(x) and x not in row)
    return rows


def _hints(root: Connector) -> Hints:
    found = [leaf for leaf in leaves(root) if not leaf.obstacle]
    connectors = {leaf.path: leaf.connector for leaf in found}.items()
    labels = {k: x.label if isinstance(x, LabeledImage) else x for k, x in connectors}.items()
    stepped = frozenset(leaf.path for leaf in found if _is_stepped(root, leaf))
    # Samples are played where there is one sound, or one for each step.
    played = {x.path for x in found if not x.is_file and len(x.lengths) == (x.path in stepped)}
    return Hints(
        {k: x.given_names or () for k, x in labels if isinstance(x, ClassLabel)},
        {k: x.bbox_format or "REL_YXYX" for k, x in connectors if isinstance(x, BBox)},
        {k: x.sample_rate for k, x in connectors if isinstance(x, Audio) and k in played},
        {k: meaning for k, x in connectors if isinstance(x, Image) and (meaning := _meaning(x))},
        stepped,
    )


def _meaning(image: Image) -> Meaning | None:
    if image.dtype.kind == "f":
        return "float bytes"
    return "class" if image.use_colormap else None


def _is_stepped(root: Connector, leaf: Leaf) -> bool:
    """Whether the outermost sequence around a leaf is an episode's steps or a video's frames."""
    node, keys = root, iter(leaf.keys)
    while isinstance(node, FeaturesDict):
        node = node[next(keys)]
    return isinstance(node, Dataset | Video) or leaf.sequences[:1] == ("steps",)
