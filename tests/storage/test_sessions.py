"""Redirects and the proxy variables, for web servers and GCS."""

import base64

import pytest
import yarl
from aiohttp import web

import tfrecord_fs as tfr
from tests.support.samples import framed

RECORDS = [b"a", b"b"]
SIGNED = "?type=application%2Foctet-stream&name=inline%3B+a*%3DUTF-8%27%27a&key=%7e"


def redirect_to(location):
    return lambda request: (302, {"Location": location}, b"") if "start" in request.path else None


@pytest.mark.parametrize(
    ("name", "given", "sent"),
    [
        ("a", f"a{SIGNED}", f"a{SIGNED}"),
        ("a=~", "a%3D%7E", "a%3D%7E"),
        ("a b", "a b?x=%2F y", "a%20b?x=%2F%20y"),
        ("5%", "5%", "5%25"),
        ("é", "é", "%C3%A9"),
    ],
)
def test_a_url_goes_out_as_it_came_if_it_can(http, name, given, sent):
    http.put(name, framed(RECORDS))
    http.proxy.fault = redirect_to(http.url(given))
    for url in (http.url("start"), http.url(given)):
        assert list(tfr.read_records(url)) == RECORDS
        assert {r.target.rpartition("/")[2] for r in http.requests()} - {"start"} == {sent}


def test_a_redirect_to_another_host_does_not_take_the_token_along(http, s3):
    s3.put("a", framed(RECORDS))
    signed = s3.proxy.url + yarl.URL(s3.fs.url(f"{s3.path}/a"), encoded=True).raw_path_qs
    http.proxy.fault = redirect_to(signed)
    options = {"headers": {"Authorization": "Bearer hush"}}
    assert list(tfr.read_records(http.url("start"), storage_options=options)) == RECORDS
    assert {request.headers["authorization"] for request in http.requests()} == {"Bearer hush"}
    assert {request.headers.get("authorization") for request in s3.requests()} == {None}


@pytest.fixture
def forward_proxy(loop, monkeypatch):
    """The URL of a proxy that refuses everything, and the requests that it saw."""
    seen = []

    async def refuse(request):
        seen.append(request)
        return web.Response(status=407)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", refuse)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return loop.serve(app).replace("//", "//me:hush@"), seen


def test_the_proxy_variables_are_obeyed(remote, forward_proxy, monkeypatch):
    proxy, seen = forward_proxy
    url = remote.put("a", framed(RECORDS))
    monkeypatch.setenv("http_proxy", proxy)
    options = {**(remote.storage_options or {}), "skip_instance_cache": True}
    with pytest.raises(OSError, match="407") as caught:
        tfr.list_files(url, storage_options=options)
    assert "hush" not in str(caught.value)
    assert (
        seen[0].headers["Proxy-Authorization"].split()[1] == base64.b64encode(b"me:hush").decode()
    )
    assert remote.requests() == []
    monkeypatch.setenv("no_proxy", "example.org,127.0.0.1")
    assert list(tfr.read_records(url, storage_options=options)) == RECORDS


def test_options_name_a_proxy_or_turn_the_variables_off(remote, forward_proxy, monkeypatch):
    proxy, seen = forward_proxy
    named, off = {
        "s3": [{"config_kwargs": {"proxies": proxies}} for proxies in ({"http": proxy}, {})],
        "gcs": [{"session_kwargs": o} for o in ({"proxy": proxy}, {"trust_env": False})],
        "http": [{"proxy": proxy}, {"client_kwargs": {"trust_env": False}}],
    }[remote.kind]
    url, options = remote.put("a", framed(RECORDS)), remote.storage_options or {}
    with monkeypatch.context() as patch:
        patch.setenv("http_proxy", proxy)
        assert tfr.list_files(url, storage_options={**options, **off}) == [url]
    assert seen == []
    with pytest.raises(OSError, match="407"):
        tfr.list_files(url, storage_options={**options, **named})
