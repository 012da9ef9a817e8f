"""What the name of a file or folder says about whether it is data."""

import enum
import functools
import re

from tfrecord_fs._storage.store import is_http


class Role(enum.IntEnum):
    """What a name stands for. In a path with several roles, the greatest decides."""

    DATA = 0
    COMPANION = 1  # a description or an index of the data, such as `stats.json`
    HIDDEN = 2  # starts with `.` or `_`, and nothing else is known of it
    LEFTOVER = 3  # written by a job or a download that has not finished
    BOOKKEEPING = 4  # kept by a known tool, and never data


INFO_FILE, FEATURES_FILE = "dataset_info.json", "features.json"  # of TensorFlow Datasets
VIEW_SUFFIX = ".tfrview"

_BOOKKEEPING = re.compile(
    r"""
      _tfr(index|jobs|replaced|schema|stage)\b.*                      # this package
    | .*\.tfr([ikm]|journal|view) | \..*\.[0-9a-f]{16}\.tmp
    | _SUCCESS | _(common_)?metadata | \..*\.crc | .*_\$folder\$      # Hadoop and Spark
    | _(started|committed)_[^.]* | _delta_log | _spark_metadata
    | \.DS_Store | \._.* | __MACOSX | Thumbs\.db | desktop\.ini       # desktops
    | \.Trash(es|-\d+)? | \.Spotlight-V100 | \.fseventsd | \.snapshots? | \.zfs
    | \.git(attributes|ignore|keep|modules)? | \.hg | \.svn | \.dvc(ignore)?
    | \.huggingface | \.ipynb_checkpoints | __pycache__ | \.venv
    """,
    re.VERBOSE | re.DOTALL,
)
# The Hugging Face client keeps these for each file that it downloads, under that file's name.
_DOWNLOAD_RECORD = re.compile(r"(.*/)?\.cache/huggingface/download/.*\.(metadata|lock)", re.DOTALL)
_LEFTOVER = re.compile(
    r"""
      beam-temp-.* | \.?temp-beam-.*                                  # Beam
    | _temporary | __magic.* | \.(spark|hive)-staging.*               # Spark and Hadoop
    | .*\._COPYING_ | \.distcp\.tmp.* | .*\.inprogress(\..*)?
    | .*\.gstmp | \.azDownload-.*                                     # gsutil, gcloud, AzCopy
    | .*\.(crdownload|opdownload|download|filepart|aria2)             # browsers and downloaders
    | .*\.tempstate\d+ | .*\.tmp[0-9a-f]{32}                          # TensorFlow
    | .*\.incomplete(_?[A-Z0-9]{6}|_[0-9a-f]{32})? | incomplete\.[A-Z0-9]{6}_.*   # TFDS
    """,
    re.VERBOSE | re.DOTALL,
)
# Firefox, rclone and many scripts use these suffixes, but so do some finished data sets.
_TEMPORARY_SUFFIX = re.compile(r".*\.(part|partial|tmp|temp)", re.DOTALL)
# The AWS CLI appends eight random hexadecimal digits, in both letter cases. A hash has one case.
_AWS_DOWNLOAD = re.compile(r".*\.(?=[^.]*[a-f])(?=[^.]*[A-F])[0-9a-fA-F]{8}", re.DOTALL)
_SHARD = re.compile(r".*(\.tfrec(ords?)?(-\d+)?|-\d+-of-\d+)(\.\w+)?", re.DOTALL | re.IGNORECASE)
_COMPANION_SUFFIXES = (".json", ".txt", ".pbtxt", ".spec", ".idx", ".tfindex")


def is_named_as_shard(name: str) -> bool:
    """Whether a name ends like `.tfrecord` or `-00000-of-00002`, before at most one suffix."""
    return bool(_SHARD.fullmatch(name))


def is_saved_view(url: str) -> bool:
    """Whether a URL or path names a saved view. That of a web server may have a query after it."""
    is_web = is_http(url)
    return (url.partition("?")[0] if is_web else url).endswith(VIEW_SUFFIX)


def has_temporary_suffix(name: str) -> bool:
    """Whether a name ends in a suffix, such as `.part`, that only suggests an unfinished file."""
    return bool(_TEMPORARY_SUFFIX.fullmatch(name))


def is_hidden(name: str) -> bool:
    """Whether a name starts with `.` or `_`. As in Spark, `_key=value` is not hidden."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def has_companion_suffix(name: str) -> bool:
    """Whether a name ends like that of a description or an index."""
    return name.lower().endswith(_COMPANION_SUFFIXES)


@functools.lru_cache(maxsize=1024)
def folder_role(name: str) -> Role:
    """The role of a folder with this name."""
    if "=" in name and not name.startswith("."):  # A partition's value can be any text.
        return Role.DATA
    if _BOOKKEEPING.fullmatch(name):
        return Role.BOOKKEEPING
    if _LEFTOVER.fullmatch(name):
        return Role.LEFTOVER
    return Role.HIDDEN if is_hidden(name) else Role.DATA


def file_role(name: str) -> Role:
    """The role of a file with this name."""
    if _BOOKKEEPING.fullmatch(name):
        return Role.BOOKKEEPING
    if _LEFTOVER.fullmatch(name) or has_temporary_suffix(name) or _AWS_DOWNLOAD.fullmatch(name):
        return Role.LEFTOVER
    if has_companion_suffix(name):
        return Role.COMPANION
    # AudioSet and MaxText have shards whose names start with an underscore.
    if is_hidden(name) and not (name.startswith("_") and is_named_as_shard(name)):
        return Role.HIDDEN
    return Role.DATA


def path_role(path: str) -> Role:
    """The role of a relative path. That of a folder ends in "/"."""
    if _DOWNLOAD_RECORD.fullmatch(path):
        return Role.BOOKKEEPING
    *folders, name = path.split("/")
    return max([file_role(name), *map(folder_role, folders)])
