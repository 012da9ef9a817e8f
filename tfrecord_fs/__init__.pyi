from ._config import configure as configure
from ._dataset.dataset import Dataset as Dataset
from ._dataset.opening import open_dataset as open_dataset
from ._errors import CorruptRecordError as CorruptRecordError
from ._errors import LimitError as LimitError
from ._errors import NotSeekableError as NotSeekableError
from ._errors import SchemaError as SchemaError
from ._errors import StaleIndexError as StaleIndexError
from ._errors import TFRecordError as TFRecordError
from ._errors import TruncatedError as TruncatedError
from ._example.mappings import decode_example as decode_example
from ._example.mappings import encode_example as encode_example
from ._example.protos import Example as Example
from ._example.protos import SequenceExample as SequenceExample
from ._index.dali import export_dali_index as export_dali_index
from ._index.storing import build_index as build_index
from ._records.damage import repair as repair
from ._records.damage import verify as verify
from ._records.reader import read_examples as read_examples
from ._records.reader import read_records as read_records
from ._records.writer import RecordWriter as RecordWriter
from ._records.writer import ShardedWriter as ShardedWriter
from ._records.writer import frame_record as frame_record
from ._records.writer import framed_size as framed_size
from ._storage.sources import list_files as list_files

__version__: str
