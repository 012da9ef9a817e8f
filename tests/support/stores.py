"""One empty folder on each kind of store, filled and inspected without the package's help."""

import itertools
import os
import time
from dataclasses import dataclass, field

import fsspec

_ticks = itertools.count()


@dataclass
class Folder:
    kind: str
    root: str  # the URL that the package is given
    fs: fsspec.AbstractFileSystem  # goes round the proxy
    path: str
    storage_options: dict | None = None
    proxy: object = None
    unfinished_uploads: object = field(default=list)

    @property
    def options(self):
        """The keyword arguments that reach this store."""
        return {"storage_options": self.storage_options}

    def url(self, name=""):
        return f"{self.root}/{name}" if name else self.root + "/" * (self.kind == "http")

    def put(self, name, data, **options):
        self.fs.pipe_file(f"{self.path}/{name}", data, **options)
        if self.kind == "http":  # A server's times are trusted only once their second has passed.
            then = time.time_ns() - 10**12 + next(_ticks) * 10**6
            os.utime(f"{self.path}/{name}", ns=(then, then))
        return self.url(name)

    def get(self, name):
        return self.fs.cat_file(f"{self.path}/{name}")

    def remove(self, name):
        self.fs.rm_file(f"{self.path}/{name}")

    def names(self):
        return sorted(path[len(self.path) + 1 :] for path in self.fs.find(self.path + "/"))

    def requests(self):
        """The requests since this was last called."""
        log, self.proxy.log = self.proxy.log, []
        return log
