"""Fixtures: `azure` is an empty folder on Azurite, and `hub` a stand-in for Hugging Face's Hub."""

import os
import uuid

import fsspec
import pytest

from tests.support import servers
from tests.support.hub import Hub
from tests.support.stores import Folder

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")


@pytest.fixture(scope="session")
def azure_service(tmp_path_factory):
    with servers.azure_server(tmp_path_factory.mktemp("azurite")) as options:
        fs = fsspec.filesystem("az", skip_instance_cache=True, use_listings_cache=False, **options)
        fs.mkdir("box")
        yield fs, options


@pytest.fixture
def azure(azure_service):
    fs, options = azure_service
    path = f"box/{uuid.uuid4().hex[:8]}"
    return Folder("azure", f"az://{path}", fs, path, options)


@pytest.fixture
def hub(loop, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    return Hub(loop)
