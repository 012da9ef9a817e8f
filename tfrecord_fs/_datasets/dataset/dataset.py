"""A data set as a list."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, Unpack, overload

from tfrecord_fs._base.errors import (
    holding_warnings,
)
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._datasets.dataset import tf_data_hints
from tfrecord_fs._datasets.dataset.base import DatasetBase
from tfrecord_fs._datasets.dataset.errors import NotATableError
from tfrecord_fs._datasets.dataset.mapping import apply
from tfrecord_fs._datasets.dataset.positions import length_of, number_at, numbers_at, selected_by
from tfrecord_fs._datasets.dataset.tables import rows_to_add, strict_table
from tfrecord_fs._formats.example.payloads import RecordRef
from tfrecord_fs._shards.index.ranges import FEW_BYTES, FEW_REQUESTS
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import Filters, TableShape
from tfrecord_fs._shards.sources.records import CutRecords, Location
from tfrecord_fs._shards.sources.views import (
    Evened,
    Selected,
    Shuffled,
    Whole,
)
from tfrecord_fs._storage.connect import Options, Url

if TYPE_CHECKING:
    import pyarrow as pa


# A loop of small takes would read the same gaps many times. A large one needs to save requests.
_LARGEST_FRUGAL_TAKE = 4096


class Dataset(DatasetBase, Sequence[Any]):
    """The records of many files as one read-only sequence. `open_dataset` gives one.

    An item is a payload as `bytes`, or a decoded dict if the dataset was opened with `features`.
    A slice, a list of indices, a mask, `filter`, `map`, `shuffle` and `shard` each give a view,
    which is a dataset again. A dataset can be pickled, shared by threads and used after `fork`.
    Without `map` it is a source for every reader, which then keeps its order.

    Args:
        view: The records to show. Use `open_dataset` instead of calling this class.
        decoder: What makes the items, unless they are payloads.

    Example:
        >>> _ = tfr.write_table({"label": [7, 0, 2]}, "train.tfrecord")
        >>> dataset = tfr.open_dataset("train.tfrecord")
        >>> list(dataset[1:].map(tfr.decode_example))
        [{'label': [0]}, {'label': [2]}]
    """

    def __repr__(self) -> str:
        files = self._records.files
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        names = (getattr(f, "__name__", type(f).__name__) for f in self._functions)
        maps = "".join(f".map({name})" for name in names)
        cut = self._records if isinstance(self._records, CutRecords) else ""
        return f"<{type(self).__name__} of {files[0].url}{more}>{cut}{self._view}{maps}"

    def _repr_html_(self) -> str:
        """A notebook shows the first records with their pictures. This builds no index."""
        from tfrecord_fs._datasets.html.notebook import notebook_html

        return notebook_html(repr(self), self._view, self._presenter)

    if not TYPE_CHECKING:  # Type checkers would then accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name not in tf_data_hints.METHODS:
                return object.__getattribute__(self, name)  # It raises the usual error.
            raise AttributeError(
                f"a dataset has no {name}, unlike tf.data: {tf_data_hints.METHODS[name]}"
            )

    def __len__(self) -> int:
        return length_of(self._view)

    def __bool__(self) -> bool:
        return self._view.length(1) > 0

    @overload
    def __getitem__(self, item: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, item: slice | Iterable[SupportsIndex]) -> Self: ...
    def __getitem__(self, item: Any) -> Any:
        if (view := selected_by(self._view, item)) is not None:
            return self._with(view)
        number = number_at(self._view, item)
        item = self._decode([self._needed_records().get(number)], [number])[0]
        return apply(self._functions, item, number, self._records.reference)

    def __iter__(self) -> Iterator[Any]:
        items = self._decoded()
        if not (functions := self._functions):
            return items
        # After a skipped record, an item's position no longer tells which record it is.
        locate = None if self._records.on_damage else self._reference_at
        return (apply(functions, item, row, locate) for row, item in enumerate(items))

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    @tf_data_hints.explains("count")
    def take(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """Fetch many items at once. The requests run concurrently, and neighbours share one.

        Args:
            indices: Positions in this dataset. They may repeat or be negative.

        Returns:
            The items, in the order of `indices`.

        Raises:
            IndexError: An index is out of range.
            CorruptRecordError: One of the records is damaged, whatever `on_error` says.

        Example:
            >>> with tfr.RecordWriter("letters") as writer:
            ...     writer.write_many([b"a", b"b", b"c"])
            >>> tfr.open_dataset("letters").take([2, 0, -1])
            [b'c', b'a', b'c']
        """
        if not isinstance(indices, Iterable) and isinstance(indices, SupportsIndex):
            raise TypeError(
                f"take fetches a list of indices; for the first items, use dataset[:{indices}]"
            )
        numbers = numbers_at(self._view, indices)
        merging = FEW_BYTES if len(numbers) <= _LARGEST_FRUGAL_TAKE else FEW_REQUESTS
        return self._items(self._needed_records().take_any(numbers, merging=merging), numbers)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """PyTorch's `DataLoader` gets a whole batch through this."""
        return self.take(indices)

    @property
    def features(self) -> Any:
        """The connectors that describe the records, from `features` or a features.json.

        Returns:
            The connector of a whole record, with only the features that were chosen, or None if
            nothing describes the records.

        Raises:
            TFRecordError: The features.json is malformed.

        Example:
            >>> _ = tfr.write_table({"label": [1]}, "pets")
            >>> label = tfr.tfds.ClassLabel(names=["cat", "dog"])
            >>> pets = tfr.open_dataset("pets", features={"label": label})
            >>> pets.features["label"].names[pets[0]["label"]]
            'dog'
        """
        try:
            return self._stored_records().description.connectors
        except NotATableError:
            return None

    @property
    def schema(self) -> "pa.Schema":
        """The records' columns, inferred once from a sample across the files.

        Returns:
            The schema of `take_table` and of the Arrow stream, the same for every view.

        Raises:
            TypeError: The dataset has a `map`, or does not hold Examples.

        Example:
            >>> _ = tfr.write_table({"label": [7]}, "train.tfrecord")
            >>> tfr.open_dataset("train.tfrecord").schema
            label: int64
        """
        return self._queries.get(self.__tfrecord_source__()).schema().schema

    @expand_keywords
    def take_table(
        self, indices: Iterable[SupportsIndex], **shape: Unpack[TableShape]
    ) -> "pa.Table":
        """Fetch some Examples as a table, whose types are the same whichever they are.

        In a view too, `__index` is a row's number in the whole data set.

        Args:
            indices: Positions in this dataset. They may repeat or be negative.

        Returns:
            A table with a row for each index.

        Raises:
            IndexError: An index is out of range.
            SchemaError: A record does not fit the sampled types, or the types asked for.

        Example:
            >>> _ = tfr.write_table({"label": [7, 0, 2]}, "train.tfrecord")
            >>> tfr.open_dataset("train.tfrecord").take_table([2, 0]).to_pydict()
            {'label': [2, 7]}
        """
        source = self.__tfrecord_source__()
        query = self._queries.get(source, shape)
        chosen = Selected(self._records, numbers_at(self._view, indices))
        return strict_table(query, replace(source, view=chosen))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A new stream of the rows, through which DuckDB, Polars and pyarrow read a dataset."""
        source = self.__tfrecord_source__()
        return self._queries.get(source).over(source).reader().__arrow_c_stream__(requested_schema)

    def __tfrecord_source__(self) -> FileSet:
        """This dataset as the source of a reader."""
        if self._functions:
            raise NotATableError(
                "a mapped dataset is no table and no source; use the dataset from before map()"
            )
        return self._stored_records()

    def __tfds_rows__(self) -> Self | None:
        """The described items with pictures and sounds left as files, or None if there are none."""
        if self._functions or self._decoder is None or self.features is None:
            return None
        undecoded, description = copy.copy(self), self._stored_records().description
        with holding_warnings():  # Opening the dataset has given them.
            undecoded._decoder = description.item_decoder(images=False, audio=False)
        return undecoded

    def locate(self, index: SupportsIndex) -> Location:
        """Find where a record is stored.

        Args:
            index: A position in this dataset.

        Returns:
            The `url` of the record's file, its `record` number there, and the `offset` and `size`
            of its frame in the decompressed bytes.

        Raises:
            IndexError: The index is out of range.

        Example:
            >>> with tfr.RecordWriter("s3://bucket/letters") as writer:
            ...     writer.write_many([b"a", b"b"])
            >>> tfr.open_dataset("s3://bucket/letters").locate(1)
            Location(url='s3://bucket/letters', record=1, offset=17, size=17)
        """
        return self._records.locate(number_at(self._view, index))

    def lookup(self, value: object) -> Any:
        """Fetch a record by its key. The dataset must have been opened with `key`.

        Args:
            value: The key feature's value, as a table shows it. A `str` matches its UTF-8 bytes.

        Returns:
            The one item that has this key.

        Raises:
            KeyError: No record, or none in this view, has it.
            SchemaError: More than one record has it.

        Example:
            >>> _ = tfr.write_table({"id": ["a", "b"], "label": [7, 0]}, "train.tfrecord")
            >>> dataset = tfr.open_dataset("train.tfrecord", key="id")
            >>> tfr.decode_example(dataset.lookup("b"))["label"]
            [0]
        """
        file, record, payload = self._records.lookup(value)
        if isinstance(self._view, Whole) and self._decoder is None:  # This counts no file.
            url = self._records.files[file].url
            return apply(self._functions, payload, record, lambda row: RecordRef(row, url))
        number = self._records.numbering.starts()[file] + record
        return self._items([payload], self._shown([value], [number]))[0]

    def lookup_many(self, values: Iterable[object]) -> list[Any]:
        """Fetch many records by their keys, with the requests running concurrently.

        Args:
            values: Values of the key feature, which the dataset was opened with.

        Returns:
            The item for each value, in the same order.

        Raises:
            KeyError: No record, or none in this view, has one of the values.
            SchemaError: More than one record has one of them.

        Example:
            >>> _ = tfr.write_table({"id": [10, 20, 30]}, "train.tfrecord")
            >>> dataset = tfr.open_dataset("train.tfrecord", key="id").map(tfr.decode_example)
            >>> dataset.lookup_many([30, 10])
            [{'id': [30]}, {'id': [10]}]
        """
        if isinstance(values, bytes | str):
            raise TypeError("lookup_many takes an iterable of keys; lookup takes one")
        keys = list(values)
        numbers, payloads = self._records.lookup_many(keys)
        return self._items(payloads, self._shown(keys, numbers.tolist()))

    def filter(self, filters: Filters) -> Self:
        """Keep the records whose stored features match, whatever `map` makes of them.

        The matches are found at once: from stored columns if there are any, else by a scan. For
        `steps`, a feature of the steps has each step's own value.

        Args:
            filters: Which records to keep: an SQL condition such as `"label = 3"`,
                `(name, operator, value)` tuples, or a `pyarrow.compute.Expression`.

        Returns:
            A view of the matching items, in their order here. It holds 8 bytes for each.

        Raises:
            TypeError: `filters` is a function.
            SchemaError: The filter names an unknown feature, or does not fit a feature's type.

        Example:
            >>> _ = tfr.write_table({"label": [3, 0, 3]}, "train.tfrecord")
            >>> len(tfr.open_dataset("train.tfrecord").filter([("label", "=", 3)]))
            2
        """
        if self._records.is_cut:
            from tfrecord_fs._operations.steps.choosing import matching_view

            return self._with(matching_view(self._view, filters))
        from tfrecord_fs._operations.selection.filtering import matching_numbers

        numbers = matching_numbers(self._stored_records(), self._view, filters)
        return self._with(Selected(self._records, numbers))

    def steps(
        self, window: Mapping[str, Iterable[int]] | None = None, *, path: str = "steps"
    ) -> "Dataset":
        """Give one item for each step of each record, as a policy trains on them.

        An item has the step's features, the record's other features under `episode`, and
        `__index` and `__step`. Only the values that it needs are fetched. Without stored parts,
        this first reads the files once, and keeps their parts in the local cache.

        Args:
            window: For some paths, the offsets of the steps that become the first axis of every
                value under the path. They are clamped to the episode, as `PATH_is_pad` tells.
            path: A sequence of the description. SequenceExamples use their feature lists.

        Returns:
            A dataset of the steps, in order.

        Raises:
            ValueError: `path` is not a sequence, or `window` names something that is not in it.
            TypeError: The dataset has a `map`.

        Example:
            >>> rows = [{"steps": [{"action": 1}, {"action": 2}]}]
            >>> _ = tfr.write_tfds({"train": rows}, "robot/1.0.0")
            >>> step = tfr.open_tfds("robot").steps({"action": [0, 1]})[1]
            >>> step["action"].tolist(), step["action_is_pad"].tolist()
            ([2, 2], [False, True])
        """
        from tfrecord_fs._operations.steps.opening import open_steps

        source = self.__tfrecord_source__()
        return Dataset(Whole(open_steps(source, self._view, self._first_decoder(), window, path)))

    def pack(self, feature: str, length: int = 2048, *, eos: int | None = None) -> "Dataset":
        """Join the records' lists of tokens in this order, and cut them into rows of one length.

        Without stored parts, this first reads the files once to count the tokens.

        Args:
            feature: The feature that has each record's integers.
            length: The number of tokens in a row. The last row is padded with zeros.
            eos: A token to put after each list.

        Returns:
            A dataset of dicts with `feature`, and with `FEATURE_segment_ids`, which count a row's
            documents from 1, and `FEATURE_positions`, which count from 0 in each of those.

        Raises:
            SchemaError: No record has the feature, or it does not hold integers.
            TypeError: The dataset has a `map`.

        Example:
            >>> _ = tfr.write_table({"tokens": [[5, 6], [7, 8, 9]]}, "text.tfrecord")
            >>> rows = tfr.open_dataset("text.tfrecord").pack("tokens", length=4, eos=1)
            >>> [row["tokens"].tolist() for row in rows]
            [[5, 6, 1, 7], [8, 9, 1, 0]]
        """
        from tfrecord_fs._operations.steps.packing import PackedRows

        source = self.__tfrecord_source__()
        return Dataset(Whole(PackedRows(source, self._view, feature, length, eos)))

    def statistics(self, features: str | Iterable[str]) -> dict[str, dict[str, Any]]:
        """Measure each dimension of some features over these steps, to normalise them.

        Args:
            features: Paths in a step. Windows and `map` make no difference.

        Returns:
            For each feature its `count`, and its exact `mean`, `std`, `min`, `max`, `q01` and
            `q99` in float64. `std` divides by the count.

        Raises:
            TypeError: The dataset does not come from `steps`.
            SchemaError: A feature does not hold numbers of one shape.

        Example:
            >>> rows = [{"steps": [{"action": 1.0}, {"action": 3.0}]}]
            >>> _ = tfr.write_tfds({"train": rows}, "robot/1.0.0")
            >>> float(tfr.open_tfds("robot").steps().statistics(["action"])["action"]["mean"])
            2.0
        """
        if not self._records.is_cut:
            raise TypeError("only steps() have statistics; for whole records, use tfr.describe")
        from tfrecord_fs._operations.steps.statistics import step_statistics

        return step_statistics(self._view, features)

    def with_columns(
        self, data: Any, *, on: str | None = None, storage_options: Options = None
    ) -> Self:
        """Give the records more columns, such as a model's scores, without changing a file.

        The columns show in tables, filters and batches. The items stay as they are.

        Args:
            data: What `write_table` takes, or the URL of Parquet files. It is held in memory.
            on: The key that matches rows to records. A record without a row gets nulls. By default
                the rows are those of this dataset's records, in order.
            storage_options: Arguments for the filesystem of the Parquet files.

        Returns:
            A view of the same length and order.

        Raises:
            SchemaError: A key repeats in `data`, or a new column has the name of a feature.
            ValueError: Without `on`, the number of rows is not this dataset's length.

        Example:
            >>> _ = tfr.write_table({"id": [1, 2, 3]}, "train.tfrecord")
            >>> scores = {"id": [3, 1], "score": [0.9, 0.2]}
            >>> scored = tfr.open_dataset("train.tfrecord").with_columns(scores, on="id")
            >>> tfr.read_table(scored)["score"].to_pylist()
            [0.2, None, 0.9]
        """
        from tfrecord_fs._operations.selection.adding import added_columns
        from tfrecord_fs._shards.sources.joined import Combined, pooled

        source = self._stored_records()
        rows = rows_to_add(data, source.files[0], storage_options)
        is_pooled = on is not None and isinstance(self._view, Combined)
        view = pooled(self._view) if is_pooled else self._view
        added = added_columns(replace(source, view=view) if is_pooled else source, view, rows, on)
        # A slice is fetched by number when damage is skipped, so each record keeps its own row.
        # A slice of a mixture also has the same records in every epoch.
        is_kept = is_pooled or isinstance(self._view, Selected)
        extended = self._with(self._view) if is_kept else self[:]
        extended._added = added
        return extended

    def unique(self, features: str | Iterable[str] | None = None) -> Self:
        """Drop duplicates, and keep the first record of each value.

        Args:
            features: The feature or features to compare. A record that has none of them is kept.
                By default whole records are compared, as by `tfrecord-fs diff`.

        Returns:
            A view of the records that are kept, in their order here.

        Raises:
            SchemaError: No record has one of the features.
            ImportError: Long values or whole records need the extra `looking`.

        Example:
            >>> _ = tfr.write_table({"id": [1, 2, 3], "text": ["a", "b", "a"]}, "train.tfrecord")
            >>> tfr.read_table(tfr.open_dataset("train.tfrecord").unique("text"))["id"].to_pylist()
            [1, 2]
        """
        from tfrecord_fs._operations.selection.unique import unique_numbers
        from tfrecord_fs._query.schemas.options import checked_names

        names = None if features is None else checked_names("features", features)
        if names == ():
            raise ValueError("features is empty; leave it out to compare whole records")
        numbers = unique_numbers(self._stored_records(), self._view, names)
        return self._with(Selected(self._records, numbers))

    def random_split(
        self, fractions: Iterable[float], *, by: str | None = None, seed: int = 0
    ) -> list[Self]:
        """Divide the records at random, as into a training and a validation set.

        Args:
            fractions: The share of each part. They must sum to 1.
            by: A feature whose value decides each record's part, in every release and whatever
                other records there are. Equal values stay together, so sizes are approximate. By
                default positions decide, and the sizes are exact.
            seed: Chooses another division.

        Returns:
            A view for each fraction, with the records in their order here.

        Raises:
            ValueError: The fractions do not sum to 1, or this is a part for the same `by` and seed.
            SchemaError: A record has no value for `by`.

        Example:
            >>> _ = tfr.write_table({"id": range(1000)}, "train.tfrecord")
            >>> train, valid = tfr.open_dataset("train.tfrecord").random_split([0.9, 0.1])
            >>> len(train), len(valid)
            (900, 100)
        """
        from tfrecord_fs._operations.selection import splitting

        shares, seed = splitting.checked_fractions(fractions), operator.index(seed)
        divided = copy.copy(self)
        if by is None:
            parts = splitting.split_by_position(self._view, shares, seed)
        elif (by, seed) in self._split_by:
            raise ValueError(
                f"these records were chosen by {by!r} with the seed {seed}, so they would not be "
                "divided at random again; give another seed, or all fractions in one call"
            )
        else:
            parts = splitting.split_by_value(self._stored_records(), self._view, shares, by, seed)
            divided._split_by |= {(by, seed)}
        return [divided._with(Selected(self._records, numbers)) for numbers in parts]

    def save(
        self,
        url: Url,
        *,
        overwrite: bool = True,
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> str:
        """Keep this view as one small file, which every reader and command takes as a source.

        It names the records in their order, and holds the description and the added columns.

        Args:
            url: The file, whose name ends in `.tfrview`.
            overwrite: False refuses to replace a file of that name.
            storage_options: Arguments for the fsspec filesystem. On the data's kind of store, the
                default is the data's.
            filesystem: An fsspec or pyarrow filesystem to use instead.

        Returns:
            The URL of the file.

        Raises:
            TypeError: The dataset has a `map`, whose code a file cannot hold.
            ValueError: The view cannot name one of its files, such as a local one from a bucket.

        Example:
            >>> _ = tfr.write_table({"label": [3, 0, 3]}, "s3://bucket/train.tfrecord")
            >>> threes = tfr.open_dataset("s3://bucket/train.tfrecord").filter([("label", "=", 3)])
            >>> len(tfr.open_dataset(threes.save("s3://bucket/threes.tfrview")))
            2
        """
        from tfrecord_fs._operations.selection.saving import save_view

        source = self.__tfrecord_source__()
        return save_view(source, self._view, url, storage_options, filesystem, overwrite)

    @tf_data_hints.explains("num_parallel_calls", "deterministic")
    def map(self, function: Callable[[Any], Any]) -> Self:
        """Transform each item lazily, on the thread that asks for it.

        Args:
            function: Takes one item and returns the new one.

        Returns:
            A view of the same length and order.

        Raises:
            TypeError: `function` is not callable.

        Example:
            >>> _ = tfr.write_table({"label": [7]}, "train.tfrecord")
            >>> tfr.open_dataset("train.tfrecord").map(tfr.decode_example)[0]
            {'label': [7]}
        """
        if not callable(function):
            raise TypeError(f"map takes a function, not {type(function).__name__}")
        mapped = copy.copy(self)
        mapped._functions = (*self._functions, function)
        return mapped

    @tf_data_hints.explains("buffer_size", "reshuffle_each_iteration")
    def shuffle(self, seed: int, epoch: int = 0) -> Self:
        """Reorder the items at random, without storing the order.

        Args:
            seed: Chooses the order, together with `epoch` and the length. It is not the size of a
                buffer, as in `tf.data`: any item can land anywhere.
            epoch: Gives another order for the same seed.

        Returns:
            A view whose order is the same in every process and every release.

        Raises:
            TypeError: `seed` or `epoch` is not an integer.

        Example:
            >>> with tfr.RecordWriter("digits") as writer:
            ...     writer.write_many(b"%d" % n for n in range(10))
            >>> b"".join(tfr.open_dataset("digits").shuffle(seed=0))
            b'8451293706'
        """
        return self._with(Shuffled(self._view, operator.index(seed), operator.index(epoch)))

    @tf_data_hints.explains("num_shards")
    def shard(self, index: int, count: int, drop_last: bool = False) -> Self:
        """Take one rank's share of the items.

        Args:
            index: Which share, from 0.
            count: How many shares there are.
            drop_last: Leave out the last few items, so that all shares have the same length.

        Returns:
            The view `[index::count]`.

        Raises:
            ValueError: `index` is not below `count`.

        Example:
            >>> with tfr.RecordWriter("digits") as writer:
            ...     writer.write_many(b"%d" % n for n in range(5))
            >>> list(tfr.open_dataset("digits").shard(0, 2, drop_last=True))
            [b'0', b'2']
        """
        index, count = operator.index(index), operator.index(count)
        if not 0 <= index < count:
            swapped = f"; unlike in tf.data, the index is first: shard({count}, {index})"
            raise ValueError(
                f"a shard needs 0 <= index < count, not index {index} of {count}"
                + swapped * (0 <= count < index)
            )
        return (self._with(Evened(self._view, count)) if drop_last else self)[index::count]
