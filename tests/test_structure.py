"""Modules keep out of each other's private names, and never import each other in a cycle.

The checks read the source and know no types. An attribute counts as a module's own if the module
defines one of that name, so a subclass may override a private method of its base.
"""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import tfrecord_fs

# The one module that may use each library's private members. s3fs's session is aiobotocore's.
ADAPTERS = {
    "tfrecord_fs._storage.native.s3_client": ["s3fs", "aiobotocore"],
    "tfrecord_fs._storage.native.gcs_client": ["gcsfs"],
    "tfrecord_fs._storage.fsspec_internals": ["fsspec"],
    "tfrecord_fs._engines.dask.expressions": ["dask"],
}
# Python documents these, despite the underscore.
STANDARD = {"_asdict", "_fields", "_make", "_replace", "_getframe", "_exit", "_is_gil_enabled"}


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each module of the package, by dotted name."""
    root, trees = Path(tfrecord_fs.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return trees


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in STANDARD


def imports(tree):
    """The dotted name of all that a module imports, in functions and for typing too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno}: these checks need absolute imports"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def import_cycle(modules):
    """The modules of one cycle, or []."""
    graph = {
        name: {x if x in modules else x.rpartition(".")[0] for x in imports(tree)} - {name}
        for name, tree in modules.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def private_imports(tree, modules):
    """Imports of private names. The package's own modules may import its private modules."""
    for name in imports(tree):
        parts = name.split(".")
        if parts[0] == "tfrecord_fs":
            is_module = name in modules or parts[-2:-1] == ["kernels"]  # The kernels are C.
            parts = [] if is_module else parts[-1:]
        if any(map(is_private, parts)):
            yield name


def defined_names(module, modules):
    """The names that a module defines, and those of the modules whose classes it extends."""
    own, nodes = set(), list(ast.walk(modules[module]))
    sources = {x.name: y.module for y in nodes if isinstance(y, ast.ImportFrom) for x in y.names}
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                own.add(name)
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
        for base in getattr(node, "bases", ()):
            if (source := sources.get(ast.unparse(base))) in modules:
                own |= defined_names(source, modules)
    return own


def private_attributes(tree, own):
    """The private attributes that a module uses and that belong to another."""
    imported, uses = set(), []
    for node in ast.walk(tree):
        match node:
            case ast.alias(name, alias):
                imported.add(alias or name.partition(".")[0])
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "setattr"), [owner, ast.Constant(str(name)), *_]
            ) if is_private(name):
                uses.append((re.match(r"\w*", ast.unparse(owner))[0], name))
    return sorted({name for owner, name in uses if name not in own or owner in imported})


def is_in_source_of(libraries, name):
    word = re.compile(rf"\b{name}\b".encode())
    folders = [Path(importlib.util.find_spec(library).origin).parent for library in libraries]
    sources = (path.read_bytes() for folder in folders for path in folder.rglob("*.py"))
    return any(name.encode() in source and word.search(source) for source in sources)


def private_uses(modules):
    """Each use of another module's private name, except an adapter's uses of its own library."""
    found = []
    for module, tree in modules.items():
        libraries = ADAPTERS.get(module, [])
        names = [x for x in private_imports(tree, modules) if x.split(".")[0] not in libraries]
        attributes = private_attributes(tree, defined_names(module, modules))
        names += [x for x in attributes if not is_in_source_of(libraries, x)]
        found += [f"{module} uses {name}" for name in names]
    return found


def test_there_is_no_import_cycle(modules):
    cycle = import_cycle(modules)
    assert not cycle, " is imported by ".join(cycle)


def test_private_names_are_used_only_by_their_module_or_their_librarys_adapter(modules):
    assert set(ADAPTERS) <= set(modules)
    found = private_uses(modules)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "import tfrecord_fs.a",
        "from tfrecord_fs import a",
        "if TYPE_CHECKING: from tfrecord_fs.a import A",
        "def f(): from tfrecord_fs.a import A",
    ],
)
def test_each_form_of_import_can_close_a_cycle(source):
    sources = {"tfrecord_fs.a": "from tfrecord_fs.b import B", "tfrecord_fs.b": source}
    assert set(import_cycle({name: ast.parse(x) for name, x in sources.items()})) == set(sources)


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("tfrecord_fs.a", "from tfrecord_fs._base.errors import _held"),
        ("tfrecord_fs.a", "from dask.dataframe.dask_expr._expr import Expr"),
        ("tfrecord_fs.a", "dataset._view"),
        ("tfrecord_fs.a", "getattr(dataset, '_view')"),
        ("tfrecord_fs.a", "from b import open_it\nself._view = open_it()._view"),
        ("tfrecord_fs._storage.native.gcs_client", "fs._get_s3_method_kwargs"),
    ],
)
def test_each_form_of_private_use_is_found(module, source):
    assert len(private_uses({module: ast.parse(source)})) == 1
