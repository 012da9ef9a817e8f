"""Turns the rows of each split into payloads, under connectors that are given or inferred."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.dealer import in_groups
from tfrecord_fs._base.errors import LimitError, SchemaError, warn
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.tfds.tables import arrow_rows, pandas_rows
from tfrecord_fs._formats.connectors.encoding import Draft, ExampleEncoder
from tfrecord_fs._formats.connectors.inference import infer_features, reads_the_same, snapshot
from tfrecord_fs._formats.connectors.layout import class_labels, leaves
from tfrecord_fs._formats.connectors.leaves import Connector
from tfrecord_fs._formats.connectors.parsing import given_features

_SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 32 * MIB
_JOB_ROWS, _JOB_BYTES = 256, MIB


class RowEncoder:
    """Encodes all splits of one data set. `url` names it in errors."""

    def __init__(self, url: str, features: Any, splits: Iterable[Any]) -> None:
        self._url = url
        self._sample: list[Any] = []  # Set only if the features are inferred.
        self._rounded: set[str] = set()
        self._encoder: ExampleEncoder | None = None
        opened = [x for rows in splits if _undecoded(rows) is not None for x in _descriptions(rows)]
        _check_same_classes(url, opened)
        if features is None and opened and not any(x.obstacle for x in leaves(opened[0])):
            features = _common_features(url, opened)
        if features is not None:
            self._encoder = ExampleEncoder(
                given_features(features), texts_may_be_missing=bool(opened)
            )

    @property
    def features(self) -> Connector:
        """The description of every row so far."""
        if self._encoder is None:
            raise ValueError(f"{self._url}: there is no row to infer features from; pass features=")
        return self._encoder.features

    def payloads(self, split: str, rows: Any) -> Generator[bytes, None, None]:
        """The rows' Examples in order. Images and zlib tensors are compressed on threads."""

        def finish(job: list[tuple[int, Draft]]) -> list[bytes]:
            payloads = []
            for number, draft in job:
                with self._errors_naming_row(split, number):
                    payloads.append(draft.payload())
            return payloads

        drafts = self._drafts(split, self._iterate(split, rows))
        jobs = in_groups(drafts, lambda x: x[1].size, _JOB_BYTES, _JOB_ROWS)
        with contextlib.closing(map_on_cores(finish, jobs)) as results:
            yield from itertools.chain.from_iterable(results)

    def _iterate(self, split: str, rows: Any) -> Iterator[Any]:
        try:
            if hasattr(rows, "iloc") and hasattr(rows, "columns"):
                return pandas_rows(rows)
            # A `Dataset` streams its stored features, which are not the items that it iterates.
            if hasattr(rows, "__arrow_c_stream__") and not isinstance(rows, Dataset):
                return arrow_rows(rows)
        except SchemaError as error:
            raise SchemaError(f"{self._url}: split {split!r}: {error}") from None
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
            raise TypeError(f"split {split!r} is a {type(rows).__name__}, not an iterable of dicts")
        undecoded = _undecoded(rows)
        # Files are copied as they are, if the features that they were written for are kept.
        if (
            undecoded is not None
            and self._encoder
            and all(_same_files(x, self.features) for x in _descriptions(rows))
        ):
            return iter(undecoded)
        return iter(rows)

    def _drafts(self, split: str, rows: Iterator[Any]) -> Iterator[tuple[int, Draft]]:
        if self._encoder is None:
            rows = itertools.chain(self._infer(split, rows), rows)
        for number, row in enumerate(rows):
            with self._errors_naming_row(split, number):
                draft = self._draft(row)
            yield number, draft

    def _infer(self, split: str, rows: Iterator[Any]) -> list[Any]:
        """Infer the features from the first rows, and give those rows back."""
        total = 0
        for number, row in enumerate(itertools.islice(rows, _SAMPLE_ROWS)):
            with self._errors_naming_row(split, number):
                _check_is_dict(row)
                kept, size = _snapshot(row)
            self._sample.append(kept)
            if (total := total + size) >= _SAMPLE_BYTES:
                break
        if self._sample:
            try:
                self._encoder = ExampleEncoder(infer_features(self._sample), exact=True)
            except (SchemaError, ValueError) as error:
                raise SchemaError(f"{self._url}: split {split!r}: {error}") from None
        return list(self._sample)

    def _draft(self, row: Any) -> Draft:
        assert self._encoder
        if row is None:
            _check_is_dict(row)
        if self._sample:
            row = _snapshot(row)[0]  # A generator in the row may have to be read twice.
        try:
            draft = self._encoder.draft(row)
        except SchemaError as error:
            if not self._sample:
                raise
            _check_is_dict(row)
            self._widen(row, error)
            draft = self._encoder.draft(row)
        for path in self._encoder.rounded - self._rounded:
            self._rounded.add(path)
            warn(
                f"{self._url}: feature {path!r} is float64, but is stored as float32, which rounds "
                "it; a Tensor with encoding='bytes' is exact"
            )
        return draft

    def _widen(self, row: Any, misfit: SchemaError) -> None:
        """Let the inferred features hold this row too, if the rows so far still read the same."""
        with contextlib.suppress(SchemaError, ValueError):
            wider = infer_features([*self._sample, row])
            if wider != self.features and reads_the_same(self.features, wider):
                self._encoder = ExampleEncoder(wider, exact=True)
                self._sample.append(row)
                return
        raise SchemaError(
            f"{misfit}; the features were inferred from the first rows, so pass features="
        )

    @contextlib.contextmanager
    def _errors_naming_row(self, split: str, number: int) -> Iterator[None]:
        try:
            yield
        except (SchemaError, LimitError) as error:
            raise type(error)(f"{self._url}: row {number:,} of {split!r}: {error}") from None


