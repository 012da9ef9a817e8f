"""Describes the package's public interface as facts, one a line, that later releases must keep."""

import inspect
import json
import typing
from importlib.metadata import entry_points
from pathlib import Path

import click
from click.testing import CliRunner

import tfrecord_fs as tfr
from tests.support.samples import flip

# Users get these from functions. Their constructors take private types.
_NOT_CONSTRUCTED = {"Dataset", "FixedLengthDataset", "TfdsDataset"}
_PROTOCOLS = {
    *("__len__", "__bool__", "__getitem__", "__getitems__", "__iter__", "__next__", "__reversed__"),
    *("__enter__", "__exit__", "__arrow_c_stream__"),
}
_COMMAND_LINES = [
    *("--version", "--help", "-h", "count sound", "head sound", "get sound 0", "index sound"),
    *("info sound --json", "schema sound --json", "verify damaged --json", "verify sound"),
    *("repair damaged repaired --json", "convert sound sound.jsonl"),
    *("count damaged", "head damaged --on-error skip", "schema mixed"),
    *("count absent", "get sound 9", "count sound --no-such-flag", "no-such-command"),
    *("convert sound existing --shards 2", "count link-to-itself"),
    *("stats sound --json", "diff sound sound", "diff sound existing-*"),
]


def describe():
    """Maps each public name to its facts. It writes sample files in the current directory."""
    samples = _sample_objects()
    interface = {"tfrecord_fs": [f"has {name}" for name in [*tfr.__all__, "__version__"]]}
    exported = {name: getattr(tfr, name) for name in tfr.__all__}
    for prefix in [name for name, value in exported.items() if inspect.ismodule(value)]:
        module = exported.pop(prefix)
        exported |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    for name, value in exported.items():
        if hasattr(value, "DESCRIPTOR"):
            interface[name] = [f"field {x.number} {x.name}" for x in value.DESCRIPTOR.fields]
            continue
        is_error = isinstance(value, type) and issubclass(value, Exception)
        is_opaque = name in _NOT_CONSTRUCTED or is_error  # The docs only catch errors.
        interface[name] = [] if is_opaque else parameters_of(value)
        if isinstance(value, type):
            _add_members(interface, name, value, samples.pop(name, None))
    for name, sample in samples.items():
        _add_members(interface, name, type(sample), sample)
    filesystem = _entry_point("fsspec.specs", "tfrecord")  # fsspec specifies its methods.
    interface["the fsspec protocol tfrecord"] = parameters_of(filesystem.__init__, skip=1)
    return interface | _command_line(_entry_point("console_scripts", "tfrecord-fs"))


def broken_promises(released, current):
    """What a program written for the `released` interface would miss in the `current` one."""
    broken = []
    for name, facts in released.items():
        if name not in current:
            broken.append(f"{name} is gone")
            continue
        kept = {implied for fact in current[name] for implied in _implied_by(fact)}
        # A keyword may move behind `**options`, where its default cannot be seen.
        kept |= {fact for fact in facts if f"{fact.partition('=')[0]}=..." in current[name]}
        broken += [f"{name} has lost: {fact}" for fact in facts if fact not in kept]
        promised = {implied for fact in facts for implied in _implied_by(fact) if "=" not in fact}
        added = [x for x in current[name] if _is_required(x) and not promised & _implied_by(x)]
        broken += [f"{name} now requires: {fact}" for fact in added]
    return broken


def as_text(interface):
    return "".join(
        f"{name}\n" + "".join(f"    {fact}\n" for fact in facts)
        for name, facts in sorted(interface.items())
    )


def from_text(text):
    interface, facts = {}, None
    for line in text.splitlines():
        if line.startswith(" "):
            facts.append(line.strip())
        else:
            facts = interface[line] = []
    return interface


def _implied_by(fact):
    """A default can be added, and a keyword-only or positional-only parameter can become both.

    An option can become repeatable.
    """
    head, equals, default = fact.partition("=")
    heads = [head, head.removeprefix("repeatable ")]
    if head.startswith("parameter "):
        _, position, name = head.split()
        heads += [f"positional {position}", f"keyword {name}"]
    return {x + tail for x in heads for tail in (["", "=...", f"={default}"] if equals else [""])}


def _is_required(fact):
    return fact.startswith(("parameter ", "positional ", "keyword ", "requires ")) and (
        "=" not in fact
    )


def _entry_point(group, name):
    return entry_points(group=group)[name].load()


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("tfrecord_fs")


