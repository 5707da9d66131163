from collections import Counter

COLUMNS = "id BIGINT PRIMARY KEY, v VARCHAR(20)"


def insert(stage, table, ids, value="x"):
    stage.run(f"INSERT INTO {table} (id, v) VALUES " + ", ".join(f"({i}, '{value}')" for i in ids))


def assert_equal(follower, stage, table):
    follower.settle()
    assert follower.rows(stage.table(table)) == Counter(stage.run(f"SELECT * FROM {table}"))
    assert follower.verify(stage.table(table)).equal


def causes(follower, table):
    """Why the table was ever held for a repair."""
    footers = follower.track.footers(0, follower.track.head())
    return [s.cause for footer in footers for s in footer.tables if s.table == table and s.status == "repair"]


def events_until(log, partition, limit=2000):
    """Poll a log to the source's end. Gives the events and the last position."""
    mark, events = partition.end(), []
    for _ in range(limit):
        step = log.poll(0.05)
        events += step.events
        if partition.reached(step.position, mark):
            return events, step.position
    raise AssertionError("the log did not reach the mark")
