"""One package per kind of database. Each implements `tailrace.model.source.Source`."""
