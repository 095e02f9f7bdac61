"""Connects to a gateway's gRPC API. Needs the extra weft[provisioning]; messages are in weft.v1."""

import os
import re
from pathlib import Path
from typing import TypeAlias

try:
    import grpc

    from .v1.gateway_pb2_grpc import GatewayServiceStub
except ModuleNotFoundError as error:
    error.add_note("Provisioning needs grpcio and protobuf: install weft[provisioning].")
    raise

from ._blocking import Closing
from .errors import InvalidArgumentError

__all__ = ["Gateway", "connect"]

File: TypeAlias = str | os.PathLike[str]

_MAX_RESPONSE_BYTES = 64 << 20


class Gateway(GatewayServiceStub, Closing):
    """Has each call of GatewayService as a method. They raise grpc.RpcError."""

    def __init__(self, channel: grpc.Channel) -> None:
        super().__init__(channel)
        self.channel = channel

    def close(self) -> None:
        self.channel.close()


def connect(
    address: str | None = None,
    *,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    token: str | None = None,
    token_file: File | None = None,
    server_name: str | None = None,
) -> Gateway:
    """Makes a channel to HOST:PORT, by default $WEFT_GATEWAY or 127.0.0.1:7470.

    With `ca` it uses TLS, and checks the gateway's certificate for `server_name`, or else for HOST.
    The caller is known by `cert` and `key`, or by a bearer token. The first call connects.
    """
    if address is None:
        address = os.environ.get("WEFT_GATEWAY") or "127.0.0.1:7470"
    if not re.fullmatch(r"(\[[^\]]+\]|[\w.-]+):\d+", address):
        raise InvalidArgumentError(f"the gateway's address must be HOST:PORT, not {address!r}")
    target = f"dns:///{address}"
    options: list[tuple[str, object]] = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", _MAX_RESPONSE_BYTES),
    ]
    if ca is None:
        if any(it is not None for it in (cert, key, token, token_file, server_name)):
            raise InvalidArgumentError("certificates, tokens and server_name need TLS: give `ca`")
        return Gateway(grpc.insecure_channel(target, options))

    if (cert is None) != (key is None):
        raise InvalidArgumentError("`cert` and `key` go together: give both or neither")
    credentials = grpc.ssl_channel_credentials(_pem(ca), _pem(key), _pem(cert))
    if (bearer := _bearer(token, token_file)) is not None:
        per_call = grpc.access_token_call_credentials(bearer)
        credentials = grpc.composite_channel_credentials(credentials, per_call)
    if server_name is not None:
        options.append(("grpc.ssl_target_name_override", server_name))
    return Gateway(grpc.secure_channel(target, credentials, options))


def _pem(path: File | None) -> bytes | None:
    if path is None:
        return None
    content = Path(path).read_bytes()
    # Given an empty CA, gRPC would trust the system's.
    if b"-----BEGIN " not in content:
        raise InvalidArgumentError(f"{os.fspath(path)} is not a PEM file")
    return content


def _bearer(token: str | None, token_file: File | None) -> str | None:
    if token_file is not None:
        if token is not None:
            raise InvalidArgumentError("give `token` or `token_file`, not both")
        token = Path(token_file).read_text(errors="replace").strip()
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InvalidArgumentError("a token must be one word of printable ASCII")
    return token
