"""The reading of a source as Dask expressions, into which the optimizer pushes selections."""

import functools
import itertools
import operator
from typing import Any

import pandas as pd
from dask.dataframe.dask_expr._expr import (
    Expr,
    Index,
    PartitionsFiltered,
    Projection,
    determine_column_projection,
)
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr.io import BlockwiseIO
from dask.dataframe.utils import clear_known_categories
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from tfrecord_fs._arrow.options import INDEX
from tfrecord_fs._engines.dask.tasks import Layout, Part, Reader


class Cuts(Expr):
    """What partitions cannot know alone: where a file is cut, and how many rows come before."""

    _parameters = ["layout"]  # noqa: RUF012
    layout: Layout

    @functools.cached_property
    def _name(self) -> str:
        return f"cut-tfrecord-{self.deterministic_token}"

    @property
    def _meta(self) -> pd.DataFrame:
        return pd.DataFrame()

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (len(self.layout.partitions) + 1)

    def fragments(self, number: int) -> TaskRef | None:
        """The pieces of this partition's file, if it is split."""
        partition = self.layout.partitions[number]
        return TaskRef((self._name, number - partition.part)) if partition.parts > 1 else None

    def first_index(self, number: int) -> Task:
        return Task(None, operator.getitem, TaskRef(self._starts), number)

    @property
    def _starts(self) -> str:
        return f"number-tfrecord-{self.deterministic_token}"

    def _layer(self) -> dict[Key, Task]:
        reader, partitions = self.layout.reader, self.layout.partitions
        tasks = [
            Task((self._name, number), Part(reader, partition).cut)
            for number, partition in enumerate(partitions)
            if partition.parts > 1 and partition.part == 0
        ]
        if INDEX in reader.columns:
            name = f"count-tfrecord-{self.deterministic_token}"
            counts = [
                Task((name, number), Part(reader, partition).count, self.fragments(number))
                for number, partition in enumerate(partitions[:-1])
            ]
            tasks += [*counts, Task(self._starts, _starts, List(*(x.ref() for x in counts)))]
        return {task.key: task for task in tasks}


def _starts(counts: list[int]) -> list[int]:
    return list(itertools.accumulate(counts, initial=0))


class ReadTFRecord(PartitionsFiltered, BlockwiseIO):
    """The frame. `selection` is the columns that are used, or None for all."""

    _parameters = ["cuts", "selection", "_partitions"]  # noqa: RUF012
    _defaults = {"selection": None, "_partitions": None}  # noqa: RUF012
    cuts: Cuts

    @functools.cached_property
    def _name(self) -> str:
        return f"read-tfrecord-{self.deterministic_token}"

    @functools.cached_property
    def _reader(self) -> Reader:
        reader = self.cuts.layout.reader
        return reader if self.selection is None else reader.select(self.selection)

    @functools.cached_property
    def _meta(self) -> pd.DataFrame:
        empty = self._reader.frame(self._reader.plan.schema.empty_table())
        return clear_known_categories(empty)

    def _divisions(self) -> tuple[None, ...]:
        return self.cuts._divisions()

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        if isinstance(parent, Len) and self.columns:
            return Len(self.substitute_parameters({"selection": []}))
        if not isinstance(parent, Projection | Index):
            return None
        used = determine_column_projection(self, parent, dependents)
        wanted = set(used) if isinstance(used, list) else {used}
        selection = [name for name in self.columns if name in wanted]
        if selection == self.columns:
            return None
        narrower = self.substitute_parameters({"selection": selection})
        return type(parent)(narrower, *parent.operands[1:])

    def _filtered_task(self, name: Key, index: int) -> Task:
        part = Part(self._reader, self.cuts.layout.partitions[index])
        first_index = self.cuts.first_index(index) if INDEX in self._reader.columns else 0
        # Marked as a producer, it is held back until workers have room for its result.
        return Task(name, part.read, self.cuts.fragments(index), first_index, _data_producer=True)
