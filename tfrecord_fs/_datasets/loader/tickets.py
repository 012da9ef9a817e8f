"""A ticket is a record's number, with upper bits that tell apart the repeats of one record."""

from tfrecord_fs._shards.index.format import Int64s

_NUMBER_BITS = 42
MOST_RECORDS = 1 << _NUMBER_BITS


def numbers_of(tickets: Int64s) -> Int64s:
    return tickets & (MOST_RECORDS - 1)


def marked(tickets: Int64s, repeats: Int64s) -> Int64s:
    """The tickets with a count added to their upper bits, where it may overflow harmlessly."""
    return tickets + (repeats << _NUMBER_BITS)
