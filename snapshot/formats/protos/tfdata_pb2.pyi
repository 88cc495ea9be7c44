from snapshot.formats.protos import bundle_pb2 as _bundle_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SnapshotMetadataRecord(_message.Message):
    __slots__ = ("graph_hash", "run_id", "creation_timestamp", "version", "dtype", "num_elements", "finalized")
    GRAPH_HASH_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    CREATION_TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    NUM_ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    FINALIZED_FIELD_NUMBER: _ClassVar[int]
    graph_hash: str
    run_id: str
    creation_timestamp: int
    version: int
    dtype: _containers.RepeatedScalarFieldContainer[int]
    num_elements: int
    finalized: bool
    def __init__(self, graph_hash: _Optional[str] = ..., run_id: _Optional[str] = ..., creation_timestamp: _Optional[int] = ..., version: _Optional[int] = ..., dtype: _Optional[_Iterable[int]] = ..., num_elements: _Optional[int] = ..., finalized: bool = ...) -> None: ...

class SnapshotRecord(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _containers.RepeatedCompositeFieldContainer[_bundle_pb2.TensorProto]
    def __init__(self, tensor: _Optional[_Iterable[_Union[_bundle_pb2.TensorProto, _Mapping]]] = ...) -> None: ...

class SnapshotTensorMetadata(_message.Message):
    __slots__ = ("tensor_metadata",)
    class TensorMetadata(_message.Message):
        __slots__ = ("tensor_shape", "tensor_size_bytes")
        TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
        TENSOR_SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        tensor_shape: _bundle_pb2.TensorShapeProto
        tensor_size_bytes: int
        def __init__(self, tensor_shape: _Optional[_Union[_bundle_pb2.TensorShapeProto, _Mapping]] = ..., tensor_size_bytes: _Optional[int] = ...) -> None: ...
    TENSOR_METADATA_FIELD_NUMBER: _ClassVar[int]
    tensor_metadata: _containers.RepeatedCompositeFieldContainer[SnapshotTensorMetadata.TensorMetadata]
    def __init__(self, tensor_metadata: _Optional[_Iterable[_Union[SnapshotTensorMetadata.TensorMetadata, _Mapping]]] = ...) -> None: ...

class StructuredValue(_message.Message):
    __slots__ = ("none_value", "float64_value", "int64_value", "string_value", "bool_value", "tensor_shape_value", "tensor_dtype_value", "tensor_spec_value", "type_spec_value", "list_value", "tuple_value", "dict_value", "named_tuple_value")
    class NoneValue(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Sequence(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[StructuredValue]
        def __init__(self, values: _Optional[_Iterable[_Union[StructuredValue, _Mapping]]] = ...) -> None: ...
    class Pair(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: StructuredValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[StructuredValue, _Mapping]] = ...) -> None: ...
    class DictValue(_message.Message):
        __slots__ = ("fields",)
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.RepeatedCompositeFieldContainer[StructuredValue.Pair]
        def __init__(self, fields: _Optional[_Iterable[_Union[StructuredValue.Pair, _Mapping]]] = ...) -> None: ...
    class NamedTupleValue(_message.Message):
        __slots__ = ("name", "values")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUES_FIELD_NUMBER: _ClassVar[int]
        name: str
        values: _containers.RepeatedCompositeFieldContainer[StructuredValue.Pair]
        def __init__(self, name: _Optional[str] = ..., values: _Optional[_Iterable[_Union[StructuredValue.Pair, _Mapping]]] = ...) -> None: ...
    class TensorSpecProto(_message.Message):
        __slots__ = ("name", "shape", "dtype")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _bundle_pb2.TensorShapeProto
        dtype: int
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Union[_bundle_pb2.TensorShapeProto, _Mapping]] = ..., dtype: _Optional[int] = ...) -> None: ...
    class TypeSpecProto(_message.Message):
        __slots__ = ("type_spec_class", "type_state", "type_spec_class_name", "num_flat_components")
        TYPE_SPEC_CLASS_FIELD_NUMBER: _ClassVar[int]
        TYPE_STATE_FIELD_NUMBER: _ClassVar[int]
        TYPE_SPEC_CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
        NUM_FLAT_COMPONENTS_FIELD_NUMBER: _ClassVar[int]
        type_spec_class: int
        type_state: StructuredValue
        type_spec_class_name: str
        num_flat_components: int
        def __init__(self, type_spec_class: _Optional[int] = ..., type_state: _Optional[_Union[StructuredValue, _Mapping]] = ..., type_spec_class_name: _Optional[str] = ..., num_flat_components: _Optional[int] = ...) -> None: ...
    NONE_VALUE_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    INT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    STRING_VALUE_FIELD_NUMBER: _ClassVar[int]
    BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SHAPE_VALUE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_DTYPE_VALUE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SPEC_VALUE_FIELD_NUMBER: _ClassVar[int]
    TYPE_SPEC_VALUE_FIELD_NUMBER: _ClassVar[int]
    LIST_VALUE_FIELD_NUMBER: _ClassVar[int]
    TUPLE_VALUE_FIELD_NUMBER: _ClassVar[int]
    DICT_VALUE_FIELD_NUMBER: _ClassVar[int]
    NAMED_TUPLE_VALUE_FIELD_NUMBER: _ClassVar[int]
    none_value: StructuredValue.NoneValue
    float64_value: float
    int64_value: int
    string_value: str
    bool_value: bool
    tensor_shape_value: _bundle_pb2.TensorShapeProto
    tensor_dtype_value: int
    tensor_spec_value: StructuredValue.TensorSpecProto
    type_spec_value: StructuredValue.TypeSpecProto
    list_value: StructuredValue.Sequence
    tuple_value: StructuredValue.Sequence
    dict_value: StructuredValue.DictValue
    named_tuple_value: StructuredValue.NamedTupleValue
    def __init__(self, none_value: _Optional[_Union[StructuredValue.NoneValue, _Mapping]] = ..., float64_value: _Optional[float] = ..., int64_value: _Optional[int] = ..., string_value: _Optional[str] = ..., bool_value: bool = ..., tensor_shape_value: _Optional[_Union[_bundle_pb2.TensorShapeProto, _Mapping]] = ..., tensor_dtype_value: _Optional[int] = ..., tensor_spec_value: _Optional[_Union[StructuredValue.TensorSpecProto, _Mapping]] = ..., type_spec_value: _Optional[_Union[StructuredValue.TypeSpecProto, _Mapping]] = ..., list_value: _Optional[_Union[StructuredValue.Sequence, _Mapping]] = ..., tuple_value: _Optional[_Union[StructuredValue.Sequence, _Mapping]] = ..., dict_value: _Optional[_Union[StructuredValue.DictValue, _Mapping]] = ..., named_tuple_value: _Optional[_Union[StructuredValue.NamedTupleValue, _Mapping]] = ...) -> None: ...
