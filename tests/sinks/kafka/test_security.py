import logging

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.spec import Secret
from tailrace.sandbox.certificates import Authority
from tailrace.sandbox.kafka import USER
from tests.sinks.messages import messages


def writes(broker, claimed, name, user, **options):
    broker.permit(user, "TRANSACTIONAL_ID", name, "WRITE")
    broker.permit(user, "TOPIC", name, "CREATE", "READ", "WRITE")
    writer = claimed(**options)
    writer.write(messages(name, [b"v"]))
    writer.commit(b"mark")
    return len(broker.read(name)) == 1 and claimed(**options).mark == b"mark"


def lasting_failure(claimed, **options):
    with pytest.raises(TailraceError) as raised:
        claimed(**options).commit(b"mark")
    assert not isinstance(raised.value, Unavailable)
    return str(raised.value)


def test_plain_over_tls_leaves_no_password_in_the_fullest_log(broker, claimed, name, caplog):
    server = broker.server
    options = {
        "password": server.password,
        "tls_ca": str(server.authority.path),
        "properties": {"debug": "all"},
    }
    with caplog.at_level(logging.DEBUG):
        assert writes(
            broker, claimed, name, USER, url=f"kafka://{USER}@{server.addresses['SASL_SSL']}", **options
        )
    assert "SASL" in caplog.text and server.password not in caplog.text


def test_scram_with_sha_512(broker, claimed, name, capfd):
    broker.add_user(f"{name}@acme", "pässword", 512)
    url = f"kafka://{name}%40acme@{broker.server.addresses['SASL_PLAINTEXT']}"
    assert writes(broker, claimed, name, f"{name}@acme", url=url, password="pässword", sasl="SCRAM-SHA-512")
    assert capfd.readouterr().err == ""


def test_mutual_tls(broker, claimed, name):
    authority = broker.server.authority
    certificate, key = map(str, authority.issue(name))
    options = {"url": f"kafka://{broker.server.addresses['SSL']}", "tls_ca": str(authority.path)}
    assert writes(broker, claimed, name, f"CN={name}", **options, tls_cert=certificate, tls_key=key)
    with pytest.raises(TailraceError, match="tls"):
        claimed(**options)


def test_a_wrong_password_is_told_and_not_shown(sink, claimed, login, caplog):
    login["password"] = "not the one"
    with caplog.at_level(logging.DEBUG):
        text = lasting_failure(claimed, **login)
        (finding,) = sink(**login).check()
    assert "refused the login" in text and finding.fatal
    assert "not the one" not in text + caplog.text + repr(finding)


def test_a_broker_that_cannot_be_trusted_gets_no_password(broker, claimed, tmp_path):
    url = f"kafka://{USER}@{broker.server.addresses['SASL_SSL']}"
    for options in ({"tls": True}, {"tls_ca": str(Authority(tmp_path).path)}):
        assert "tls_ca" in lasting_failure(claimed, url=url, password="secret", **options)
    with pytest.raises(ConfigError, match=r"ssl\.ca\.location"):
        claimed(url, "secret", tls_ca=str(tmp_path / "missing.pem"))


def test_a_secret_property_that_the_client_refuses_is_not_quoted(claimed, monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "hunter2")
    with pytest.raises(ConfigError, match="Invalid value") as raised:
        claimed(properties={"broker.address.family": Secret("SOME_SECRET")})
    assert "hunter2" not in str(raised.value)


def test_each_missing_right_is_named(broker, sink, claimed, name, login):
    options = {"transactional_id": f"{name}-other", "progress_topic": f"{name}-progress"}
    assert "Allow Write on that transactional id" in lasting_failure(claimed, **login, **options)
    (finding,) = sink(**login, progress_topic=f"{name}-other").check()
    assert finding.fatal and f"Read and Write on {name}-other" in finding.fix
    claimed(**login).commit(b"mark")
    broker.permit(name, "TOPIC", name, "READ", permission="DENY")
    assert "may not read" in lasting_failure(claimed, **login)
