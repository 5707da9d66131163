import pytest

from tailrace.model.routes import Destination, Route, destination
from tailrace.model.schema import TableId

MYSQL, POSTGRES = TableId("tenant_7", "orders"), TableId("tenant_7", "orders", "public")


@pytest.mark.parametrize(
    ("pattern", "to", "table", "expected"),
    [
        ("tenant_{tenant}.{table}", "saas.{table}", MYSQL, ("saas", "orders", {"tenant": "7"})),
        ("tenant_{tenant}.{table}", "saas.{table}", POSTGRES, ("saas", "orders", {"tenant": "7"})),
        ("t_{n}.{table}", "all.{table}", TableId("app", "x", "t_1"), ("all", "x", {"n": "1"})),
        ("tenant_{n}.*.{table}", "t{n}.{schema}_{table}", POSTGRES, ("t7", "public_orders", {})),
        ("*", "{source}_{database}.{table}", MYSQL, ("eu_tenant_7", "orders", {})),
        ("{shard}:{database}.orders", "all.o", MYSQL, ("all", "o", {"shard": "eu", "database": "tenant_7"})),
        ("{n}.{table}", "{n}.x", TableId("a.{b}", "c\n"), ("a.{b}", "x", {"table": "c\n"})),
    ],
)
def test_a_placeholder_that_is_left_out_joins_the_key(pattern, to, table, expected):
    Route(pattern, to).check()
    found = destination([Route("us:*", "no.no"), Route(pattern, to), Route("*", "no.no")], "eu/db", table)
    assert (*found.place, dict(zip(found.tenancy, found.values, strict=True))) == expected


def test_without_a_route_a_table_keeps_its_name():
    assert destination([Route("a.b.c", "x.y"), Route("tenant_.{t}", "x.y")], "eu", MYSQL) == Destination(
        MYSQL
    )


@pytest.mark.parametrize(
    ("pattern", "to", "cause"),
    [
        ("a.{b", "x.y", "a name in braces"),
        ("a.{b.c}", "x.y", "a name in braces"),
        ("a.{b}", "x.{b.__class__}", "a name in braces"),
        ("a..b", "x.y", "up to three parts"),
        ("a.b.c.d", "x.y", "up to three parts"),
        ("{a}.{A}", "x.y", "a placeholder twice"),
        ("*a*a*a*a*a", "x.y", "more than 4 placeholders and stars"),
        ("a.b", "x", "a namespace, a dot and a name"),
        ("a.b", "x.*", r"with no \*"),
        ("a.{b}", "x.{c}", r"has \{c\}, which is neither"),
    ],
)
def test_a_malformed_route_is_refused(pattern, to, cause):
    with pytest.raises(ValueError, match=cause):
        Route(pattern, to).check()
