"""Lists the names of a source's features quickly: of all records if it is small, else of some."""

import contextlib
from typing import NamedTuple

from tfrecord_fs._base.config import MIB
from tfrecord_fs._formats.example.mixed import decode_any
from tfrecord_fs._query.arrow.inputs import InputCutter
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.planner.sample import sample
from tfrecord_fs._shards.sources.fileset import FileSet

_SMALL_BYTES, _FEW_FILES, _MOST_DECODED_BYTES = 8 * MIB, 64, 32 * MIB


class FeatureNames(NamedTuple):
    """The feature names that were found, and the number of records that were looked at."""

    names: list[str]
    records: int
    is_complete: bool  # whether those are all the source's records


def feature_names(source: FileSet) -> FeatureNames:
    """The features of the records that a quick look reaches. Damage is passed over."""
    source = source.tolerant()
    is_small = source.stored_bytes <= _SMALL_BYTES and len(source.files) <= _FEW_FILES
    names: set[str] = set()
    records = size = 0
    with contextlib.closing(plan_scan(source).blocks()) as blocks:
        for part in InputCutter(blocks if is_small else sample(source, True)).inputs():
            names.update(x.name for x in decode_any(part.payloads) if x.is_feature)
            records += len(part.origins)
            if (size := size + sum(x.span for x in part.payloads)) > _MOST_DECODED_BYTES:
                is_small = False
                break
    return FeatureNames(sorted(names), records, is_small)
