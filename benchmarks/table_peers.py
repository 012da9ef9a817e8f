"""Times the table peers that cannot share a process with the suite, and saves their results.

`python -m benchmarks.table_peers PEER SOURCE RESULT` prints the seconds on its last line.
"""

import sys

from benchmarks.harness import best


def tfx_bsl(source: str, result: str) -> list[float]:
    """Decoding and encoding in memory. The result is the records after both."""
    import tensorflow as tf
    from tfx_bsl.coders import example_coder

    payloads = list(tf.compat.v1.io.tf_record_iterator(source))
    groups = [payloads[start : start + 8192] for start in range(0, len(payloads), 8192)]
    decoder = example_coder.ExamplesToRecordBatchDecoder()
    batches = [decoder.DecodeBatch(group) for group in groups]
    with tf.io.TFRecordWriter(result) as writer:
        for batch in batches:
            for payload in example_coder.RecordBatchToExamples(batch):
                writer.write(payload)
    return [
        best(lambda: [decoder.DecodeBatch(group) for group in groups]),
        best(lambda: [example_coder.RecordBatchToExamples(batch) for batch in batches]),
    ]


def tfrecord(source: str, result: str) -> list[float]:
    """Reading into a frame. The result is that frame, with its arrays of one value unpacked."""
    import pandas as pd
    from tfrecord.reader import tfrecord_loader

    def read() -> pd.DataFrame:
        return pd.DataFrame(tfrecord_loader(source, None))

    frame = read()
    for name in frame:
        if all(not isinstance(x, bytes) and len(x) == 1 for x in frame[name]):
            frame[name] = [x[0] for x in frame[name]]
    frame.to_pickle(result)
    return [best(read, 1)]


if __name__ == "__main__":
    print(*{"tfx_bsl": tfx_bsl, "tfrecord": tfrecord}[sys.argv[1]](*sys.argv[2:]))
