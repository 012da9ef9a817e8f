"""`backend` runs a test with the C kernels, and again with their Python reference."""

import pytest

from tfrecord_fs._formats.example import decoding, encoding, mappings


@pytest.fixture(params=["kernels", "reference"])
def backend(request, monkeypatch):
    if request.param == "reference":
        for module in (decoding, encoding, mappings):
            monkeypatch.setattr(module, "kernels", None)
    elif mappings.kernels is None:
        pytest.skip("the C kernels are not in use")
