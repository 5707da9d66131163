"""One consumer group under the classic protocol. Its leader assigns the partitions; we only pass that on."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field
from typing import Literal

from tailrace.gateway import limits
from tailrace.gateway.wire import Code, Denied

Phase = Literal["Empty", "PreparingRebalance", "CompletingRebalance", "Stable"]


@dataclass(frozen=True, slots=True)
class Joined:
    generation: int
    protocol: str
    leader: str
    members: list[Member]  # only for the leader


@dataclass(eq=False, slots=True)
class Member:
    id: str
    instance: str | None  # of a static member
    client: str
    host: str
    session: float  # seconds
    patience: float  # for a rebalance
    protocols: dict[str, bytes]  # the one it likes best first
    assignment: bytes = b""
    seen: float = field(default_factory=lambda: time.monotonic())
    waiting: asyncio.Future[Code] | None = None  # to join or to sync, as the phase has it

    @property
    def size(self) -> int:
        return len(self.assignment) + sum(
            100 + len(name) + len(data) for name, data in self.protocols.items()
        )

    def wake(self, code: Code = Code.NONE) -> None:
        if self.waiting and not self.waiting.done():
            self.waiting.set_result(code)
            self.seen = time.monotonic()
        self.waiting = None


class Group:
    """Each method raises `Denied`."""

    def __init__(self, user: str, kind: str) -> None:
        self.user, self.kind = user, kind
        self.phase: Phase = "Empty"
        self.members: dict[str, Member] = {}
        self.generation, self.protocol = 0, ""
        self._leader, self._deadline = "", 0.0

    async def join(self, member: Member, kind: str, new: bool) -> Joined:
        if new:
            old = next(
                (m for m in self.members.values() if m.instance and m.instance == member.instance), None
            )
        else:
            old = self.member(member.id, member.instance)
        others = [each for each in self.members.values() if each is not old]
        if kind != self.kind or not _shared([member, *others]):
            raise Denied(Code.INCONSISTENT_GROUP_PROTOCOL)
        if len(others) >= limits.GROUP_MEMBERS:
            raise Denied(Code.GROUP_MAX_SIZE_REACHED)
        leader = self._leader
        if old:
            old.wake(Code.FENCED_INSTANCE_ID if new else Code.REBALANCE_IN_PROGRESS)
            member.assignment = self.members.pop(old.id).assignment
            self._leader = member.id if leader == old.id else leader
        self.members[member.id] = member
        # A static member that is back, or a follower that asks again, keeps its partitions.
        if self.phase == "Stable" and old and member.id != leader and self._unchanged(old, member, new):
            return Joined(self.generation, self.protocol, leader, [])
        self._prepare()
        member.waiting = waiting = asyncio.get_running_loop().create_future()
        self._complete()
        if code := await waiting:
            raise Denied(code)
        members = list(self.members.values()) if member.id == self._leader else []
        return Joined(self.generation, self.protocol, self._leader, members)

    async def sync(self, member: Member, assignments: dict[str, bytes]) -> bytes:
        if self.phase == "PreparingRebalance":
            raise Denied(Code.REBALANCE_IN_PROGRESS)
        if self.phase == "CompletingRebalance" and member.id == self._leader:
            self.phase = "Stable"
            for each in self.members.values():
                each.assignment = assignments.get(each.id, b"")
                each.wake()
        elif self.phase == "CompletingRebalance":
            member.wake(Code.REBALANCE_IN_PROGRESS)
            member.waiting = waiting = asyncio.get_running_loop().create_future()
            if code := await waiting:
                raise Denied(code)
        return member.assignment

    def member(self, name: str, instance: str | None, generation: int | None = None) -> Member:
        """It has then been heard from."""
        member = self.members.get(name)
        if instance and (member is None or member.instance != instance):
            taken = any(each.instance == instance for each in self.members.values())
            raise Denied(Code.FENCED_INSTANCE_ID if taken else Code.UNKNOWN_MEMBER_ID)
        if member is None:
            raise Denied(Code.UNKNOWN_MEMBER_ID)
        if generation not in (None, self.generation):
            raise Denied(Code.ILLEGAL_GENERATION)
        member.seen = time.monotonic()
        return member

    def remove(self, *members: Member) -> None:
        for member in members:
            self.members.pop(member.id).wake(Code.UNKNOWN_MEMBER_ID)
        if members:
            self._prepare()
            self._complete()

    def expire(self, now: float) -> None:
        """Remove the members that are silent, and those that keep a rebalance waiting."""
        late = self.phase != "Stable" and now > self._deadline
        self.remove(
            *(m for m in self.members.values() if not m.waiting and (late or now > m.seen + m.session))
        )

    def _unchanged(self, old: Member, member: Member, new: bool) -> bool:
        if self.protocol not in member.protocols:
            return False
        if new and self.kind == "consumer":  # the rest of a subscription tells what the member last had
            return _topics(old.protocols[self.protocol]) == _topics(member.protocols[self.protocol])
        return old.protocols == member.protocols

    def _prepare(self) -> None:
        if self.phase != "PreparingRebalance":
            for member in self.members.values():
                member.wake(Code.REBALANCE_IN_PROGRESS)
            self._enter("PreparingRebalance")

    def _complete(self) -> None:
        members = list(self.members.values())
        if not members:
            self.phase = "Empty"
        elif all(member.waiting for member in members):
            shared = _shared(members)
            votes = [next(name for name in member.protocols if name in shared) for member in members]
            self.generation, self.protocol = self.generation + 1, max(sorted(set(votes)), key=votes.count)
            self._leader = self._leader if self._leader in self.members else members[0].id
            self._enter("CompletingRebalance")
            for member in members:
                member.wake()

    def _enter(self, phase: Phase) -> None:
        patience = max((member.patience for member in self.members.values()), default=0.0)
        self.phase, self._deadline = phase, time.monotonic() + patience


def _shared(members: list[Member]) -> set[str]:
    return set(members[0].protocols).intersection(*(member.protocols for member in members))


def _topics(subscription: bytes) -> set[bytes]:
    """After its version comes a list of strings."""
    topics, at = set(), 6
    for _ in range(min(int.from_bytes(subscription[2:6]), len(subscription) // 2, limits.REQUEST_ITEMS)):
        length = int.from_bytes(subscription[at : at + 2])
        topics.add(subscription[at + 2 : (at := at + 2 + length)])
    return topics
