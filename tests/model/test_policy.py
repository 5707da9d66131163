from dataclasses import replace

import pytest

from tailrace.model.policy import Policy
from tailrace.model.schema import Column, Schema
from tests.memory import SCHEMA

ID, A, B = SCHEMA.columns
NEW = Column("n", "int32", "int")


def altered(*columns, key=("id",), previous=SCHEMA):
    return Schema.of(columns, key, replace(previous, columns=()))


@pytest.mark.parametrize(
    ("new", "to_add_only", "to_freeze"),
    [
        (altered(B, ID, replace(A, source_type="longtext")), "", ""),
        (altered(ID, A, B, NEW), "", "column n was added"),
        (altered(ID, A), "", "column b was dropped"),
        (altered(ID, replace(A, name="c"), B), *["column a was renamed to c"] * 2),
        (altered(ID, A, replace(NEW, name="b")), *["column b became int"] * 2),
        (altered(ID, A, replace(B, id=0)), *["column b was dropped and added again"] * 2),
        (altered(ID, A, B, key=("id", "b")), *["its key changed"] * 2),
    ],
)
def test_objections(new, to_add_only, to_freeze):
    found = [Policy(name).objection(SCHEMA, new) for name in ("evolve", "add_only", "freeze")]
    assert found == ["", to_add_only, to_freeze]


def test_only_adding_never_drops():
    assert Policy("add_only", "drop").objection(SCHEMA, altered(ID, A)) == "column b was dropped"


def test_a_dropped_column_is_retired_and_gives_way_to_a_namesake():
    dropped = altered(ID, B)
    kept = Policy().follow(SCHEMA, dropped)
    assert ([c.name for c in kept.columns], kept.live) == (["id", "b", "a"], (ID, B))
    again = Policy().follow(kept, altered(ID, B, replace(NEW, name="A"), previous=dropped))
    assert [(c.name, c.id) for c in again.columns] == [("id", 1), ("b", 3), ("A", 4), ("a__dropped_2", 2)]
    assert Policy(dropped_columns="drop").follow(kept, dropped) == dropped


def test_a_retyped_column_is_not_retired():
    retyped = altered(ID, A, replace(NEW, name="b"))
    assert Policy().follow(SCHEMA, retyped) == retyped


def test_the_stricter_policies_move_no_column():
    assert [c.name for c in Policy("add_only").follow(SCHEMA, altered(NEW, B, ID)).columns] == [
        "id",
        "a",
        "b",
        "n",
    ]