def _check_is_dict(row: object) -> None:
    if not isinstance(row, Mapping):
        raise SchemaError(f"it is a {type(row).__name__}, not a dict")


def _snapshot(row: Any) -> tuple[Any, int]:
    try:
        return snapshot(row)
    except ValueError as error:
        raise SchemaError(str(error)) from None


def _undecoded(rows: Any) -> Any:
    """The rows with their files left encoded, if they are described and have no `map`."""
    return rows.__tfds_rows__() if hasattr(type(rows), "__tfds_rows__") else None


def _descriptions(dataset: Any) -> list[Connector]:
    """The features of an opened dataset, or of each source of a `concat` or a `mix`."""
    if not hasattr(type(dataset), "__tfds_sources__"):
        return [dataset.features]
    return [x for source in dataset.__tfds_sources__() for x in _descriptions(source)]


def _common_features(url: str, roots: list[Connector]) -> Connector:
    """The description that all sources share. Only some of them need to name the classes."""

    def described(root: Connector) -> dict[str, str]:
        return {
            x.path: repr(x.connector)
            + "".join(f" in a sequence of {n or 'any length'}" for n in x.lengths)
            for x in leaves(root)
        }

    first, *others = map(described, roots)
    for other in others:
        for path in sorted(first.keys() | other.keys()):
            if first.get(path) != other.get(path):
                raise SchemaError(
                    f"{url}: feature {path!r} is {first.get(path, 'missing')} in one source and "
                    f"{other.get(path, 'missing')} in another; pass features= that fit both, "
                    "or open the sources with only the features that they share"
                )
    return max(roots, key=lambda root: sum(bool(x.given_names) for _, x in class_labels(root)))


def _check_same_classes(url: str, roots: list[Connector]) -> None:
    """Labels are copied as numbers, so a number must mean the same class in every source."""
    known: dict[tuple[str, ...], list[str]] = {}
    for keys, label in itertools.chain.from_iterable(map(class_labels, roots)):
        if (names := label.given_names) and known.setdefault(keys, names) != names:
            raise SchemaError(
                f"{url}: feature {'/'.join(keys)!r}: the sources name its classes differently; "
                "map their labels to one numbering, and pass features="
            )


def _same_files(source: Connector, target: Connector) -> bool:
    files = [[leaf for leaf in leaves(root) if leaf.is_file] for root in (source, target)]
    return files[0] == files[1]
