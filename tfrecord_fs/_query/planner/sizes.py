"""Estimates the decompressed sizes by which the planner divides a source."""

from collections.abc import Container, Sequence

from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._query.planner.sample import spread_over
from tfrecord_fs._shards.index.finding import existing_index
from tfrecord_fs._shards.index.manifest import manifest_summaries
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._storage.store import File

_LIKELY_EXPANSION = 16  # A file that is this many times smaller than a task is not looked at.


def cuttable_sizes(
    files: Sequence[File], options: ReadOptions, task_bytes: int, indexed: Container[File]
) -> dict[File, int]:
    """The decompressed size of each file that is plain or indexed, and so can be cut.

    It costs the manifests and a look at a few files. The other files are assumed to be like
    those; a wrong guess only unbalances the tasks.
    """
    files = [
        file
        for file in files
        if file.seekable and not file.store.sequential
        if (file.size or 0) * _LIKELY_EXPANSION > task_bytes
    ]
    summaries = zip(files, manifest_summaries(files, options.locator), strict=True)
    sizes = {file: summary.plain_size for file, summary in summaries if summary}
    unknown = [file for file in files if file not in sizes]
    sample = spread_over(unknown)
    looks = map_all(lambda file: _plain_size(file, options, file in indexed), sample, len(sample))
    found = {file: size for file, size in zip(sample, looks, strict=True) if size is not None}
    if 2 * len(found) > len(sample):
        expansion = sum(found.values()) / sum(file.size or 0 for file in found)
        sizes |= {file: int((file.size or 0) * expansion) for file in set(unknown) - set(sample)}
    return sizes | found


def _plain_size(file: File, options: ReadOptions, is_indexed: bool) -> int | None:
    try:
        if not is_indexed and options.codec_of(file) == "none":
            return file.size
    except NotSeekableError:
        return None
    index = existing_index(file, options.locator)
    return index.summary.plain_size if index else None
