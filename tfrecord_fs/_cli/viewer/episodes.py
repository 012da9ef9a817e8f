"""Finds the features of a record that have a value for each step."""

from dataclasses import replace

from tfrecord_fs._datasets.html.record import Record

_FIRST_FLAG = "steps/is_first"  # RLDS gives every step this flag.


def with_steps(record: Record) -> Record:
    """The record with its stepped features named in its hints, where no description names them.

    These are the feature lists of a SequenceExample, and the `steps/` of an RLDS episode.
    """
    if record.hints.stepped:
        return record
    features = dict(record.features)
    steps = len(features.get(_FIRST_FLAG, ()))
    stepped = set()
    for name, values in record.features.items():
        if not len(values):
            continue
        if steps and name.startswith("steps/") and len(values) % steps == 0:
            if (size := len(values) // steps) > 1:
                features[name] = [values[n : n + size] for n in range(0, len(values), size)]
            stepped.add(name)
        elif isinstance(values[0], list) and record.hints.column_number(name) is None:
            stepped.add(name)
    return replace(
        record, features=features, hints=replace(record.hints, stepped=frozenset(stepped))
    )


def stepped_names(record: Record) -> list[str]:
    return [name for name in record.features if name in record.hints.stepped]


def step_count(record: Record) -> int:
    return max((len(record.features[name]) for name in stepped_names(record)), default=0)
