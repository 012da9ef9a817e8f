"""`write_tfds` keeps the types of a table's columns and the colours of Pillow's images."""

import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfds.trees import plain
from tfrecord_fs.tfds import Image, LabeledImage, Sequence, Tensor, Text

TABLE = pa.table(
    {
        "score": pa.array([0.5, 1.5, 2.5], pa.float32()),
        "small": pa.array([1, 2, 3], pa.uint8()),
        "embedding": pa.array([[0.0], [1.0, 2.0], []], pa.list_(pa.float32())),
        "text": ["a", "b", None],
    }
)
TABLES = {
    "arrow": lambda: TABLE.slice(1),
    "reader": lambda: TABLE.slice(1).to_reader(),
    "pandas": lambda: TABLE.to_pandas()[1:],
    "polars": lambda: pl.from_arrow(TABLE)[1:],
}


def written(memory, rows, features=None):
    tfr.write_tfds({"train": rows}, memory.url(), features=features)
    return tfr.open_tfds(memory.url())


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_keeps_its_types_and_its_missing_values(memory, kind):
    dataset = written(memory, TABLES[kind]())
    assert dict(dataset.features) == {
        "score": Tensor((), "float32"),
        "small": Tensor((), "uint8"),
        "embedding": Tensor((None,), "float32"),
        "text": Tensor((), "string", optional=True),
    }
    assert plain(list(dataset)) == [
        {"score": 1.5, "small": 2, "embedding": [1.0, 2.0], "text": b"b"},
        {"score": 2.5, "small": 3, "embedding": [], "text": None},
    ]


def test_nested_arrow_columns_keep_their_types_and_shapes(memory):
    grids = np.arange(12, dtype=np.int32).reshape(2, 2, 3)
    step = pa.struct({"joints": pa.list_(pa.int16()), "name": pa.string()})
    columns = {
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grids),
        "steps": pa.array([[{"joints": [1, 2], "name": "a"}], []], pa.list_(step)),
        "meta": pa.array([None, {"id": 2**60 + 1}]),
        "kind": pa.array([7, 7], pa.int8()).dictionary_encode(),
    }
    dataset = written(memory, pa.table(columns))
    assert dataset.features["steps"] == Sequence({"joints": Sequence("int16"), "name": Text()})
    assert dataset.features["kind"] == Tensor((), "int8")
    assert plain([[x["grid"], x["steps"]["joints"], x["meta"]["id"]] for x in dataset]) == plain(
        [[grids[0], [[1, 2]], None], [grids[1], [], 2**60 + 1]]
    )


def test_pandas_missing_integers_are_optional_and_nan_is_a_number(memory):
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None], "Int64"), "x": [0.1, np.nan]})
    first, second = written(memory, frame)
    assert (first, second["n"], np.isnan(second["x"])) == ({"n": 2**60 + 1, "x": 0.1}, None, True)


def test_columns_that_share_a_name_are_refused(memory):
    for table in (pa.table([[1], [2]], ["a", "a"]), pd.DataFrame([[1, 2]], columns=["a", "a"])):
        with pytest.raises(tfr.SchemaError, match=r"'train'.*several columns are named 'a'"):
            written(memory, table)


def palette_picture():
    picture = PIL.Image.new("P", (1, 1), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return picture


@pytest.mark.parametrize("features", [None, {"x": Image()}])
def test_pictures_of_any_mode_keep_their_colours(memory, features):
    colours = {"L": 7, "1": 1, "RGB": (1, 2, 3), "CMYK": (255, 0, 0, 0)}
    pictures = [palette_picture(), *(PIL.Image.new(x, (1, 1), colours[x]) for x in colours)]
    dataset = written(memory, [{"x": picture} for picture in pictures], features)
    expected = [[10, 20, 30], [7, 7, 7], [255, 255, 255], [1, 2, 3], [0, 255, 255]]
    assert [x["x"][0, 0].tolist() for x in dataset] == expected


def test_a_mask_keeps_its_palette_indices_and_transparency_is_never_dropped(memory):
    with pytest.raises(tfr.SchemaError, match=r"shape \(1, 1, 4\)"):
        written(memory, [{"x": PIL.Image.new("RGBA", (1, 1))}], {"x": Image()})
    dataset = written(memory, [{"x": palette_picture()}], {"x": LabeledImage(labels=2)})
    assert dataset[0]["x"].tolist() == [[[1]]]


@pytest.mark.parametrize("late", [palette_picture(), [0.1], {"inner": [0.1]}])
def test_a_late_feature_that_the_earlier_rows_need_is_refused(memory, late):
    with pytest.raises(tfr.SchemaError, match=r"row 0 of 'test': .*'late'"):
        tfr.write_tfds({"train": [{"n": 1}], "test": [{"n": 2, "late": late}]}, memory.url())
