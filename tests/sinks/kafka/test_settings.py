import pytest

from tailrace.config.loading import load
from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret, SinkSpec
from tailrace.sinks.kafka import KafkaSink
from tailrace.sinks.kafka.settings import settings_of


def spec(url="kafka://broker:9092", password=None, **options):
    return SinkSpec("out", url, password, options=options, owner="abc")


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (spec("kafka:"), "host:port"),
        (spec("kafka://broker:9092/topic"), "no path"),
        (spec("kafka://broker:9092?tls=true"), "no query"),
        (spec("kafka://user@broker:9092"), "both a user and a password"),
        (spec(password=Secret("P")), "both a user and a password"),
        (spec(sasl="kerberos"), "scram-sha-256"),
        (spec(tls="maybe"), "true or false"),
        (spec(tls=False, tls_ca="/ca.pem"), "tls: false"),
        (spec(tls_cert="/cert.pem"), "Give both"),
        (spec(partitions=0), "from 1 to"),
        (spec(partitions=True), "from 1 to"),
        (spec(replicas=1.5), "from 1 to"),
        (spec(timeout="5 fortnights"), "duration"),
        (spec(partition=3), "Did you mean 'partitions'"),
        (spec(topic_config="compact"), "name: value"),
        (spec(transactional_id="a b"), "no spaces"),
        (spec(progress_topic="a/b"), "249"),
        (spec(format="debezium-avro"), "registry: URL"),
        (spec(registry="http://registry"), "only Avro"),
        (spec(properties={"batch.size": "1MB"}), "whole number"),
        (spec(properties={"transactional.id": "x"}), "transactional_id"),
        (spec(properties={"ssl.key.pem": "x"}), "tls_key"),
        *(
            (spec(properties={name: "1"}), "exactly-once")
            for name in ("acks", "topic.request.required.acks", "partitioner", "isolation.level", "error_cb")
        ),
    ],
)
def test_bad_settings_are_refused(given, says):
    with pytest.raises(ConfigError, match=says):
        KafkaSink(given)


def test_defaults():
    settings = settings_of(spec())
    assert settings.transactional_id == settings.progress_topic == "tailrace-abc-out"
    assert settings_of(spec(transactional_id="cdc:1")).progress_topic == "cdc_1"
    assert KafkaSink(spec(format="maxwell")).style.topic == "maxwell"
    assert KafkaSink(spec(format="maxwell", topic_prefix="cdc")).style.topic == ""


def test_a_file_reaches_the_client(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    (path := tmp_path / "tailrace.yaml").write_text("""
source: mysql://db/shop
sink:
  url: kafka://cdc:p@ss@one:9093,[::1]:9094
  sasl: scram-sha-512
  tls_ca: ./ca.pem
  timeout: 1m
  properties: {compression.codec: zstd, ssl.key.password: other, linger.ms: 20}
""")
    settings = settings_of(load(path).sinks[0])
    expected = {
        "bootstrap.servers": "one:9093,[::1]:9094",
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.password": "p@ss",
        "ssl.ca.location": str(tmp_path / "ca.pem"),
        "ssl.key.password": "other",
    }
    assert settings.for_consumer().items() >= expected.items() and "linger.ms" not in settings.for_admin()
    assert settings.for_producer().items() >= (expected | {"compression.type": "zstd"}).items()
    assert settings.timeout == 60 and "p@ss" not in repr(settings)


def test_a_password_in_the_clear_gets_a_warning(monkeypatch):
    monkeypatch.setenv("P", "secret")
    checks = KafkaSink(spec("kafka://cdc@broker.invalid:9092", Secret("P")))._check_cluster()
    finding = next(checks)  # which comes before any connection
    assert "in the clear" in finding.problem and not finding.fatal
