"""Every public name has a Google-style docstring that fits its signature, and its example runs."""

import ast
import doctest
import functools
import inspect
import re
import textwrap
import typing
from pathlib import Path

import fsspec
import griffe
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._base.config import settings
from tfrecord_fs._engines.filesystem import TFRecordFileSystem

# An example may name only these, so that it never contacts anything but the test servers.
TEST_URL = re.compile(r"(s3|gs)://bucket|(file|memory|tfrecord|zip)://.*")
# An example must never start an engine itself. By its marker, it runs where the fixture has one.
ENGINE_FIXTURES = {"ray": "ray_logs", "spark": "spark"}


def _function_behind(member):
    """The function that implements a property, a static or class method, or a decorated one."""
    for attribute in ("fget", "func", "__func__"):
        if not inspect.isclass(member):
            member = getattr(member, attribute, member)
    return member


def _is_ours(member):
    is_code = inspect.isclass(member) or inspect.isfunction(member)
    return is_code and member.__module__.startswith("tfrecord_fs")


def _walk(name, member):
    """Yield the member and all that is public inside it, each with its dotted name."""
    if inspect.ismodule(member):
        for child in member.__all__:
            yield from _walk(f"{name}.{child}".lstrip("."), getattr(member, child))
    elif _is_ours(member := _function_behind(member)):
        yield name, member
        if inspect.isclass(member):
            for child in dir(member):
                if not child.startswith("_"):
                    yield from _walk(f"{name}.{child}", inspect.getattr_static(member, child, None))


def _public_names():
    """Each public function and class once, even if it is inherited or has aliases."""
    first_names = {}
    for name, member in [*_walk("", tfr), *_walk("TFRecordFileSystem", TFRecordFileSystem)]:
        first_names.setdefault(member, name)
    return {name: member for member, name in first_names.items()}


PUBLIC = _public_names()
each_public_name = pytest.mark.parametrize("name", PUBLIC)


def _implementation(member):
    """The function that a call runs, or None for a class with no constructor of its own."""
    if not inspect.isclass(member):
        return member
    if hasattr(member, "_fields"):
        return member.__new__
    return member.__init__ if _is_ours(member.__init__) else None


def _arguments(member):
    """The names that need an entry, among them the shared keywords that a function takes."""
    if (function := _implementation(member)) is None:
        return []
    return [x for x in inspect.signature(function).parameters if x not in ("self", "cls", "_cls")]


def _called_names(node):
    calls = (child.func for child in ast.walk(node) if isinstance(child, ast.Call))
    return {getattr(call, "attr", None) or getattr(call, "id", None) for call in calls} - {None}


def _has_raise(node):
    return any(isinstance(child, ast.Raise) for child in ast.walk(node))


