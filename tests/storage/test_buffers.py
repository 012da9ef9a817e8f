from tfrecord_fs._storage.buffers import Buffers


def test_a_buffer_is_lent_again_only_once_no_view_of_it_is_left():
    buffers = Buffers(10)
    view = buffers.lend()
    first, part = view.obj, view[2:4]
    del view
    assert buffers.lend().obj is not first
    del part
    assert buffers.lend().obj is first
    assert len(buffers.lend()) == 10
