"""A stand-in on loopback for one data set on the Hugging Face Hub, and for its download host."""

import hashlib

from aiohttp import web

REPO = "hf://datasets/owner/data"


def _blob_id(data):
    return hashlib.sha1(data).hexdigest()


class Hub:
    """`log` has the kind of each request: "api", "resolve" or "download"."""

    def __init__(self, loop):
        self.log, self.sent, self.download_tokens = [], 0, set()
        self.signature = 0  # Raising it expires the download URLs that were given out.
        self.head, self.commits, self._blobs = "0" * 40, {"0" * 40: {}}, {}
        hub, downloads = web.Application(), web.Application()
        hub.router.add_get("/api/datasets/owner/data/revision/{revision}", self._revision)
        hub.router.add_get("/api/datasets/owner/data", self._revision)
        hub.router.add_get("/api/datasets/owner/data/tree/{revision}{folder:.*}", self._tree)
        hub.router.add_get("/datasets/owner/data/resolve/{revision}/{path:.*}", self._resolve)
        downloads.router.add_get("/{blob}", self._download)
        self._download_url = loop.serve(downloads)
        self.options = {"storage_options": {"endpoint": loop.serve(hub), "token": "hf_secret"}}

    def commit(self, files):
        files = {**self.commits[self.head], **files}
        self._blobs.update({_blob_id(data): data for data in files.values()})
        self.head = _blob_id(self.head.encode())
        self.commits[self.head] = files

    def _files(self, request, kind):
        self.log.append(kind)
        if request.headers.get("Authorization") != "Bearer hf_secret":
            raise web.HTTPForbidden
        revision = request.match_info.get("revision", "main")
        if (revision := self.head if revision == "main" else revision) not in self.commits:
            raise web.HTTPNotFound(headers={"X-Error-Code": "RevisionNotFound"})
        return revision, self.commits[revision]

    async def _revision(self, request):
        return web.json_response({"id": "owner/data", "sha": self._files(request, "api")[0]})

    async def _tree(self, request):
        folder, entries = (request.match_info["folder"] + "/").lstrip("/"), {}
        for path, data in self._files(request, "api")[1].items():
            if path.startswith(folder):
                name, below, _ = path[len(folder) :].partition("/")
                entry = {"path": folder + name, "oid": _blob_id(data), "size": len(data)}
                entries[name] = {**entry, "type": "directory" if below else "file"}
        if not entries:
            raise web.HTTPNotFound(headers={"X-Error-Code": "EntryNotFound"})
        return web.json_response(list(entries.values()))

    async def _resolve(self, request):
        data = self._files(request, "resolve")[1].get(request.match_info["path"])
        if data is None:
            raise web.HTTPNotFound(headers={"X-Error-Code": "EntryNotFound"})
        location = f"{self._download_url}/{_blob_id(data)}?signature={self.signature}"
        return web.Response(status=302, headers={"Location": location})

    async def _download(self, request):
        self.log.append("download")
        self.download_tokens.add(request.headers.get("Authorization"))
        if request.query["signature"] != str(self.signature):
            raise web.HTTPForbidden
        data = self._blobs[request.match_info["blob"]]
        start, end, _ = request.http_range.indices(len(data))
        self.sent += end - start
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
        return web.Response(status=206, body=data[start:end], headers=headers)
