"""MariaDB's GTIDs. A position is the last transaction of each replication domain."""

from __future__ import annotations

import re

Domains = dict[int, tuple[int, int]]  # the id of the server that made it, and its number


def parse_all(text: str) -> list[tuple[int, int, int]]:
    """`ValueError` for anything but MariaDB's notation."""
    found = []
    for part in filter(None, "".join(text.split()).split(",")):
        if not (gtid := re.fullmatch(r"([0-9]{1,10})-([0-9]{1,10})-([0-9]{1,20})", part)):
            raise ValueError(part)
        found.append((int(gtid[1]), int(gtid[2]), int(gtid[3])))
    return found


def parse(text: str) -> Domains:
    return {domain: (server, number) for domain, server, number in parse_all(text)}


def render(domains: Domains) -> str:
    return ",".join(f"{domain}-{server}-{number}" for domain, (server, number) in sorted(domains.items()))


def covers(later: Domains, earlier: Domains) -> bool:
    return all(domain in later and later[domain][1] >= number for domain, (_, number) in earlier.items())
