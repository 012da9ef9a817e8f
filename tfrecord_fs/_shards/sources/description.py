"""What a source's records hold. Every reader takes its values from this one description."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, cast

from tfrecord_fs._base.errors import warn
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.payload_format import ItemDecoder, PayloadFormat
from tfrecord_fs._shards.sources.keywords import Features
from tfrecord_fs._shards.sources.tfds.features import FeaturesFile
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:  # Connectors need NumPy, without which a stream starts faster.
    from tfrecord_fs._formats.connectors.leaves import Connector
    from tfrecord_fs._shards.sources.added import AddedColumns

_EVENT_FILE = re.compile(r"\.tfevents(?![^/]*\.tfrecord)[^/]*$")


@dataclass(frozen=True)
class Description:
    """The reader's arguments, and the features.json beside the shards. It can be pickled.

    `_query/schemas/described.py` adds any stored schema, and gives a table its types.

    Attributes:
        format: How payloads store their values.
        given: The connectors of the `features` argument.
        features_file: Where the source's own connectors may be. It is read on first use.
        paths: The paths that `features` chose, or None for all.
        is_raw: Whether `features=False` asked to ignore every stored description.
        decodes_items: Whether a dataset's items are decoded values instead of payloads.
        table_shape: The arguments of `TableShape` that were given.
        added: The columns that `with_columns` added.
    """

    format: PayloadFormat = EXAMPLES
    given: "Connector | None" = None
    features_file: FeaturesFile | None = None
    paths: tuple[str, ...] | None = None
    is_raw: bool = False
    decodes_items: bool = False
    table_shape: Mapping[str, Any] = field(default_factory=dict)
    added: "AddedColumns | None" = None

    def with_features(self, features: Features) -> Self:
        """This description after a reader's `features` argument."""
        if features is None:
            return self
        if features is False:
            return type(self)(
                features_file=self.features_file,
                is_raw=True,
                table_shape=self.table_shape,
                added=self.added,
            )
        described = replace(self, is_raw=False, decodes_items=True)
        if features is True:
            return described
        from tfrecord_fs._formats.connectors.leaves import Connector
        from tfrecord_fs._formats.connectors.parsing import given_features

        if isinstance(features, Mapping | Connector) or hasattr(features, "to_json"):
            return replace(described, format=EXAMPLES, given=given_features(features), paths=None)
        return replace(described, paths=_checked_paths(features))

    def with_message(self, message: Any, decodes_items: bool = True) -> Self:
        """This description after a reader's `message` argument."""
        if message is None:
            return self
        if self.given is not None:
            raise ValueError("features describes Examples, so it does not go with message")
        format = format_for(message)
        return replace(
            self, format=format, features_file=None, is_raw=False, decodes_items=decodes_items
        )

    def with_table_shape(self, shape: Mapping[str, Any]) -> Self:
        """This description after a reader's `columns`, `schema`, `text`, `lists` and `nested`."""
        given = {name: x for name, x in shape.items() if x is not None and x is not False}
        for name in given.keys() & {"columns", "text"}:
            if isinstance(given[name], Iterable) and not isinstance(given[name], str):
                given[name] = tuple(given[name])  # An iterator could be read only once.
        return replace(self, table_shape={**self.table_shape, **given}) if given else self

    @property
    def shows_payloads(self) -> bool:
        """Whether a table's rows are just the payloads, so that a copy of those is a copy of it."""
        is_shaped = "columns" in self.table_shape or self.table_shape.get("schema")
        return not (is_shaped or self.added or self.paths is not None)

    @functools.cached_property
    def connectors(self) -> "Connector | None":
        """The connectors of the chosen features, or None if nothing describes the records."""
        if self.is_raw or self.format.message:
            return None
        if self.given is None:
            return self.features_file.read(self.paths) if self.features_file else None
        from tfrecord_fs._formats.connectors.layout import select

        return self.given if self.paths is None else select(self.given, self.paths)

    def item_connectors(self) -> "Connector":
        """The connectors of decoded items. What is not described is given as it is stored."""
        from tfrecord_fs._formats.connectors.containers import FeaturesDict
        from tfrecord_fs._formats.connectors.leaves import Stored

        if self.connectors is not None:
            return self.connectors
        root = Stored("nothing describes it")
        return root if self.paths is None else FeaturesDict(dict.fromkeys(self.paths, root))

    def item_decoder(self, images: bool = True, audio: bool = True) -> ItemDecoder | None:
        """What makes the items of a dataset, or None if they are payloads.

        `images` and `audio` say whether to decode the files that features hold.
        """
        if not self.decodes_items:
            return None
        if self.format.message:
            return cast(ItemDecoder, self.format)
        from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
        from tfrecord_fs._formats.connectors.layout import leaves

        root, file = self.item_connectors(), self.features_file
        where = f"{file.url}: " if file and self.given is None else ""
        if self.connectors is None:
            if file and file.is_expected and not self.is_raw:
                cause = "it is missing or may not be read"
                warn(f"{where}{cause}, so examples hold the stored values, undecoded")
        elif obstacles := [f"{x.path!r} ({x.obstacle})" for x in leaves(root) if x.obstacle]:
            warn(f"{where}examples hold the stored values, undecoded, for {', '.join(obstacles)}")
        return ExampleDecoder(root, images, audio)


def format_of(files: Sequence[File]) -> PayloadFormat:
    """The format that the files' names tell: TensorBoard's events, or else Examples."""
    if not all(_EVENT_FILE.search(file.path) for file in files):
        return EXAMPLES
    from tfrecord_fs._formats.message.events import event_type

    return format_for(event_type())


def format_for(message: Any) -> PayloadFormat:
    """The format that a `message` argument names."""
    if message is None:
        return EXAMPLES
    from tfrecord_fs._formats.message.format import MessageFormat
    from tfrecord_fs._formats.message.message_type import MessageType

    return MessageFormat(MessageType.of(message))


def common_description(descriptions: Sequence[Description]) -> Description:
    """The description of joined sources: each part of it on which all of them agree."""
    first = descriptions[0]
    if all(description == first for description in descriptions):
        return first

    def agreed(name: str, otherwise: Any) -> Any:
        value = getattr(first, name)
        return value if all(getattr(x, name) == value for x in descriptions) else otherwise

    if (format := agreed("format", None)) is None:
        raise ValueError("the sources hold different kinds of payloads; read them separately")
    return Description(
        format,
        given=agreed("connectors", None),
        paths=agreed("paths", None),
        is_raw=agreed("is_raw", False),
        decodes_items=agreed("decodes_items", False),
        table_shape=agreed("table_shape", {}),
    )


def _checked_paths(features: Any) -> tuple[str, ...]:
    if isinstance(features, str):
        return (features,)
    paths = tuple(features) if isinstance(features, Iterable) else (features,)
    for path in paths:
        if not isinstance(path, str):
            raise TypeError(
                "features is a mapping of connectors, a list of paths such as 'steps/action', "
                f"True or False; it cannot hold {path!r}"
            )
    return paths
