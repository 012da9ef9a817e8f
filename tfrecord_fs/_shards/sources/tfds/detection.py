"""Tells from a source's listing whether it is a TensorFlow Datasets folder, or lies in one."""

import re
from collections.abc import Sequence

from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._shards.sources.tfds.features import FeaturesFile
from tfrecord_fs._shards.sources.tfds.folder import (
    FEATURES_FILE,
    INFO_FILE,
    VERSION,
    TfdsFolder,
    find_folder,
)
from tfrecord_fs._storage.naming.roles import is_named_as_shard
from tfrecord_fs._storage.naming.selection import name_some
from tfrecord_fs._storage.store import File, folder_of

_TFDS_SHARD = re.compile(r"\w+-[^/]+\.tfrecord-\d+-of-\d+")
_VERSION_BELOW = re.compile(rf"([^/]+/){{0,2}}{VERSION.pattern}/")
_NO_SHARDS_OF_THE_SET = re.compile(rf"(.*/)?(downloads|{VERSION.pattern})/.*", re.DOTALL)


def tfds_folder_of(files: Sequence[File]) -> TfdsFolder | None:
    """The data set that `open_tfds` finds in the folder whose listing gave these files, if any."""
    store, root = files[0].store, files[0].root
    described = [x for x in files if INFO_FILE in x.descriptions and _may_be_version(x)]
    if not described:
        return None
    try:
        folder = find_folder(store, root)
    except TFRecordError:
        if any(map(_has_tfds_name, described)):
            raise
        return None  # Other tools, such as Hugging Face's, write a file of that name too.
    others = [x for x in files if not x.path.startswith(folder.root)]
    if strays := [x.path for x in others if not _NO_SHARDS_OF_THE_SET.fullmatch(x.name)]:
        raise ValueError(
            f"{store.label(root)}: it holds the data set {store.label(folder.root)} and other "
            f"files ({name_some(store, strays)}); open the data set's folder, or name the others"
        )
    named = {x.shard_name(n) for x in folder.splits.values() for n in range(x.shards)}
    inside = (x.path[len(folder.root) :] for x in files if x.path.startswith(folder.root))
    if unnamed := [folder.root + x for x in inside if x not in named and is_named_as_shard(x)]:
        warn(
            f"{folder.info_url}: left out files that it does not name (to read them, name them in "
            f"a list): {name_some(store, unnamed)}"
        )
    return folder


def refuse_several_versions(files: Sequence[File]) -> None:
    """Raise if the files of one glob come from more than one version of a data set."""
    versions: dict[str, str] = {}
    for file in files:
        parent, _, version = folder_of(file.path).rstrip("/").rpartition("/")
        is_tfds = INFO_FILE in file.descriptions or _has_tfds_name(file)
        if (
            is_tfds
            and VERSION.fullmatch(version)
            and versions.setdefault(parent, version) != version
        ):
            raise ValueError(
                f"{file.store.label(parent)}: the source has files of the versions "
                f"{versions[parent]} and {version}, which repeat each other's records; name one "
                "version, or this folder for the highest"
            )


def features_beside(files: Sequence[File]) -> FeaturesFile | None:
    """Where a description of these files may be: in their one folder, if anything suggests it."""
    first = files[0]
    if any((x.store, folder_of(x.path)) != (first.store, folder_of(first.path)) for x in files):
        return None
    if FEATURES_FILE in first.descriptions or all(map(_has_tfds_name, files)):
        return FeaturesFile(first.store, folder_of(first.path))
    return None


def _may_be_version(file: File) -> bool:
    """Whether a file lies in the source's folder itself, or in a version folder near below it."""
    below = folder_of(file.name)
    return not below or bool(_VERSION_BELOW.fullmatch(below))


def _has_tfds_name(file: File) -> bool:
    return bool(_TFDS_SHARD.fullmatch(file.path, len(folder_of(file.path))))
