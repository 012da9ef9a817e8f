"""A scan plan as Dask expressions. It is the only module that uses Dask's private members."""

import functools
import operator
import pickle
from collections.abc import Iterator
from typing import Any, cast

import dask.dataframe as dd
import pandas as pd
import pyarrow.compute as pc
from dask.dataframe.dask_expr import _expr as nodes
from dask.dataframe.dask_expr._collection import new_collection
from dask.dataframe.dask_expr._expr import (
    Expr,
    Index,
    PartitionsFiltered,
    Projection,
    determine_column_projection,
    is_filter_pushdown_available,
)
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr.io import BlockwiseIO, FromPandas
from dask.dataframe.utils import clear_known_categories
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from tfrecord_fs._engines.dask.comparisons import PandasColumn, UntranslatableError
from tfrecord_fs._engines.dask.tasks import FrameFormat, FramePlan
from tfrecord_fs._query.filters.filters import all_of
from tfrecord_fs._query.planner.planner import first_indices
from tfrecord_fs._query.planner.routes import Pushdown
from tfrecord_fs._query.schemas.options import INDEX

_COMPARISONS: dict[type, Any] = {
    nodes.EQ: operator.eq,
    nodes.NE: operator.ne,
    nodes.LT: operator.lt,
    nodes.LE: operator.le,
    nodes.GT: operator.gt,
    nodes.GE: operator.ge,
}


class Prepare(Expr):
    """`ScanPlan.prepare` as part of the graph: it cuts files, and counts rows for `__index`."""

    _parameters = ["frame_plan"]  # noqa: RUF012
    frame_plan: FramePlan

    @functools.cached_property
    def _name(self) -> str:
        return f"cut-tfrecord-{self.deterministic_token}"

    @property
    def _meta(self) -> pd.DataFrame:
        return pd.DataFrame()

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (len(self.frame_plan.plan.tasks) + 1)

    def parts(self, number: int) -> TaskRef | None:
        """The fragments of this partition's file, if the file is cut."""
        part = self.frame_plan.plan.tasks[number].part
        return TaskRef((self._name, number - part.number)) if part else None

    def first_index(self, number: int) -> Task:
        return Task(None, operator.getitem, TaskRef(self._numbering_key), number)

    @property
    def _numbering_key(self) -> str:
        return f"number-tfrecord-{self.deterministic_token}"

    def _layer(self) -> dict[Key, Task]:
        plan, partition = self.frame_plan.plan, self.frame_plan.partition
        tasks = [Task((self._name, n), partition(n).cut) for n in plan.tasks_to_cut()]
        if plan.numbered:
            name = f"count-tfrecord-{self.deterministic_token}"
            counts = [
                Task((name, n), partition(n).count, self.parts(n)) for n in plan.tasks_to_count()
            ]
            known, refs = [task.first_index for task in plan.tasks], (x.ref() for x in counts)
            tasks += [*counts, Task(self._numbering_key, first_indices, known, List(*refs))]
        return {task.key: task for task in tasks}


