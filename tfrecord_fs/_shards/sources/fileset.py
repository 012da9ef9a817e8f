"""A source after it has been opened: its files, and how to read them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from tfrecord_fs._base.errors import OnDamage, TFRecordError
from tfrecord_fs._formats.compression.codecs import HEAD_BYTES, Codec, detect
from tfrecord_fs._formats.example.payloads import Needed
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.description import Description
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:  # Streaming starts faster without NumPy, which views need.
    from tfrecord_fs._shards.sources.views import View


def _ignore(error: TFRecordError) -> None:
    """The damage handler of a preliminary pass. The real pass reports the same damage later."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read any file of a source. It can be pickled if the user's `on_error` can.

    Attributes:
        locator: Where the stored indexes are.
        codec: None to detect each file's compression from its content.
        on_damage: Receives each error while reading goes on. None raises the first.
        most_ahead: Limits a stream's read-ahead to so many bytes, for a reader that stops early.
        needed: If set, parts are looked for, and payloads may lack all other large values.
    """

    locator: IndexLocator = field(default_factory=IndexLocator)
    codec: Codec | None = None
    checksums: bool = True
    on_damage: OnDamage | None = None
    progress: bool | None = False
    most_ahead: int | None = None
    needed: Needed | None = None

    def codec_of(self, file: File) -> Codec:
        """A file's codec, for a caller that reads no records. It costs at most one small read."""
        if self.codec or not file.size:
            return self.codec or "none"
        return detect(file.store.read(file, 0, min(file.size, HEAD_BYTES)))

    def quiet(self) -> Self:
        """Options that skip the same records as these do, without reporting them."""
        return replace(self, on_damage=_ignore) if self.on_damage else self


@dataclass(frozen=True, repr=False)
class FileSet:
    """The records that a `source` argument names. `open_source` makes one.

    Attributes:
        files: The versions that were listed. There is at least one.
        counts: The number of records that the source's metadata declares for each file.
        view: Which records to read and in what order, or None for all of them in file order.
        description: What the records hold.
        split: The split expression, if the source is a TensorFlow Datasets folder.
        splits: The names of all of that folder's splits.
    """

    files: Sequence[File]
    options: ReadOptions = field(default_factory=ReadOptions)
    counts: Sequence[int] | None = None
    view: "View | None" = None
    description: Description = field(default_factory=Description)
    split: str | None = None
    splits: tuple[str, ...] = ()

    @property
    def is_repeatable(self) -> bool:
        """False for a pipe, which can be read only once."""
        return all(file.size is not None or file.store.concurrent for file in self.files)

    @property
    def stored_bytes(self) -> int:
        return sum(file.size or 0 for file in self.files)

    def whole_file(self, number: int) -> Fragment:
        """The fragment that has every record of one file."""
        declared = None if self.counts is None else self.counts[number]
        return Fragment(self.files[number], self.options.codec, records=declared)

    def whole_files(self) -> list[Fragment]:
        return [self.whole_file(number) for number in range(len(self.files))]

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def tolerant(self) -> Self:
        """The source, which skips damage without reporting it."""
        return self.with_options(on_damage=_ignore)

    def quiet(self) -> Self:
        return replace(self, options=self.options.quiet())
