"""`backend` runs a test with the C kernel, and again with its Python reference."""

import pytest

from tfrecord_fs._formats.message import decoding


@pytest.fixture(params=["kernel", "reference"])
def backend(request, monkeypatch):
    if request.param == "reference":
        monkeypatch.setattr(decoding, "kernels", None)
    elif decoding.kernels is None:
        pytest.skip("the C kernel is not in use")
    return request.param
