"""Messages of one protobuf type as a `PayloadFormat`. Arrow is imported only for columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.payloads import Locate, Needed, Payloads, RecordRef, pack
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.message.fields import is_map, is_repeated
from tfrecord_fs._formats.message.message_type import MessageType
from tfrecord_fs._formats.outlines import field_name

if TYPE_CHECKING:
    from tfrecord_fs._formats.example.decoding import Decoded


@dataclass(frozen=True)
class MessageFormat:
    """It is also the `ItemDecoder` whose items are messages.

    Attributes:
        refuses_unknown: Whether a field that no column holds is an error, as it is in a copy.
    """

    message: MessageType
    refuses_unknown: bool = False

    @property
    def fingerprint(self) -> str:
        return self.message.fingerprint

    def decode_columns(
        self,
        parts: Sequence[Payloads],
        locate: Locate,
        names: Collection[str] | None = None,
        *,
        skip_errors: bool = False,
        **options: Any,
    ) -> "Decoded":
        """An array for each top field, with the branches that these dotted names choose."""
        from tfrecord_fs._formats.message.decoding import decode_payloads

        if names is not None:  # The others are folder names, which the schema has checked.
            names = sorted(filter(self.message.declares, names))
        memory = {"allocate": options["allocate"]} if options.get("allocate") else {}
        found = decode_payloads(
            self.message, parts, locate, names, skip_errors=skip_errors, **memory
        )
        if self.refuses_unknown and found.has_unknown.any():
            raise SchemaError(
                f"{found.locate(int(found.has_unknown.argmax()))} has fields or extensions that "
                f"{self.message.name} does not declare, and that would be lost; give the .proto "
                "that wrote it, or choose the fields to keep with `columns`"
            )
        return found

    def decode_mapping(self, payload: Buffer) -> dict[str, Any]:
        self.message.parse(payload)  # Its error names no place, which the caller adds.
        arrays = self.decode_columns([pack([payload])], RecordRef).arrays
        return {name: array[0].as_py() for name, array in arrays.items()}

    def needed(self, names: Collection[str]) -> Needed | None:
        known = self.message.descriptor.fields_by_name
        fields = [known[top] for name in names if (top := name.partition(".")[0]) in known]
        # The last member of a oneof counts, and parts do not keep the order of fields.
        if any(x.containing_oneof and len(x.containing_oneof.fields) > 1 for x in fields):
            return None
        return Needed(frozenset(field_name(field.number) for field in fields), is_example=False)

    def feature_values(self, payload: Buffer, name: str) -> list[Any] | None:
        """The values under a dotted name, as its column has them, but without lists around."""
        values, path = [self.message.parse(payload)], self.message.fields_at(name)
        for field in path:
            found = [(x, getattr(x, field.name)) for x in values]
            if is_map(field):
                values = [items[key] for _, items in found for key in sorted(items)]
            elif is_repeated(field):
                values = [item for _, items in found for item in items]
            else:
                values = [y for x, y in found if not field.has_presence or x.HasField(field.name)]
        last = path[-1].message_type.fields_by_name["value"] if is_map(path[-1]) else path[-1]
        if enum := last.enum_type:
            names = {value.number: value.name for value in reversed(enum.values)}
            values = [names.get(number, str(number)) for number in values]
        return [x.encode() if isinstance(x, str) else x for x in values]

    def prepare(self, payloads: Payloads) -> Callable[[int, Budget], Any]:
        data, starts, ends = payloads
        return lambda row, _: self.message.parse(data[starts[row] : ends[row]])
