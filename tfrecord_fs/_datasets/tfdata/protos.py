"""The messages in the folder of a saved data set: its metadata, and the spec of its elements."""

from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.example.shared_protos import SHAPE_MESSAGES

_classes = declare(
    "tensorflow",
    {
        **SHAPE_MESSAGES,
        "SnapshotMetadataRecord": [
            Field(2, "run_id", "string"),
            Field(3, "creation_timestamp", "int64"),
            Field(4, "version", "int64"),
            Field(5, "dtype", "int32", repeated=True),
            Field(6, "num_elements", "int64"),
            Field(1000, "finalized", "bool"),
        ],
        "DistributedSnapshotMetadata": [
            Field(1, "element_spec", "bytes"),
            Field(2, "compression", "string"),
        ],
        "StructuredValue": [
            Field(1, "none_value", "NoneValue", oneof="kind"),
            Field(12, "int64_value", "sint64", oneof="kind"),
            Field(31, "tensor_shape_value", "TensorShapeProto", oneof="kind"),
            Field(32, "tensor_dtype_value", "int32", oneof="kind"),
            Field(33, "tensor_spec_value", "TensorSpecProto", oneof="kind"),
            Field(34, "type_spec_value", "TypeSpecProto", oneof="kind"),
            Field(35, "bounded_tensor_spec_value", "TensorSpecProto", oneof="kind"),
            Field(51, "list_value", "TupleValue", oneof="kind"),
            Field(52, "tuple_value", "TupleValue", oneof="kind"),
            Field(53, "dict_value", "DictValue", oneof="kind"),
            Field(54, "named_tuple_value", "NamedTupleValue", oneof="kind"),
        ],
        "NoneValue": [],
        "TensorSpecProto": [Field(2, "shape", "TensorShapeProto"), Field(3, "dtype", "int32")],
        "TypeSpecProto": [
            Field(1, "type_spec_class", "int32"),
            Field(2, "type_state", "StructuredValue"),
            Field(3, "type_spec_class_name", "string"),
            Field(4, "num_flat_components", "int32"),
        ],
        "TupleValue": [Field(1, "values", "StructuredValue", repeated=True)],
        "DictValue": [Field(1, "fields", "StructuredValue", map_key="string")],
        "PairValue": [Field(1, "key", "string"), Field(2, "value", "StructuredValue")],
        "NamedTupleValue": [
            Field(1, "name", "string"),
            Field(2, "values", "PairValue", repeated=True),
        ],
    },
    __name__,
)
SnapshotMetadataRecord = _classes["SnapshotMetadataRecord"]
DistributedSnapshotMetadata = _classes["DistributedSnapshotMetadata"]
StructuredValue = _classes["StructuredValue"]
