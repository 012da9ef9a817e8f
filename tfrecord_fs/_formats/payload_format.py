"""What a format of payloads must offer. A source's description names its format.

A format is one folder of `_formats` with a class that follows `PayloadFormat`.
"""

from collections.abc import Callable, Collection, Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tfrecord_fs._formats.example.payloads import Locate, Needed, Payloads
from tfrecord_fs._formats.framing.layout import Buffer

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._base.budget import Budget
    from tfrecord_fs._formats.example.decoding import Decoded
    from tfrecord_fs._formats.message.message_type import MessageType


class PayloadFormat(Hashable, Protocol):
    """Turns payloads into the values that they store. It can be pickled and compared."""

    @property
    def message(self) -> "MessageType | None":
        """The protobuf type that declares every column, or None if the records decide them."""

    @property
    def fingerprint(self) -> str:
        """Tells apart the formats whose stored keys and columns differ. Empty for Examples."""

    def decode_columns(
        self,
        parts: Sequence[Payloads],
        locate: Locate,
        names: Collection[str] | None = None,
        *,
        skip_errors: bool = False,
        types_only: bool = False,
        overridden: Container[str] = (),
        allocate: "Callable[[int], pa.Buffer] | None" = None,
    ) -> "Decoded":
        """An Arrow array for each feature of these names, or for all.

        A payload of another format is raised or, with `skip_errors`, left out and listed.
        `overridden` has the features whose types the user gave.
        """

    def decode_mapping(self, payload: Buffer) -> dict[str, Any]:
        """The features of one payload. One of another format is a `CorruptRecordError`."""

    def needed(self, names: Collection[str]) -> Needed | None:
        """What a payload must keep for these features, or None if it must be whole."""

    def feature_values(self, payload: Buffer, name: str) -> list[Any] | None:
        """The values of one feature, or None if the payload lacks it."""


class ItemDecoder(Protocol):
    """Turns payloads into the items of a dataset. It can be pickled, and shared by threads."""

    def prepare(self, payloads: Payloads) -> "Callable[[int, Budget], Any]":
        """Do the work that a batch shares, and return a function from a row to its item."""
