"""Turns the text options of the Spark format into the arguments of our readers and writers."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tfrecord_fs._shards.sources.tfds.features import features_named


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("it is neither true nor false")
    return text.lower() == "true"


def _json_names(text: str) -> list[str]:
    try:
        names = json.loads(text)
    except RecursionError:
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("it is not a JSON list of strings")
    return names


def _names(text: str) -> list[str]:
    """Names between commas, or a JSON list for names that hold commas or spaces at their ends."""
    return _json_names(text) if text.startswith("[") else [x.strip() for x in text.split(",")]


def _flag_or_names(text: str) -> bool | list[str]:
    return _flag(text) if text.lower() in ("true", "false") else _names(text)


def _where(text: str) -> Any:
    from tfrecord_fs._query.filters.filters import parse_where

    return parse_where(text)


def _overwrite_mode(text: str) -> str:
    if text.lower() not in ("static", "dynamic"):
        raise ValueError("it is neither static nor dynamic")
    return text.lower()


_MESSAGE: dict[str, Callable[[str], Any]] = {"proto": str, "proto_path": _names, "message": str}
_READING: dict[str, Callable[[str], Any]] = {
    "path": str,
    "paths": _json_names,
    "blocksize": str,
    "columns": _names,
    "where": _where,
    "features": features_named,
    **_MESSAGE,
    "text": _flag_or_names,
    "lists": _flag,
    "nested": _flag,
    "split": str,
    "index_url": str,
    "compression": str,
    "checksums": _flag,
    "on_error": str,
}
_WRITING: dict[str, Callable[[str], Any]] = {
    "path": str,
    "partition_on": _names,
    "partitionOverwriteMode": _overwrite_mode,
    "job_id": str,
    **_MESSAGE,
    "store_schema": _flag,
    "build_index": _flag,
    "index_columns": _flag_or_names,
    "index_parts": _flag,
    "compression": str,
    "level": int,
}


def reading_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `read_spark` that the options of a `load` stand for."""
    given = _parsed(options, _READING)
    source = [*([given.pop("path")] if "path" in given else []), *given.pop("paths", [])]
    if not source:
        raise ValueError("give the files to read as the path, as in load('s3://bucket/folder')")
    return {"source": source, "filters": given.pop("where", None), **given}


def writing_arguments(options: Mapping[str, str], overwrite: bool) -> dict[str, Any]:
    """The arguments of `TableWriter.open` for the options and the mode of a `save`."""
    given = _parsed(options, _WRITING)
    if "path" not in given:
        raise ValueError("give the folder to write as the path, as in save('s3://bucket/folder')")
    given["folder"], scope = given.pop("path"), given.pop("partitionOverwriteMode", None)
    if not overwrite:
        return {**given, "mode": "append"}
    if "partition_on" not in given or scope == "static":
        return {**given, "overwrite": True}
    if scope is None:  # A Python source cannot see the session's setting of the same name.
        raise ValueError(
            "with mode('overwrite') and partition_on, set the option partitionOverwriteMode to "
            "'dynamic' to replace only the partitions that get rows, or to 'static' to replace all"
        )
    return {**given, "mode": "overwrite_partitions"}


def _parsed(
    options: Mapping[str, str], parsers: Mapping[str, Callable[[str], Any]]
) -> dict[str, Any]:
    """No message repeats a value, since it might be a credential that was put here by mistake."""
    names, given = {name.lower(): name for name in parsers}, {}
    for key, text in options.items():
        if (name := names.get(key.lower())) is None:
            raise ValueError(
                f"there is no option {key!r}; there are {', '.join(parsers)}. Spark shows options "
                "in its plans, so storage options go to register_spark"
            )
        try:
            given[name] = parsers[name](text)
        except ValueError as error:
            raise ValueError(f"option {name}: {error}") from None
    if given.keys() & _MESSAGE.keys():
        if not given.keys() >= {"proto", "message"}:
            raise ValueError("give the option proto together with the option message")
        from tfrecord_fs._operations.messages.loading import load_message

        include = given.pop("proto_path", None)
        given["message"] = load_message(given.pop("proto"), given["message"], include=include)
    return given