@functools.cache
def _raising_names():
    """The names of the package's functions and classes whose call can reach a `raise`.

    Calls are matched by name alone, so this errs towards asking for a `Raises:` section.
    """
    definitions = []
    for path in Path(tfr.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                definitions.append((node.name, node))
            elif isinstance(node, ast.ClassDef):
                constructors = (x for x in node.body if getattr(x, "name", "") == "__init__")
                definitions += [(node.name, constructor) for constructor in constructors]
    definitions = [(name, node) for name, node in definitions if name != "__init__"]
    raising = {name for name, node in definitions if _has_raise(node)}
    calls = [(name, _called_names(node)) for name, node in definitions]
    while more := {name for name, called in calls if called & raising} - raising:
        raising |= more
    return raising


def _can_raise(member):
    function = _implementation(member)
    if function is None or inspect.unwrap(function).__code__.co_filename.startswith(
        "<"
    ):  # generated code
        return False
    node = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return _has_raise(node) or bool(_called_names(node) & _raising_names())


def _returns_a_value(member):
    if inspect.isclass(member):
        return False
    return inspect.signature(member).return_annotation not in (None, "None", typing.NoReturn)


def _docstring(member):
    return inspect.cleandoc(member.__doc__ or "")


def _faults(member):
    """Each way in which the docstring disagrees with the code."""
    sections = griffe.Docstring(_docstring(member)).parse("google", warnings=False)
    kinds = [section.kind.value for section in sections]
    arguments = _arguments(member)
    entries = [
        entry.name.lstrip("*")
        for section in sections
        if section.kind.value in ("parameters", "other parameters")
        for entry in section.value
    ]
    # The fields of a class may be described as attributes instead.
    entries += [
        entry.name
        for section in sections
        if section.kind.value == "attributes"
        for entry in section.value
        if entry.name in arguments and entry.name not in entries
    ]
    if kinds[:1] != ["text"] or not _docstring(member):
        yield "no summary"
    for argument in arguments:
        if entries.count(argument) != 1:
            yield f"{entries.count(argument)} entries for {argument}"
    for entry in entries:
        if entry not in arguments:
            yield f"an entry for {entry}, which is no argument"
    if _returns_a_value(member) and not {"returns", "yields"} & set(kinds):
        yield "no Returns: or Yields:"
    if "raises" not in kinds and _can_raise(member):
        yield "no Raises:"
    if not re.search(r"(?ms)^Example:$.*>>> ", _docstring(member)):
        yield "no Example:"


def test_introspection_finds_each_kind_of_public_name():
    assert set(tfr.__all__) - {"tfdata", "tfds"} <= PUBLIC.keys()
    kinds = {"tfdata.load", "Dataset.take", "Dataset.schema", "TFRecordFileSystem.cat"}
    assert kinds <= PUBLIC.keys()


def test_a_docstring_that_disagrees_with_its_function_is_noticed():
    def read(source, limit, **options) -> int:
        """Read.

        Args:
            source: Once.
            source: Twice.
            **options: More.
            extra: No argument.
        """
        raise ValueError

    assert list(_faults(read)) == [
        "2 entries for source",
        "0 entries for limit",
        "an entry for extra, which is no argument",
        "no Returns: or Yields:",
        "no Raises:",
        "no Example:",
    ]


@each_public_name
def test_the_docstring_fits_the_signature(name):
    faults = list(_faults(PUBLIC[name]))
    assert not faults, f"{name}: {'; '.join(faults)}"


@pytest.fixture
def serve(request, monkeypatch):
    """A function that points `s3://bucket` or `gs://bucket` at its test server."""
    folders = []

    def serve(protocol):
        folder = request.getfixturevalue({"s3": "s3", "gs": "gcs"}[protocol])
        for alias in {protocol, folder.kind}:
            monkeypatch.setitem(fsspec.config.conf, alias, folder.storage_options)
        folders.append(folder)

    yield serve
    for folder in folders:
        for path in folder.fs.find("bucket"):
            folder.fs.rm_file(path)
        fsspec.filesystem(folder.kind).invalidate_cache()


def _engine_of(name):
    """The engine that the example of a name such as `read_ray` needs, or None."""
    suffix = name.rpartition("_")[2]
    return suffix if suffix in ENGINE_FIXTURES else None


def _example_case(name):
    engine = _engine_of(name)
    return pytest.param(name, marks=[getattr(pytest.mark, engine)] if engine else [])


@pytest.mark.parametrize("name", list(map(_example_case, PUBLIC)))
def test_the_example_runs(name, request, serve, tmp_path, monkeypatch):
    if engine := _engine_of(name):
        request.getfixturevalue(ENGINE_FIXTURES[engine])
    test = doctest.DocTestParser().get_doctest(
        _docstring(PUBLIC[name]), {"tfr": tfr, "__name__": "__main__"}, name, None, None
    )
    assert test.examples, f"{name} has no example"
    assert not any(example.options.get(doctest.SKIP) for example in test.examples)
    urls = re.findall(r"\w+://[\w.-]*", "".join(example.source for example in test.examples))
    assert all(map(TEST_URL.fullmatch, urls)), urls
    for protocol in {"s3", "gs"} & {url.partition(":")[0] for url in urls}:
        serve(protocol)
    monkeypatch.chdir(tmp_path)
    output = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.REPORT_ONLY_FIRST_FAILURE
    with tfr.configure(**vars(settings)):  # Undoes what the example configures.
        result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(
            test, out=output.append
        )
    assert not result.failed, "".join(output)
