"""Maps a tree of connectors to the flat names under which an Example stores it."""

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tfrecord_fs._formats.connectors.containers import FeaturesDict, Sequence
from tfrecord_fs._formats.connectors.leaves import (
    Audio,
    ClassLabel,
    Connector,
    Image,
    LabeledImage,
    Shape,
    Stored,
    Tensor,
)

# For each sequence of a record, by its path and depth: its first leaf, and that leaf's lengths.
SiblingLengths: TypeAlias = dict[tuple[str, int], tuple[str, list[int]]]


@dataclass(frozen=True)
class Leaf:
    """A connector that holds no others, and its place in the tree.

    Attributes:
        keys: The dict keys that lead to it.
        lengths: The declared length of each sequence around it, outermost first.
        sequences: The path of each of those sequences.
    """

    connector: Connector
    keys: tuple[str, ...] = ()
    lengths: Shape = ()
    sequences: tuple[str, ...] = ()

    @functools.cached_property
    def path(self) -> str:
        return "/".join(self.keys)

    @functools.cached_property
    def is_file(self) -> bool:
        """Whether each value is stored as an image file or a sound file."""
        connector = self.connector
        return isinstance(connector, Image) or (
            isinstance(connector, Audio) and connector.lazy_decode
        )

    @functools.cached_property
    def is_flat(self) -> bool:
        """Whether the numbers or texts are stored themselves, and not a buffer for each value."""
        connector = self.connector
        return isinstance(connector, Tensor) and connector.encoding == "none" and not self.is_file

    @functools.cached_property
    def stored_per_value(self) -> int:
        """How many stored values one value takes, or 0 if that varies."""
        if not (self.is_flat and isinstance(self.connector, Tensor)):
            return 1
        return math.prod(size or 0 for size in self.connector.shape)

    @functools.cached_property
    def stores_shape(self) -> bool:
        """Whether each value's shape is stored beside it, as its size alone does not give it."""
        connector = self.connector
        if not isinstance(connector, Tensor) or self.is_file:
            return False
        return connector.shape.count(None) > 1 and connector.encoding != "tensor_proto"

    @functools.cached_property
    def parts(self) -> list[str]:
        """The path of the values, and then that of their shapes if those are stored."""
        return [f"{self.path}/value", f"{self.path}/shape"] if self.stores_shape else [self.path]

    def values_name(self, part: str) -> str:
        """The stored feature that has all of a part's values, in one flat list."""
        return f"{part}/ragged_flat_values" if len(self.lengths) > 1 else part

    def row_length_names(self, part: str) -> list[str]:
        """The stored features that divide those values among the inner sequences."""
        return [f"{part}/ragged_row_lengths_{level}" for level in range(len(self.lengths) - 1)]

    @functools.cached_property
    def stored_names(self) -> list[str]:
        return [
            x for part in self.parts for x in (self.values_name(part), *self.row_length_names(part))
        ]

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why the stored values cannot be decoded, or None if they can."""
        connector = self.connector
        if isinstance(connector, Stored):
            return connector.reason
        if not self.keys:
            return "it has no name"
        if isinstance(connector, Tensor) and self.is_flat:
            is_uncounted = self.lengths == (None,)
            if connector.shape.count(None) + is_uncounted > 1:
                return "several dimensions are unknown, which needs the encoding 'bytes' or 'zlib'"
        return None

    def check_lengths(self, levels: list[list[int]], count: int, known: SiblingLengths) -> None:
        """Raise `ValueError` unless a record's lengths agree with all else that fixes them.

        `levels` has the lengths of the sequences at each depth, and `count` is the number of
        values in the innermost ones. They must fit each other, the description, and the lengths of
        the other leaves in the same sequences.
        """
        totals = [*map(len, levels[1:]), count]
        for depth, (level, total) in enumerate(zip(levels, totals, strict=True)):
            declared = self.lengths[depth]
            if sum(level) != total:
                raise ValueError(f"its row lengths add up to {sum(level):,}, not {total:,}")
            if declared is not None and (others := set(level) - {declared}):
                raise ValueError(f"a sequence has the length {min(others):,}, not {declared:,}")
            sibling, theirs = known.setdefault((self.sequences[depth], depth), (self.path, level))
            if theirs != level:
                own, other = next(x for x in itertools.zip_longest(level, theirs) if x[0] != x[1])
                raise ValueError(f"it has {own} items where {sibling!r}, beside it, has {other}")


def leaves(root: Connector) -> Iterator[Leaf]:
    """Every leaf of a tree, in the order of the names."""

    def walk(at: Leaf) -> Iterator[Leaf]:
        node = at.connector
        if isinstance(node, FeaturesDict):
            for name, child in node.items():
                yield from walk(Leaf(child, (*at.keys, name), at.lengths, at.sequences))
        elif isinstance(node, Sequence):
            lengths, sequences = (*at.lengths, node.length), (*at.sequences, at.path)
            yield from walk(Leaf(node.feature, at.keys, lengths, sequences))
        else:
            yield at

    return walk(Leaf(root))


def class_labels(root: Connector) -> Iterator[tuple[tuple[str, ...], ClassLabel]]:
    """Each class label in a tree, with the dict keys that lead to it."""
    for leaf in leaves(root):
        label = leaf.connector.label if isinstance(leaf.connector, LabeledImage) else leaf.connector
        if isinstance(label, ClassLabel):
            yield leaf.keys, label


def empty_dicts(node: Connector, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each dict without features, of which a record stores nothing."""
    if isinstance(node, Sequence):
        yield from empty_dicts(node.feature, keys)
    elif isinstance(node, FeaturesDict):
        if keys and not node:
            yield keys
        for name, child in node.items():
            yield from empty_dicts(child, (*keys, name))


def is_within(path: str, chosen: str) -> bool:
    """Whether a path is the chosen one or lies below it. The empty path is the root."""
    return not chosen or path == chosen or path.startswith(chosen + "/")


def select(root: Connector, paths: Iterable[str]) -> Connector:
    """The tree with only the features at and below these paths."""
    chosen, known = list(paths), [leaf.path for leaf in leaves(root)]
    known += map("/".join, empty_dicts(root))
    for path in chosen:
        if not isinstance(path, str):
            raise TypeError(f"features is a list of paths such as 'steps/action', not of {path!r}")
        if not path or not any(is_within(leaf, path) for leaf in known):
            shown = ", ".join(known[:100]) + (", ..." if len(known) > 100 else "")
            raise ValueError(f"there is no feature {path!r}, only {shown}")

    def prune(node: Connector, keys: tuple[str, ...]) -> Connector | None:
        if any(is_within("/".join(keys), path) for path in chosen):
            return node
        pruned: Connector
        if isinstance(node, FeaturesDict):
            children = {name: prune(child, (*keys, name)) for name, child in node.items()}
            if not (kept := {name: x for name, x in children.items() if x is not None}):
                return None
            pruned = FeaturesDict(kept)
        elif isinstance(node, Sequence) and (inner := prune(node.feature, keys)) is not None:
            # A subclass fixes its inner features, so part of one is a plain sequence.
            is_general = type(node).__init__ is Sequence.__init__
            pruned = copy.copy(node) if is_general else Sequence(inner, node.length)
            pruned.feature = inner
        else:
            return None
        return pruned

    selected = prune(root, ())
    return FeaturesDict({}) if selected is None else selected
