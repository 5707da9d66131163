from tests.postgres import db, newest

__all__ = ["db", "newest"]
