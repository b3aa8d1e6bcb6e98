"""The messages of proto/, built at import from their descriptor set.

Code from protoc loads only on a protobuf at least as new as that protoc, and simulators such as
Gazebo bring their own, older one. A descriptor set loads on all of them.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _build() -> dict[str, object]:
    # The default pool is the one that gRPC's reflection service reads.
    pool = descriptor_pool.Default()
    class_of = (
        getattr(message_factory, "GetMessageClass", None)
        or message_factory.MessageFactory(pool).GetPrototype
    )
    names: dict[str, object] = {}
    serialized = Path(__file__).with_suffix(".binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        pool.AddSerializedFile(file.SerializeToString())
        described = pool.FindFileByName(file.name)
        for name, message in described.message_types_by_name.items():
            names[name] = class_of(message)
        for name, enum in described.enum_types_by_name.items():
            names[name] = EnumTypeWrapper(enum)
            names.update((value.name, value.number) for value in enum.values)
    return names


globals().update(_build())
