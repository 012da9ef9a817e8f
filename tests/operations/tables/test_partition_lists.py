import pytest

import tfrecord_fs as tfr


@pytest.fixture
def folders(tmp_path):
    for day in (1, 2):
        tfr.write_table({"id": [day], "hour": [7]}, tmp_path / f"day={day}/p")
    return [tmp_path / "day=1", tmp_path / "day=2"]


def test_a_partition_column_that_is_not_asked_for_gives_no_warning(folders):
    assert tfr.read_table(folders, columns=["id"]).to_pydict() == {"id": [1, 2]}


def test_copying_a_list_of_partition_folders_warns(folders, tmp_path):
    with pytest.warns(UserWarning, match="'day' is not a column"):
        tfr.convert(folders, tmp_path / "out")
