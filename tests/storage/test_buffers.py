import os

from tests.support.processes import python
from tfrecord_fs._storage.buffers import Buffers


def test_a_buffer_is_lent_again_only_once_no_view_of_it_is_left():
    buffers = Buffers(10)
    view = buffers.lend()
    view[:] = b"0123456789"
    part = view[2:4]
    del view
    other = buffers.lend()
    other[:] = bytes(10)
    assert part == b"23"
    del part
    assert buffers.lend() == b"0123456789"


def test_a_buffer_in_use_is_not_lent_to_an_exit_handler():
    code = """
        import atexit

        @atexit.register
        def last():
            buffers.lend()[:] = b"new"
            print(bytes(view).decode())

        from tfrecord_fs._storage.buffers import Buffers
        buffers = Buffers(3)
        view = buffers.lend()
        view[:] = b"old"
    """
    assert python(code) == "old"


def test_a_forked_child_does_not_write_into_its_parents_buffer():
    view = Buffers(10).lend()
    if (child := os.fork()) == 0:
        view[0] = 1
        os._exit(0)
    os.waitpid(child, 0)
    assert view == bytes(10)
