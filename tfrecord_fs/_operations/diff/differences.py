"""What a comparison of two sources found, as values and as JSON."""

from dataclasses import dataclass, field
from typing import Any

from tfrecord_fs._formats.example.json_form import to_json


@dataclass
class Listed:
    """A record that one side lacks, or that changed.

    Attributes:
        a: Its number in A, if A has it. `b` is the same for B.
        key: The value of its key feature, if the comparison has a key.
        features: For a changed record, the old and the new values of each feature that differs.
            None stands for a missing feature.
    """

    a: int | None = None
    b: int | None = None
    key: Any = None
    features: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        features = sorted(self.features) or None
        document = {"key": to_json(self.key), "a": self.a, "b": self.b, "features": features}
        return {name: value for name, value in document.items() if value is not None}


@dataclass
class Change:
    """The number of records that differ in one way, and the first few of them."""

    count: int = 0
    listed: list[Listed] = field(default_factory=list)


@dataclass
class Difference:
    """How B differs from A.

    Attributes:
        records: The number of records in A and in B.
        removed: The records of A without a partner in B. `added` are those of B.
        changed: The pairs of records that have the same key and differ otherwise.
        features: For each feature that differs, how many records of A and of B have it.
        misplaced: At how many positions the records differ, if the order was compared.
        first_misplaced: The first of those positions.
    """

    records: tuple[int, int]
    removed: Change = field(default_factory=Change)
    added: Change = field(default_factory=Change)
    changed: Change = field(default_factory=Change)
    features: dict[str, tuple[int, int]] = field(default_factory=dict)
    misplaced: int | None = None
    first_misplaced: int | None = None

    @property
    def changes(self) -> dict[str, Change]:
        return {"removed": self.removed, "added": self.added, "changed": self.changed}

    @property
    def unchanged(self) -> int:
        return self.records[0] - self.removed.count - self.changed.count

    @property
    def same(self) -> bool:
        return not (self.misplaced or any(change.count for change in self.changes.values()))

    def to_json(self) -> dict[str, Any]:
        """The document that `diff --json` prints."""
        return {
            "same": self.same,
            "records": dict(zip("ab", self.records, strict=True)),
            "unchanged": self.unchanged,
            **{name: change.count for name, change in self.changes.items()},
            "features": {name: {"a": a, "b": b} for name, (a, b) in self.features.items()},
            "misplaced": self.misplaced,
            "first_misplaced": self.first_misplaced,
            "listed": {
                name: [record.to_json() for record in change.listed]
                for name, change in self.changes.items()
            },
        }
