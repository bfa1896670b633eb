"""Our .proto files against the descriptors that tritonclient was built with."""

import subprocess
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from tritonclient.grpc import model_config_pb2, service_pb2

ROOT = Path(__file__).parents[2]
THEIRS = {"grpc_service.proto": service_pb2, "model_config.proto": model_config_pb2}


def enum_facts(scope, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name}", value.number


def message_facts(scope, messages):
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, "map entry" if message.options.map_entry else "message"
        for field in message.field:
            oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
            yield f"{name}.{field.name}", (field.number, field.label, field.type, field.type_name, oneof)
        yield from enum_facts(name, message.enum_type)
        yield from message_facts(name, message.nested_type)


def facts(file):
    """Everything that decides the wire, text and JSON forms, by full name."""
    found = dict(message_facts(file.package, file.message_type)) | dict(
        enum_facts(file.package, file.enum_type)
    )
    for service in file.service:
        for method in service.method:
            signature = (
                method.input_type,
                method.client_streaming,
                method.output_type,
                method.server_streaming,
            )
            found[f"{file.package}.{service.name}.{method.name}"] = signature
    return found


@pytest.fixture(scope="module")
def ours():
    command = [ROOT / "node_modules/.bin/buf", "build", "proto", "--as-file-descriptor-set", "--output=-"]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    return {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(built).file}


@pytest.mark.parametrize("name", THEIRS)
def test_names_numbers_and_types_are_those_of_tritonclient(ours, name):
    theirs = facts(descriptor_pb2.FileDescriptorProto.FromString(THEIRS[name].DESCRIPTOR.serialized_pb))
    assert len(theirs) > 100
    assert facts(ours[name]) == theirs