def _sample_objects():
    """Instances of the public classes that have attributes, and what public functions return."""
    with tfr.RecordWriter("sound") as writer:
        writer.write_many({"id": number} for number in range(3))
    with tfr.ShardedWriter("shard-{shard}", max_records=1) as sharded:
        sharded.write(b"")
    with tfr.RecordWriter("mixed") as mixed:
        mixed.write_many([{"id": 1}, {"id": "one"}])
    Path("damaged").write_bytes(flip(Path("sound").read_bytes(), 14))
    Path("link-to-itself").symlink_to("link-to-itself")
    tfr.write_table({"id": [1, 2]}, "existing", shards=2)
    return {
        "RecordWriter": writer,
        "ShardedWriter": sharded,
        "CorruptRecordError": tfr.CorruptRecordError(""),
        "TruncatedError": tfr.TruncatedError(""),
        "build_index()[0]": tfr.build_index("sound")[0],
        "configure()": tfr.configure(),
        "Dataset.locate()": tfr.open_dataset("sound").locate(0),
        "read_examples()": tfr.read_examples("sound"),
        "read_records()": tfr.read_records("sound"),
        "repair()": tfr.repair("damaged", "copy"),
        "verify()": tfr.verify("sound"),
        "verify().files[0]": tfr.verify("sound").files[0],
    }


def parameters_of(function, skip=0):
    """`=...` marks a key of `**options`, whose default is not in the signature."""
    facts = []
    for position, x in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        default = "" if x.default is x.empty else f"={x.default!r}"
        if x.kind is x.POSITIONAL_ONLY:
            facts.append(f"positional {position}{default}")
        elif x.kind is x.POSITIONAL_OR_KEYWORD:
            facts.append(f"parameter {position} {x.name}{default}")
        elif x.kind is x.KEYWORD_ONLY:
            facts.append(f"keyword {x.name}{default}")
        elif x.kind is x.VAR_POSITIONAL:
            facts.append("takes further positional arguments")
        else:
            facts += _unpacked_keywords(function, x.annotation)
    return facts


def _unpacked_keywords(function, annotation):
    """The keys of `**options: Unpack[SomeTypedDict]`, with those of the TypedDict's bases."""
    if isinstance(annotation, str) and "Unpack[" in annotation:
        definition = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
        annotation = eval(annotation, definition.__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return []
    (options,) = typing.get_args(annotation)
    return [
        f"keyword {key}{'' if key in options.__required_keys__ else '=...'}"
        for key in sorted(options.__required_keys__ | options.__optional_keys__)
    ]


def _add_members(interface, name, kind, sample):
    """Adds the bases, the attributes and the methods, except what other libraries define."""
    facts = interface.setdefault(name, [])
    for base in kind.__mro__[1:]:
        is_builtin_error = base.__module__ == "builtins" and issubclass(base, Exception)
        if is_builtin_error or base.__name__ in [*tfr.__all__, "Sequence"]:
            facts.append(f"inherits from {base.__name__}")
    if issubclass(kind, tuple):
        facts.append(f"unpacks as {', '.join(kind._fields)}")
    members = {x for base in kind.__mro__ if _is_ours(base) for x in vars(base)}
    members |= {*getattr(sample, "__dict__", ()), *getattr(kind, "__dataclass_fields__", ())}
    if hasattr(kind, "__next__"):
        members |= {"__iter__", "__next__"} | ({"close"} & set(dir(sample)))
    for member in sorted(x for x in members if x in _PROTOCOLS or not x.startswith("_")):
        facts.append(f"has {member}")
        method = inspect.getattr_static(kind, member, None)
        if inspect.isfunction(method) and member not in _PROTOCOLS:
            interface[f"{name}.{member}"] = parameters_of(method, skip=1)
        elif inspect.isclass(method):
            interface[f"{name}.{member}"] = parameters_of(method)


def _command_line(main):
    interface = {f"tfrecord-fs {name}": _flags(x) for name, x in main.commands.items()}
    for line in _COMMAND_LINES:
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        keys = _keys(json.loads(result.stdout)) if "--json" in line else []
        interface[f"$ tfrecord-fs {line}"] = [
            f"exits with {result.exit_code}",
            *(f"prints {key}" for key in sorted(set(keys))),
        ]
    return interface


def _flags(command):
    facts = []
    arguments = [x for x in command.params if isinstance(x, click.Argument)]
    for position, x in enumerate(arguments):
        facts.append(f"argument {position} takes {'many values' if x.nargs < 0 else 'one value'}")
        facts += [f"requires argument {position}"] * x.required
    for x in command.params:
        if isinstance(x, click.Option):
            default = f"={x.default!r}" if isinstance(x.default, str | int) and x.default else ""
            kind = "flag" if x.is_flag else "repeatable option" if x.multiple else "option"
            facts += [f"{kind} {name}{default}" for name in [*x.opts, *x.secondary_opts]]
            facts += [f"{x.opts[0]} can be {choice}" for choice in getattr(x.type, "choices", ())]
            facts += [f"requires {x.opts[0]}"] * x.required
    return facts


def _keys(document, path=""):
    """The path of each key in a JSON document."""
    if isinstance(document, list):
        return [key for item in document for key in _keys(item, f"{path}[]")]
    items = document.items() if isinstance(document, dict) else ()
    return [x for key, value in items for x in [f"{path}.{key}", *_keys(value, f"{path}.{key}")]]
