from collections.abc import Callable

from tailrace.model.schema import Column, Schema

class Codec:
    column: Column
    def doubt_labels(self, find_label: Callable[[int], str]) -> None: ...

def codecs_of(schema: Schema) -> list[Codec]: ...
