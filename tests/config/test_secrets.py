import json
import os
import random
import traceback
from urllib.parse import quote

import pytest

from tailrace.config import load
from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret

VARIABLE = "TAILRACE_SOURCE_MAIN_PASSWORD"


def source(url):
    return load(None, source=url).sources[0]


@pytest.mark.parametrize(
    "password",
    ["p@ss", "a#b", "a/b", "a:b", "a?b", "@#/:?", "12/34", "p@ss/word", "100%", "a b", "%ff", "$x"],
)
@pytest.mark.parametrize("rest", ["db", "db:3307/shop", "[::1]:3307/shop?tls=off", "db/shop?name=a@b"])
def test_a_password_needs_no_escaping(password, rest):
    spec = source(f"mysql://cdc:{password}@{rest}")
    assert (spec.url, spec.password, os.environ[VARIABLE]) == (
        f"mysql://cdc@{rest}",
        Secret(VARIABLE),
        password,
    )


def test_any_password_survives_escaped_or_in_a_variable(monkeypatch):
    rng = random.Random(1)
    for _ in range(300):
        password = "".join(rng.choices("a1@#/:?&=%40${} é\\'\"", k=rng.randint(1, 12)))
        monkeypatch.setenv("PW", password)
        for url in (
            f"mysql://u:{quote(password, safe='')}@h/d",
            "mysql://u:${PW}@h/d",
            "mysql://u@h/d?password=${PW}",
        ):
            spec = source(url)
            assert (spec.url, spec.password.reveal()) == ("mysql://u@h/d", password)


def test_references(monkeypatch):
    monkeypatch.setenv("PW", "a%41")
    monkeypatch.setenv("HOST", "db:3307")
    monkeypatch.setenv("URL", "mysql://me@corp:p%40ss@db/shop")
    assert source("mysql://u:${PW}@${HOST}").password == Secret("PW")
    assert source("mysql://u:${PW}@${HOST}").url == "mysql://u@db:3307"
    assert source("mysql://u:%41${PW}$${PW}@h").password.reveal() == "Aa%41${PW}"
    whole = source("${URL}")
    assert (whole.url, whole.password.reveal()) == ("mysql://me@corp@db/shop", "p@ss")


@pytest.mark.parametrize("text", ["007", "1e3", "0x1F", "1_000", "12:30", "no", "True", "2031-03-04", "1.10"])
def test_a_password_stays_as_typed(loaded, text):
    assert loaded(f"source:\n  url: mysql://h\n  password: {text}").sources[0].password.reveal() == text


def test_the_variable_serves_a_url_without_a_password(monkeypatch):
    assert source("mysql://u:first@a").password == Secret(VARIABLE)
    assert source("mysql://u@b").password is None  # one server's password is not sent to another
    monkeypatch.setenv(VARIABLE, "exported")
    assert source("mysql://u@b").password.reveal() == "exported"


def test_no_literal_secret_is_kept(loaded):
    config = loaded("""
        source: postgres://u:hunter1@h/d?sslpassword=hunter2&sslmode=require
        sink:
          url: iceberg:s3://key:hunter3@bucket/lake
          iceberg_catalog:
            uri: postgresql://u:hunter4@h/catalog
            s3.secret-access-key: hunter5
            s3-secret-access-key: hunter6
            header.Authorization: hunter7
            credentials: {id: hunter8}
        spark:
          conf:
            spark.hadoop.fs.s3a.secret.key: hunter9
            spark.driver.extraJavaOptions: -Djavax.net.ssl.keyStorePassword=hunter10
            spark.hadoop.fs.s3a.aws.credentials.provider: Simple
    """)
    assert "hunter" not in json.dumps(config.to_json()) + repr(config)
    assert config.sources[0].url == (
        "postgres://u@h/d?sslpassword=${TAILRACE_SOURCE_MAIN_SSLPASSWORD}&sslmode=require"
    )
    catalog = config.sinks[0].options["iceberg_catalog"]
    assert catalog["uri"].reveal() == "postgresql://u:hunter4@h/catalog"
    assert [catalog[f"s3{c}secret-access-key"].reveal() for c in ".-"] == ["hunter5", "hunter6"]
    assert config.spark.conf["spark.hadoop.fs.s3a.secret.key"].reveal() == "hunter9"
    assert config.spark.conf["spark.hadoop.fs.s3a.aws.credentials.provider"] == "Simple"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"source:\n  url: mysql://h\n  password: {value}\n"
            for value in (
                *(f"{sign}hunter2" for sign in "*&!#%@`\"'[{"),
                "{hunter2}",
                "[hunter2]",
                "a: hunter2",
                '"\\hunter2"',
                "${hunter2",
            )
        ),
        "source:\n  url: mysql://h\n  password:hunter2\n",
        "source:\n  url: mysql://h\n    password:hunter2\n",
        "source: {url: 'mysql://h', password:hunter2}",
        "source: {url: 'mysql://h', password: a,hunter2}",
        "source: {url: 'mysql://h', password: a,hunter2 }",
        "source: {url: 'mysql://u:hunter2@h', password: hunter2}",
        "source: mysql://u:hunter2/shop",
        "source: mysql://u:hunter2@h:port",
        "source: mysql:/u:hunter2@h",
        "source: mysq://u:hunter2@h",
        "source: u:hunter2@h",
        "sources:\n  mysql://u:hunter2@h: {}",
        "source: mysql://u:hunter2@h\nsink: postgres:u:hunter2@h",
        "source: mysql://u:hunter2@h\njournal: s3://u:hunter2@bucket",
        "mysql://u:hunter2@h",
    ],
)
def test_no_error_echoes_a_secret(loaded, text):
    with pytest.raises(ConfigError) as caught:
        loaded(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert VARIABLE not in os.environ
