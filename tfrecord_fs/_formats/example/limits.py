"""The limits on an Example's size and on its number of features."""

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError

MAX_EXAMPLE_BYTES = 2**31 - 1  # Protobuf parsers refuse larger messages.


def too_large(size: int) -> LimitError:
    return LimitError(
        f"an Example of {size:,} bytes is past protobuf's limit of 2 GiB; "
        "split it over several records"
    )


def too_many_features() -> LimitError:
    return LimitError(
        f"there are more than {settings.max_features:,} features; "
        "if that is right, raise the limit with configure(max_features=...)"
    )


def check_feature_count(count: int) -> None:
    if count > settings.max_features:
        raise too_many_features()
