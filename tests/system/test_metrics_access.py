"""Who may read the metrics of a gateway with TLS."""

import pytest

from support import LOCAL, Metrics, Pki, wait_until


@pytest.fixture
def secure(testbed):
    gateway = testbed.secure_gateway()
    for fabric in ("ml", "web"):
        gateway.ctl("create", "fabric", fabric)
        gateway.ctl("create", "domain", f"{fabric}/jobs")
    return gateway


def bearer(token):
    return ("--header", f"Authorization: Bearer {token}")


def test_without_credentials_only_the_probes_answer(testbed, secure):
    for get in (secure.http_get, secure.https_get):
        assert get("/healthz") == get("/readyz") == (200, "ok\n")
        status, body = get("/metrics")
        assert status == 401 and "weft_" not in body
    assert secure.https_get("/metrics", *bearer("x" * 32))[0] == 401
    # A token that is taken in the clear would be sent in the clear.
    assert secure.http_get("/metrics", *bearer(testbed.pki.token("viewer")))[0] == 401


def test_a_viewer_sees_all_and_an_owner_its_fabric(testbed, secure):
    def fabrics(*credentials):
        status, body = secure.https_get("/metrics", *credentials)
        assert status == 200
        return {sample.labels.get("fabric") or None for sample in Metrics(body).samples}

    pki = testbed.pki
    assert fabrics(*bearer(pki.token("viewer"))) == {"ml", "web", None}
    admin = ("--cert", pki.directory / "admin.crt", "--key", pki.directory / "admin.key")
    assert fabrics(*admin) == {"ml", "web", None}
    assert fabrics(*bearer(pki.token("owner-ml"))) == {"ml"}


def test_only_users_certificates_of_the_gateways_ca_count(testbed, secure):
    files, other = testbed.pki.gateway_files, Pki(testbed.directory / "other").directory
    own = ("--cert", files / "tls.crt", "--key", files / "tls.key")
    assert secure.https_get("/metrics", *own)[0] == 403
    stranger = ("--cert", other / "admin.crt", "--key", other / "admin.key")
    assert secure.https_get("/metrics", *stranger) == (0, "")


def test_new_certificates_and_users_reach_the_metrics_port(testbed, secure):
    secure.pki = Pki(testbed.directory / "other")
    secure.pki.mount(secure.tls_dir)
    viewer = bearer(secure.pki.token("viewer"))
    wait_until(lambda: secure.https_get("/metrics", *viewer)[0] == 200, "the new files")
    assert secure.https_get("/metrics", *bearer(testbed.pki.token("viewer")))[0] == 401


def test_metrics_leave_loopback_only_with_tls_or_on_purpose(testbed):
    wide = ("--check", "--metrics-listen", "0.0.0.0:9470")
    LOCAL.run(*testbed.secure_gateway(start=False).command(), *wide)
    refused = LOCAL.run(*testbed.gateway(start=False).command(), *wide, check=False)
    assert refused.returncode == 2 and "--insecure-metrics" in refused.stderr


def test_insecure_metrics_are_open_to_all(testbed):
    assert testbed.secure_gateway("--insecure-metrics").http_get("/metrics")[0] == 200
