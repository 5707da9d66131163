from tailrace.sources.mysql.position import Place

class Progress:
    described: bool
    commit_time: int
    def __init__(self, start: Place) -> None: ...
    def place(self) -> Place: ...
