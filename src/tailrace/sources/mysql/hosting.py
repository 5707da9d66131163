"""Amazon RDS and Aurora: their users set nothing with SQL, and their logs expire by a rule of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.model.source import Finding
from tailrace.sources.mysql.session import NO_BINLOG, Interrupted, Session

_DAY = 86400
_RETENTION = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"


@dataclass(frozen=True, slots=True)
class Hosting:
    settings: Mapping[str, Any]
    mariadb: bool

    @property
    def aurora(self) -> bool:
        return "aurora_version" in self.settings

    @property
    def amazon(self) -> bool:
        return self.aurora or str(self.settings.get("basedir")).startswith("/rdsdbbin/")

    def to_set(self, name: str, value: str | int) -> str:
        if self.amazon:
            group = "DB cluster parameter group" if self.aurora else "DB parameter group"
            return f"Set {name} to {value} in the {group}."
        assignment = f"{name} = {value!r};"
        if self.mariadb:
            return f"SET GLOBAL {assignment} -- and set it in the option file, for the next start"
        return f"SET PERSIST {assignment}"

    def to_log(self) -> str:
        if self.aurora and self.settings.get("innodb_read_only") == "ON":
            return "Only the writer has one: use the cluster endpoint, not a reader's."
        if self.aurora:
            return f"{self.to_set('binlog_format', 'ROW')} Then reboot the writer."
        return (
            "Turn automated backups on: set the backup retention period above 0."
            if self.amazon
            else NO_BINLOG
        )

    def expiry(self, session: Session) -> tuple[str, float | None]:
        """The rule by which files are purged, and after how many seconds."""
        if self.amazon:
            if rows := _amazon_hours(session):
                return "Amazon's binlog retention hours", 3600.0 * int(rows[0][0] or 0)
            return "this user cannot see how long Amazon keeps the binary log", None
        seconds = float(self.settings["binlog_expire_logs_seconds"])
        seconds = seconds or _DAY * float(self.settings.get("expire_logs_days", 0))
        if not seconds or self.settings.get("binlog_expire_logs_auto_purge") == "OFF":
            return "the binary log does not expire", None
        return "binlog_expire_logs_seconds", seconds

    def retention(self, session: Session) -> Iterator[Finding]:
        consequence = "a longer stop has every table read again"
        if not self.amazon:
            if 0 < (seconds := int(self.settings["binlog_expire_logs_seconds"])) < _DAY:
                fix = self.to_set("binlog_expire_logs_seconds", 7 * _DAY)
                yield Finding(f"The binary log expires after {seconds} seconds: {consequence}", fix, False)
            return
        fix = "CALL mysql.rds_set_configuration('binlog retention hours', 168);"
        if not (rows := _amazon_hours(session)):
            yield Finding(
                f"This user cannot see how long Amazon keeps the binary log: {consequence}", fix, False
            )
        elif (hours := rows[0][0]) is None:
            yield Finding(
                "Amazon may purge the binary log at once: any stop has every table read again", fix, False
            )
        elif int(hours) < 24:
            yield Finding(f"Amazon keeps the binary log for {hours} hours: {consequence}", fix, False)


def _amazon_hours(session: Session) -> list[tuple[Any, ...]] | None:
    try:
        return session.allowed(_RETENTION)
    except Interrupted:  # there is no such table
        return None
