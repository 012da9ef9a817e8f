"""A loader as a `tf.data.Dataset`. Importing this module imports TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def tf_dataset(batches: Callable[[], Iterator[Any]], count: int, probes: Sequence[Any]) -> Any:
    """A dataset of `count` batches. A dimension in which the `probes` differ may vary."""
    spec = tf.nest.map_structure(_spec, *probes)

    def generate() -> Iterator[Any]:
        return (tf.nest.map_structure(_plain, batch) for batch in batches())

    dataset = tf.data.Dataset.from_generator(generate, output_signature=spec)
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _plain(value: Any) -> Any:
    """TensorFlow has no times, so they are their integers."""
    array = np.asarray(value)
    return array.view(np.int64) if array.dtype.kind in "Mm" else array


def _spec(*values: Any) -> Any:
    arrays = list(map(_plain, values))
    sizes = zip(*(array.shape for array in arrays), strict=True)
    shape = [own[0] if len(set(own)) == 1 and axis else None for axis, own in enumerate(sizes)]
    dtype = arrays[0].dtype
    return tf.TensorSpec(shape, tf.string if dtype.kind in "OSU" else tf.as_dtype(dtype))
