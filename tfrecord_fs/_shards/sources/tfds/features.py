"""Reads the features.json that describes the shards of a folder."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeGuard

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._shards.sources.tfds.folder import FEATURES_FILE, TfdsFolder, read_metadata
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._storage.store import Store, folder_of

if TYPE_CHECKING:
    from tfrecord_fs._formats.connectors.leaves import Connector


class _FileName(str):
    """Text that names a file and not a feature. A `pathlib.Path` would mangle a URL."""

    def __fspath__(self) -> str:
        return str(self)


def features_named(name: str) -> Url | bool:
    """The `features` argument that an option spells as true, false or a features.json."""
    return {"true": True, "false": False}.get(name.lower(), _FileName(name))


def names_features_file(features: object) -> TypeGuard[Url]:
    """Whether a `features` argument names a file. Any other text is the path of one feature."""
    is_named_so = isinstance(features, str) and os.path.basename(features) == FEATURES_FILE
    return is_named_so or isinstance(features, os.PathLike)


def read_features_file(store: Store, path: str) -> "Connector":
    folder = folder_of(path)
    if (found := FeaturesFile(store, folder, True, name=path[len(folder) :]).read()) is None:
        raise FileNotFoundError(f"{store.label(path)}: no such file, or it may not be read")
    return found


@dataclass(frozen=True)
class FeaturesFile:
    """A place that may have a description, with the files of its class names beside it.

    Attributes:
        root: The folder's path, which ends in "/".
        is_expected: Whether the file must be a description. Otherwise a file of this name that
            another tool wrote is ignored.
        embedded: The description in an old dataset_info.json, which serves if there is no file.
    """

    store: Store = field(repr=False)
    root: str = field(repr=False)
    is_expected: bool = False
    embedded: Any = field(default=None, repr=False)
    name: str = FEATURES_FILE

    @classmethod
    def of(cls, folder: TfdsFolder) -> Self:
        return cls(folder.store, folder.root, True, folder.info.get("features"))

    @property
    def url(self) -> str:
        return self.store.label(self.root + self.name)

    def read(self, paths: Iterable[str] | None = None) -> "Connector | None":
        """The connectors at these paths or all, with their class names. None without a file."""
        from tfrecord_fs._formats.connectors.layout import select
        from tfrecord_fs._formats.connectors.parsing import is_description, parse_features
        from tfrecord_fs._shards.sources.tfds.labels import load_names

        is_ours = self.is_expected
        try:
            try:
                document = json.loads(read_metadata(self.store, self.root + self.name))
            except (FileNotFoundError, PermissionError):
                if not (document := self.embedded):
                    return None
            if not (is_ours := is_ours or is_description(document)):
                return None
            root = parse_features(document)
        except (ValueError, RecursionError) as error:
            if not is_ours:
                return None
            raise TFRecordError(
                f"{self.url}: not a description of features ({error}); features=False reads the "
                "stored values without it"
            ) from None
        try:
            root = root if paths is None else select(root, paths)
        except ValueError as error:
            raise ValueError(f"{self.url}: {error}") from None
        load_names(root, self.store, self.root)
        return root
