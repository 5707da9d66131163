"""The topic of schema changes."""

from __future__ import annotations

from tailrace.formats.debezium.connect import BOOLEAN, INT32, INT64, STRING, array, struct
from tailrace.formats.debezium.connector import Connector
from tailrace.formats.debezium.syntax import Syntax, Template
from tailrace.formats.topics import Topic
from tailrace.model.stream import Strand

_COLUMN = struct(
    "io.debezium.connector.schema.Column",
    1,
    name=STRING,
    jdbcType=INT32,
    nativeType=INT32.or_null,
    typeName=STRING,
    typeExpression=STRING.or_null,
    charsetName=STRING.or_null,
    length=INT32.or_null,
    scale=INT32.or_null,
    position=INT32,
    optional=BOOLEAN.or_null,
    autoIncremented=BOOLEAN.or_null,
    generated=BOOLEAN.or_null,
    comment=STRING.or_null,
    defaultValueExpression=STRING.or_null,
    enumValues=array(STRING).or_null,
)
_TABLE = struct(
    "io.debezium.connector.schema.Table",
    1,
    defaultCharsetName=STRING.or_null,
    primaryKeyColumnNames=array(STRING).or_null,
    columns=array(_COLUMN),
    comment=STRING.or_null,
)
_CHANGE = struct("io.debezium.connector.schema.Change", 1, type=STRING, id=STRING, table=_TABLE.or_null)


def templates(
    syntax: Syntax, connector: Connector, prefix: str, strand: Strand, topic: Topic, time: int
) -> tuple[Template, Template]:
    """The key and the value. They tell of the source's table, without what its route adds."""
    table, added = strand.table, len(topic.tenancy)
    columns = [
        {"name": column.name, "position": position, "optional": column.nullable, **connector.describe(column)}
        for position, column in enumerate(strand.schema.columns[added:], 1)
    ]
    change = {
        "type": "ALTER" if strand.previous else "CREATE",
        "id": ".".join(f'"{part}"' for part in (table.database, table.schema, table.name) if part),
        "table": {
            "primaryKeyColumnNames": [column.name for column in strand.schema.key_columns[added:]],
            "columns": columns,
        },
    }
    stem = f"io.debezium.connector.{connector.name}.SchemaChange"
    value = struct(
        f"{stem}Value",
        1,
        source=connector.source_type,
        ts_ms=INT64,
        databaseName=STRING.or_null,
        schemaName=STRING.or_null,
        ddl=STRING.or_null,
        tableChanges=array(_CHANGE),
    )
    content = {
        "source": connector.source(prefix, table),
        "ts_ms": time // 1000,
        "databaseName": table.database,
        "schemaName": table.schema or None,
        "tableChanges": [change],
    }
    key = struct(f"{stem}Key", 1, databaseName=STRING)
    return Template(syntax, key, content), Template(syntax, value, content)
