"""Keeps only the facts of an interface that a release's user docs show."""

import functools
import inspect
import re

import tfrecord_fs as tfr

_FOR_DEVELOPERS = {"architecture.md", "development.md"}


def documented(interface, checkout):
    """The docs are the README, the manual, `--help`, and the API reference with its signatures."""
    pages = [x for x in (checkout / "docs").glob("*.md") if x.name not in _FOR_DEVELOPERS]
    manual = "\n".join(x.read_text() for x in [checkout / "README.md", *pages])
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    kept = {}
    for name, facts in interface.items():
        owner, _, member = name.rpartition(".")
        if f"has {member}" in interface.get(owner, ()) and f"has {member}" not in kept[owner]:
            continue
        kept[name] = [fact for fact in facts if _is_shown(name, fact, code)]
    return kept


def _is_shown(name, fact, code):
    value = _public(name)
    word = re.split(r"[ .]", fact.partition("=")[0])[-1]
    if fact.startswith("prints "):
        return _mentions(code, word)
    if fact.startswith("unpacks as "):  # The docs show the fields of a result by name.
        return value is not None
    if fact.startswith("has ") and not word.startswith("__") and name != "tfrecord_fs":
        source = value or _public(name.partition("(")[0])
        member = inspect.getattr_static(value, word, None)
        is_described = callable(member) or isinstance(member, property)
        if is_described and member.__doc__:
            return True
        docstrings = " ".join(x.__doc__ or "" for x in getattr(source, "__mro__", [source]))
        return _mentions(f"{docstrings} {code}", word)
    return True


def _public(name):
    try:
        return functools.reduce(getattr, name.split("."), tfr)
    except AttributeError:
        return None


def _mentions(text, word):
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))
