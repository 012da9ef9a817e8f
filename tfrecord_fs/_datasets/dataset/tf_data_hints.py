"""Tells users who come from `tf.data` what to call instead of its methods and arguments."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_LOADER = "pass the dataset to tfr.Loader(dataset, batch_size=...)"
METHODS = {
    "as_numpy_iterator": "iterate over the dataset itself",
    "batch": _LOADER,
    "padded_batch": _LOADER,
    "prefetch": "iteration and tfr.Loader read ahead by themselves",
    "interleave": "a dataset reads its files concurrently; tfr.mix interleaves datasets",
    "cache": "open it with data_cache=FOLDER",
    "cardinality": "call len(dataset)",
    "concatenate": "call tfr.concat([first, second])",
    "element_spec": "look at dataset.schema",
    "enumerate": "call Python's enumerate(dataset)",
    "repeat": "iterate once for each epoch, or call tfr.concat([dataset] * count)",
    "skip": "slice it, as in dataset[count:]",
}
_KEYWORDS = {
    "buffer_size": "shuffle(seed) reorders all records, so it has no buffer",
    "reshuffle_each_iteration": "pass another epoch=, or use tfr.Loader",
    "num_parallel_calls": "map runs on the thread that asks; use tfr.Loader with workers",
    "deterministic": "the order of a dataset is always deterministic",
    "num_shards": "call shard(index, count), which has the index first",
    "count": "for the first items, slice it, as in dataset[:count]",
}


def explains(*keywords: str) -> Callable[[F], F]:
    """Make a method answer these keywords of its `tf.data` namesake with advice."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def explaining(*args: Any, **given: Any) -> Any:
            for name in given.keys() & keywords:
                raise TypeError(
                    f"{method.__name__} has no {name}, unlike tf.data: {_KEYWORDS[name]}"
                )
            return method(*args, **given)

        return cast(F, explaining)

    return decorate
