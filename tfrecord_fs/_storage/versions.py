"""Paths that name one version of an object: `key?versionId=V` on S3 and `key#N` on GCS."""

import re
from dataclasses import replace
from urllib.parse import quote

from tfrecord_fs._storage.store import File, folder_of

_GENERATION = re.compile(r"(.+)(?:#|\?generation=)([0-9]+)", re.DOTALL)


def split_version_id(path: str) -> tuple[str, str | None]:
    """Split an S3 path into the object's path and the version ID, if it has one."""
    path, _, version_id = path.partition("?versionId=")
    return path, version_id or None


def split_generation(path: str) -> tuple[str, str | None]:
    """Split a GCS path into the object's path and the generation, if it seems to have one."""
    found = _GENERATION.fullmatch(path)
    return (found[1], found[2]) if found else (path, None)


def split_version(file: File) -> tuple[str, str | None]:
    """Return the path of a file's object, and the version if the file's path names one."""
    if "?versionId=" in file.path and file.url.startswith("s3://"):
        return split_version_id(file.path)
    if file.version and file.version.startswith("gcs:"):
        # An object may really be called `key#17`. Its own generation is then another number.
        path, generation = split_generation(file.path)
        if file.version == f"gcs:{generation}":
            return path, generation
    return file.path, None


def with_plain_name(file: File) -> File:
    """Return the file with the version in its path spelled `key.version-V`, for naming its index.

    A store would read the original spelling as a version of the index.
    """
    path, version = split_version(file)
    if version is None:
        return file
    root = file.root if len(file.root) <= len(path) else folder_of(path)
    path += f".version-{quote(version, safe='')}"  # A version ID may hold a "/".
    return replace(file, path=path, name=path[len(root) :])
