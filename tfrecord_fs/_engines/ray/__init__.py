"""Examples as a Ray dataset, and back. The public functions import Ray when they are called."""

import importlib


def require_ray() -> None:
    try:
        importlib.import_module("ray.data")
    except ImportError as error:
        raise ImportError('this needs Ray Data: pip install "tfrecord-fs[ray]"') from error
