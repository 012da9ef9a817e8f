"""Chooses which combinations of a server and a test's other parameters the default run has."""

import collections

SERVERS = ("s3", "gcs", "http")
STORE_FIXTURES = ("store", "writable", "remote", "bucket")


def repeats_on_other_servers(items):
    """The test cases that the default run can leave to the slow session.

    A case on a server costs many times what it costs on a disk. Of a test's cases on servers,
    the default run keeps enough to have each server, and each set of other parameters, once.
    """
    tests = collections.defaultdict(lambda: collections.defaultdict(list))
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        fixture = next((x for x in STORE_FIXTURES if params.get(x) in SERVERS), None)
        if fixture and not any(item.iter_markers("slow")):
            # pytest gives every case of a parameter value the same object.
            others = tuple(id(value) for name, value in params.items() if name != fixture)
            tests[item.nodeid.partition("[")[0]][others].append(item)
    for cases in tests.values():
        for row, on_each_server in enumerate(cases.values()):
            turns = min(len(cases), len(on_each_server))
            yield from (x for column, x in enumerate(on_each_server) if (column - row) % turns)