class ReadTFRecord(PartitionsFiltered, BlockwiseIO):
    """The frame. `selection` is the columns that are used, or None for all.

    `condition` is a pushed filter. It is pickled, because Dask compares operands with `==`.
    """

    _parameters = ["prepare", "selection", "condition", "_partitions"]  # noqa: RUF012
    _defaults = {"selection": None, "condition": None, "_partitions": None}  # noqa: RUF012
    prepare: Prepare

    @functools.cached_property
    def _name(self) -> str:
        return f"read-tfrecord-{self.deterministic_token}"

    @functools.cached_property
    def _format(self) -> FrameFormat:
        return self.prepare.frame_plan.format(self.selection)

    @functools.cached_property
    def _meta(self) -> pd.DataFrame:
        return clear_known_categories(self._format.frame())

    def _divisions(self) -> tuple[None, ...]:
        return self.prepare._divisions()

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        if (pushed := self._pushable(parent, dependents)) is not None:
            earlier = self.condition and pickle.loads(self.condition)
            condition = pickle.dumps(all_of([earlier, pushed]))
            return cast(Expr, self.substitute_parameters({"condition": condition}))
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

    def _filter_passthrough_available(self, parent: Expr, dependents: Any) -> bool:
        """While this is true, Dask moves no projection between the read and its filter."""
        return self._pushable(parent, dependents) is not None

    def _pushable(self, parent: Expr, dependents: Any) -> pc.Expression | None:
        """The condition that can replace `parent`, if that is a filter and this read's only use."""
        if not isinstance(parent, nodes.Filter) or parent.frame._name != self._name:
            return None
        if not self.prepare.frame_plan.takes_conditions:
            return None
        try:
            condition = self._translate(parent.predicate)
        except UntranslatableError:
            return None
        return condition if is_filter_pushdown_available(self, parent, dependents) else None

    def _translate(self, node: Any) -> pc.Expression:
        match node:
            case nodes.And():
                return self._translate(node.left) & self._translate(node.right)
            case nodes.Or():
                return self._translate(node.left) | self._translate(node.right)
            case nodes.Invert():
                return ~self._translate(node.frame)
            case nodes.IsNa():
                return self._column(node.frame).is_missing()
            case nodes.NotNull():
                return ~self._column(node.frame).is_missing()
            case nodes.Between() if node.inclusive == "both":
                column = self._column(node.frame)
                above = column.compare(operator.ge, node.left)
                return above & column.compare(operator.le, node.right)
            case nodes.Isin() if isinstance(values := node.operand("values"), nodes._DelayedExpr):
                data = values.obj.dask.get(values.obj.key)
                return self._column(node.frame).is_in(getattr(data, "value", data))
            case _ if type(node) in _COMPARISONS:
                return self._column(node.left).compare(_COMPARISONS[type(node)], node.right)
        return self._column(node).is_true()

    def _column(self, node: Any) -> PandasColumn:
        """The column that a node selects, if it comes from the same rows as this read."""
        if not isinstance(node, Projection) or node.ndim != 1:
            raise UntranslatableError
        read, same = node.frame, {"selection": None}
        if not isinstance(read, ReadTFRecord):
            raise UntranslatableError
        if read.substitute_parameters(same)._name != self.substitute_parameters(same)._name:
            raise UntranslatableError
        field = self.prepare.frame_plan.schema.schema.field(node.operand("columns"))
        return PandasColumn(field, node._meta.dtype)

    @functools.cached_property
    def _pushdown(self) -> Pushdown | None:
        return self.condition and self.prepare.frame_plan.pushdown(pickle.loads(self.condition))

    def _filtered_task(self, name: Key, index: int) -> Task:
        prepare = self.prepare
        task = prepare.frame_plan.plan.tasks[index]
        filters_on_index = task.pushdown and task.pushdown.numbered
        pushdown = self._pushdown
        pushed = pushdown.filter.filter.names if pushdown and pushdown.filter else []
        is_numbered = filters_on_index or INDEX in (*self._format.columns, *pushed)
        first_index = prepare.first_index(index) if is_numbered else None
        arguments = self._format, prepare.parts(index), first_index
        partition = prepare.frame_plan.partition(index, pushdown)
        read = partition.read_matches if pushdown else partition.read
        # Marked as a producer, it is held back until workers have room for its result.
        return Task(name, read, *arguments, _data_producer=True)


def frame_of(plan: FramePlan) -> dd.DataFrame:
    return new_collection(ReadTFRecord(Prepare(plan)))


def meta_of(data: dd.DataFrame) -> pd.DataFrame:
    """An empty pandas frame with the columns and types of the Dask frame."""
    return data._meta


def pandas_sources(data: dd.DataFrame) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Each `from_pandas` input of the Dask frame, and whether Dask makes its objects strings."""
    for source in data.expr.find_operations(FromPandas):
        yield pd.DataFrame(source.frame._data), source.pyarrow_strings_enabled
