"""The commands `index` and `info`."""

import collections
import json
from typing import TYPE_CHECKING, Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._base.wording import counted, human_size
from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import features_of, printable

if TYPE_CHECKING:
    from tfrecord_fs._shards.sources.fileset import ReadOptions
    from tfrecord_fs._storage.store import File

_WORTH_COUNTING = 256_000_000


@click.command()
@options.sources
@click.option(
    "--key",
    "keys",
    metavar="FEATURE",
    multiple=True,
    help="Also store this feature's values, for look-ups. Repeat it for several keys.",
)
@options.names_option("--columns", "Also store these features as columns, for filters and counts.")
@click.option("--parts", is_flag=True, help="Also store where the large values of records lie.")
@click.option("--all-columns", is_flag=True, help="Store every feature that has small values.")
@click.option("--force", is_flag=True, help="Build fresh indexes again too.")
@click.option("--adopt", is_flag=True, help="Vouch that the files are copies of the indexed ones.")
@click.option("--dali", metavar="FOLDER", help="Write DALI's text indexes there instead.")
@options.message_options
@options.index_and_source_options
@options.scheduler
def index(
    source: list[Any], keys: tuple[str, ...], dali: str | None, all_columns: bool, **building: Any
) -> None:
    """Store an index for each file, so that any record is one request away."""
    if all_columns:
        if building["columns"] is not None:
            raise click.UsageError("give either --columns or --all-columns")
        building["columns"] = True
    if dali is not None:
        others = [building.pop(name) for name in ("columns", "parts", "force", "adopt", "client")]
        del building["message"]
        if keys or any(others):
            raise click.UsageError(
                "--dali does not go with --key, --force, --adopt or --scheduler, or with columns "
                "or parts"
            )
        print("\n".join(map(printable, tfr.export_dali_index(source, dali, **building))))
        return
    files = tfr.build_index(source, key=keys[0] if keys else None, **building)
    building["force"] = False  # Building by force again would drop the earlier keys.
    for key in keys[1:]:
        again = tfr.build_index(source, key=key, **building)
        files = [
            old if new.action == "kept" else new for old, new in zip(files, again, strict=True)
        ]
    actions = collections.Counter(file.action for file in files)
    done = ", ".join(f"{number:,} {action}" for action, number in actions.items())
    print(f"{sum(x.records for x in files):,} records in {counted(len(files), 'file')}: {done}")


@click.command()
@options.sources
@options.as_json
@options.message_options
@options.index_and_source_options
def info(source: list[Any], as_json: bool, **arguments: Any) -> None:
    """Describe a source: files, size, compression, records, indexes and payload.

    Of a saved tf.data data set: its shards, its number of elements and their spec.
    """
    facts = _describe(source, **arguments)
    if as_json:
        print(json.dumps(facts))
        return
    lines = {
        "files": f"{facts['files']:,}",
        "size": f"{human_size(facts['bytes'])} ({facts['bytes']:,} bytes)",
        "compression": ", ".join(facts["compression"]),
        **(_element_lines(facts) if "elements" in facts else _record_lines(facts)),
    }
    for name, text in lines.items():
        if text:
            print(f"{name:<12} {printable(text)}")


def _element_lines(facts: dict[str, Any]) -> dict[str, str]:
    elements = facts["elements"]
    return {
        "format": facts["format"],
        "shards": f"{facts['shards']:,}",
        "elements": "not recorded" if elements is None else f"{elements:,}",
        "spec": facts["spec"],
    }


def _view_line(view: dict[str, Any]) -> str:
    added = ", ".join(f"{name} ({data_type})" for name, data_type in view["added"].items())
    return f"drawn from the {view['of_records']:,} records of these files" + (
        added and f"; it adds {added}"
    )


def _record_lines(facts: dict[str, Any]) -> dict[str, str]:
    records, names = facts["records"], ", ".join(facts["features"])
    if names and (sampled := facts.get("features_sampled_from")):
        names += f" (in a sample of {sampled:,} records; `stats` reads them all)"
    return {
        "view": _view_line(facts["view"]) if "view" in facts else "",
        "records": "not counted; run `count` or `index`" if records is None else f"{records:,}",
        "indexed": f"{facts['indexed']:,} of {counted(facts['files'], 'file')}",
        "payload": facts["payload"] or "",
        "features": names,
    }


def _describe(source: list[Any], **reading: Any) -> dict[str, Any]:
    from tfrecord_fs._base.threads import map_all
    from tfrecord_fs._cli.saved import describe_saved
    from tfrecord_fs._operations.statistics.names import FeatureNames, feature_names
    from tfrecord_fs._query.schemas.stored_options import with_stored_message
    from tfrecord_fs._shards.index.finding import files_at_once, known_summaries
    from tfrecord_fs._shards.sources.opening import open_source, saved_view_url

    opened = with_stored_message(open_source(source, "all", **reading))
    files, locator = opened.files, opened.options.locator
    if saved := describe_saved(files):
        return saved
    summaries = known_summaries(files, locator, cached=False)
    known = list(filter(None, summaries))
    unknown = [file for file, summary in zip(files, summaries, strict=True) if not summary]
    counting = sum(file.size or 0 for file in unknown) <= _WORTH_COUNTING
    looks = map_all(
        lambda file: _look(file, opened.options, counting), unknown, files_at_once(files)
    )
    filled = (file for file, s in zip(files, summaries, strict=True) if s and s.records)
    samples = [look[2] for look in looks if look[2] is not None]
    samples = samples or [
        _look(file, opened.options, False)[2] for file in [next(filled, None)] if file
    ]
    features = features_of(samples[0]) if samples else None
    nested = any(values and isinstance(values[0], list) for values in (features or {}).values())
    kind = "other" if features is None else "SequenceExample" if nested else "Example"
    records = sum(summary.records for summary in known) + sum(look[1] for look in looks)
    if opened.view is not None:  # A slice of a split, whose files hold other records too.
        records, counting = opened.view.length(), True
    elif opened.counts is not None and not counting:
        records, counting = sum(opened.counts), True
    # A pipe was used up by counting, so only its first record is at hand.
    found = FeatureNames(sorted(features or ()), 1, is_complete=records <= 1)
    if message := opened.description.format.message:
        kind, found = message.name, FeatureNames(list(message.descriptor.fields_by_name), 1, True)
    elif samples and opened.is_repeatable:
        found = feature_names(opened)
    view = {}
    if saved_view_url(source) is not None:
        added = opened.description.added
        types = {field.name: str(field.type) for field in added.schema} if added else {}
        view = {"view": {"of_records": sum(opened.counts or ()), "added": types}}
    return {
        **view,
        "files": len(files),
        "bytes": sum(file.size or 0 for file in files),
        "compression": sorted({s.codec for s in known} | {look[0] for look in looks}),
        "records": records if counting else None,
        "indexed": len(known),
        "payload": kind if samples else None,
        "features": found.names,
        **({} if found.is_complete else {"features_sampled_from": found.records}),
    }


def _look(file: "File", reading: "ReadOptions", counting: bool) -> tuple[str, int, Any]:
    """A file's codec, its number of records if `counting`, and its first record if it has one."""
    from tfrecord_fs._shards.stream import Fragment, FragmentReader

    records, first = 0, None
    with FragmentReader(checksums=reading.checksums).open(Fragment(file, reading.codec)) as opened:
        for block in opened.blocks():
            if first is None:
                first = bytes(block.data[block.starts[0] : block.ends[0]])
            if not counting:
                break
            records += len(block)
    return opened.codec, records, first
