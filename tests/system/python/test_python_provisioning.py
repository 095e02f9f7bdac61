"""The generated stubs, and the ways to connect them."""

import grpc
import pytest
from weft.v1 import gateway_pb2 as api
from weft.v1 import resources_pb2 as resources

import weft
from support import TIMEOUT
from weft.provisioning import connect

TOKEN = "a-domain-token-0123456789"


def provision(stub):
    stub.CreateFabric(api.CreateFabricRequest(fabric_id="ml"), timeout=TIMEOUT)
    domain = resources.Domain(token=TOKEN)
    stub.CreateDomain(api.CreateDomainRequest(parent="fabrics/ml", domain_id="d", domain=domain))
    parent, region = "fabrics/ml/domains/d", resources.Region(size_bytes=4096)
    stub.CreateRegion(api.CreateRegionRequest(parent=parent, region_id="r", region=region))
    stub.CreateEndpoint(api.CreateEndpointRequest(parent=parent, endpoint_id="e"))


def code_of(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request, timeout=TIMEOUT)
    return caught.value.code()


def test_a_program_uses_what_python_provisioned(testbed, gateway, monkeypatch):
    monkeypatch.setenv("WEFT_GATEWAY", gateway.address)
    token_file = testbed.directory / "token"
    token_file.write_text(TOKEN)
    with connect() as stub:
        provision(stub)
        with pytest.raises(weft.PermissionDeniedError):
            weft.attach("ml/d", socket=gateway.socket)
        with weft.attach("ml/d", socket=gateway.socket, token_file=token_file) as domain:
            endpoint = domain.open_endpoint("e")
            endpoint.write(domain.open_region("r"), b"weights")
            shown = stub.GetEndpoint(
                api.GetEndpointRequest(name="fabrics/ml/domains/d/endpoints/e")
            )
            assert shown.state == resources.Endpoint.STATE_ATTACHED
    assert gateway.ctl("cat", "ml/d/r", "--length", 7).stdout == "weights"


def test_tls_with_a_certificate_or_a_token(testbed):
    address, pki = testbed.secure_gateway().address, testbed.pki
    files, get = pki.directory, api.GetFabricRequest(name="fabrics/ml")
    with connect(address, ca=pki.ca, cert=files / "admin.crt", key=files / "admin.key") as admin:
        provision(admin)
    viewer = {"ca": pki.ca, "token_file": files / "viewer.token"}
    with connect(address, server_name="weft-gateway", **viewer) as stub:
        assert stub.GetFabric(get).name == "fabrics/ml"
        delete = api.DeleteFabricRequest(name="fabrics/ml")
        assert code_of(stub.DeleteFabric, delete) == grpc.StatusCode.PERMISSION_DENIED
    with connect(address, ca=pki.ca, token="not-a-token-0123456789") as stub:
        assert code_of(stub.GetFabric, get) == grpc.StatusCode.UNAUTHENTICATED
    with connect(address, server_name="another", **viewer) as stub:
        assert code_of(stub.GetFabric, get) == grpc.StatusCode.UNAVAILABLE


def test_unsafe_or_incomplete_settings_are_refused(gateway, tmp_path):
    pem, empty = tmp_path / "pem", tmp_path / "empty"
    pem.write_text("-----BEGIN CERTIFICATE-----\n")
    empty.touch()
    cases = [
        ("need TLS", {"token": TOKEN}),
        ("go together", {"ca": pem, "cert": pem}),
        ("not a PEM file", {"ca": empty}),
        ("not both", {"ca": pem, "token": TOKEN, "token_file": empty}),
        ("one word", {"ca": pem, "token_file": empty}),
    ]
    for message, settings in cases:
        with pytest.raises(weft.InvalidArgumentError, match=message):
            connect(gateway.address, **settings)
    with pytest.raises(weft.InvalidArgumentError, match="HOST:PORT"):
        connect("")
