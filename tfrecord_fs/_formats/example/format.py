"""Examples and SequenceExamples as a `PayloadFormat`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfrecord_fs._formats.example import mappings
from tfrecord_fs._formats.example.payloads import Locate, Needed, Payloads
from tfrecord_fs._formats.framing.layout import Buffer

if TYPE_CHECKING:
    from tfrecord_fs._formats.example.decoding import Decoded


@dataclass(frozen=True)
class ExampleFormat:
    """The format that a source has unless its description names another."""

    message = None
    fingerprint = ""

    def decode_columns(
        self,
        parts: Sequence[Payloads],
        locate: Locate,
        names: Collection[str] | None = None,
        **options: Any,
    ) -> "Decoded":
        from tfrecord_fs._formats.example.decoding import decode_payloads

        return decode_payloads(parts, locate, names, **options)

    def decode_mapping(self, payload: Buffer) -> dict[str, Any]:
        return mappings.decode_example(payload)

    def needed(self, names: Collection[str]) -> Needed:
        return Needed(frozenset(names))

    def feature_values(self, payload: Buffer, name: str) -> list[Any] | None:
        return mappings.feature_values(payload, name)


EXAMPLES = ExampleFormat()
