"""The pages that come from the comments of the .proto files."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from support import LOCAL, ROOT
from support.tables import markdown_table

# peering.proto is left out, because only gateways call it.
_FILES = [f"weft/v1/{name}.proto" for name in ("gateway", "resources", "performance", "storage")]
_MANIFEST_KINDS = ("Fabric", "Domain", "Endpoint", "Region")


@dataclass
class _Definition:
    """A file, or something that it defines, with the place by which protoc files its comment."""

    proto: Any
    comments: dict[tuple[int, ...], str]
    place: tuple[int, ...] = ()
    scope: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ".".join(self.scope)

    @property
    def text(self) -> str:
        # A file's comment stands before its `syntax`.
        place = self.place or (self.proto.SYNTAX_FIELD_NUMBER,)
        return re.sub(r"(?m)^ ", "", self.comments.get(place, "")).strip()

    @property
    def cell(self) -> str:
        return " ".join(self.text.split())

    def parts(self, kind: str) -> Iterator["_Definition"]:
        number = self.proto.DESCRIPTOR.fields_by_name[kind].number
        for index, part in enumerate(getattr(self.proto, kind)):
            place = (*self.place, number, index)
            yield _Definition(part, self.comments, place, [*self.scope, part.name])


def _compile() -> list[_Definition]:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "descriptors")
        LOCAL.run("protoc", f"-I{ROOT}/api/proto", "--include_source_info", f"-o{output}", *_FILES)
        files = {file.name: file for file in FileDescriptorSet.FromString(output.read_bytes()).file}
    return [
        _Definition(
            file, {tuple(at.path): at.leading_comments for at in file.source_code_info.location}
        )
        for file in map(files.__getitem__, _FILES)
    ]


def _link(full_name: str) -> str:
    name = full_name.removeprefix(".weft.v1.")
    if name == full_name:
        return f"`{name[1:]}`"
    return f"[{name}](#{name.replace('.', '').lower()})"


def _type(proto: Any, maps: dict[str, Any]) -> str:
    if entry := maps.get(proto.type_name.rpartition(".")[2]):
        return f"map of {_type(entry.field[0], {})} to {_type(entry.field[1], {})}"
    scalar: str = FieldDescriptorProto.Type.Name(proto.type).removeprefix("TYPE_").lower()
    repeated = "repeated " if proto.label == proto.LABEL_REPEATED else ""
    return repeated + (_link(proto.type_name) if proto.type_name else scalar)


def _section(definition: _Definition, header: list[str], rows: list[list[str]]) -> list[str]:
    table = markdown_table([header, *rows]) if rows else "It has no fields."
    return [f"### {definition.name}", definition.text, table]


def _service(service: _Definition) -> list[str]:
    rows = [
        [
            f"`{method.proto.name}`",
            "stream of " * method.proto.client_streaming + _link(method.proto.input_type),
            "stream of " * method.proto.server_streaming + _link(method.proto.output_type),
            method.cell,
        ]
        for method in service.parts("method")
    ]
    return _section(service, ["Method", "Takes", "Returns", "Notes"], rows)


def _types(parent: _Definition, kind: str) -> Iterator[str]:
    for message in parent.parts(kind):
        if message.proto.options.map_entry:
            continue
        maps = {each.name: each for each in message.proto.nested_type if each.options.map_entry}
        rows = [[f"`{f.proto.name}`", _type(f.proto, maps), f.cell] for f in message.parts("field")]
        yield from _section(message, ["Field", "Type", "Notes"], rows)
        yield from _types(message, "nested_type")
    for enum in parent.parts("enum_type"):
        rows = [[f"`{value.proto.name}`", value.cell] for value in enum.parts("value")]
        yield from _section(enum, ["Value", "Notes"], rows)


def api_page() -> Iterator[str]:
    yield "# The gRPC API"
    yield "All of it is in the package `weft.v1`, and on one port."
    for file in _compile():
        yield from (f"## {Path(file.proto.name).name}", file.text)
        for service in file.parts("service"):
            yield from _service(service)
        yield from _types(file, "message_type")


def manifests_page() -> Iterator[str]:
    yield "# Manifests"
    yield (
        "Each resource has a `kind`, a `name` (`F`, `F/D` or `F/D/ID`), optional `labels` and the\n"
        "keys below. The flags set the same things in `weftctl create` and `weftctl update`.\n"
        "[Operating](../operating.md#provision-resources) says how to write and apply them."
    )
    # This table of weftctl's decides which fields of a message are settings.
    kinds = (ROOT / "service/manifest/kinds.cc").read_text()
    flags = dict(re.findall(r'\{"([\w.]+)",\s*"(--[\w-]+)"', kinds))
    messages = {each.name: each for file in _compile() for each in file.parts("message_type")}
    for kind in (*_MANIFEST_KINDS, "Quota"):
        prefix = "quota." if kind == "Quota" else ""
        rows = [
            [f"`{key}`", f"`{flags[key]}`", each.cell.removeprefix("Input only. ")]
            for each in messages[kind].parts("field")
            if (key := prefix + each.proto.name) in flags
        ]
        table = markdown_table([["Key", "Flag", "Meaning"], *rows])
        yield from (f"## {kind}", messages[kind].text, table)
