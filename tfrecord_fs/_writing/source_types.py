"""Carries the stored types that a source's rows do not show over to the shards made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._query.arrow.encode import Findings
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, TypeNotes


@dataclass(frozen=True)
class SourceTypes:
    """What is stored beside a TFRecord source.

    Attributes:
        outer_keys: The partition keys in the path of a target that replaces its source. When
            `events/zip=01234` is compacted, `zip` is no column, yet readers of `events` need its
            type.
    """

    schemas: Sequence[StoredSchema] = ()
    notes: TypeNotes = field(default_factory=TypeNotes)
    outer_keys: Sequence[str] = ()

    def added_to(self, findings: Findings) -> Findings:
        """The findings of the new shards, with the source's units of time and its outer keys."""
        units = {
            name: unit
            for name, unit in self.notes.time_units.items()
            if name in findings.kinds and findings.kinds[name].kind == Kind.INT64
        }
        texts = [key for key in self.notes.text_keys if key in self.outer_keys]
        return replace(
            findings,
            time_units={**units, **findings.time_units},
            digit_keys=(*findings.digit_keys, *texts),
            schema=findings.schema and self._with_outer_keys(findings.schema),
        )

    def _with_outer_keys(self, new: StoredSchema) -> StoredSchema:
        for key in self.outer_keys:
            owners = [old for old in self.schemas if key in old.keys]
            if key in new.schema.names or not (owners or key in self.notes.text_keys):
                continue
            old = owners[-1] if owners else StoredSchema(pa.schema([(key, pa.string())]))
            position = min(old.schema.get_field_index(key), len(new.schema))
            categories = {name: x for name, x in old.categories.items() if name == key}
            new = replace(
                new,
                schema=new.schema.insert(position, old.schema.field(key)),
                categories={**new.categories, **categories},
                keys=(*new.keys, key),
            )
        return new
