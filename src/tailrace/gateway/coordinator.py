"""The requests by which consumers join a group, stay in it and leave. A group belongs to one user."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kafka.protocol.consumer import (
    HeartbeatResponse,
    JoinGroupResponse,
    LeaveGroupResponse,
    SyncGroupResponse,
)

from tailrace.gateway import limits
from tailrace.gateway.broker import Caller
from tailrace.gateway.commits import CommitStore
from tailrace.gateway.complaints import Complaints
from tailrace.gateway.groups import Group, Member
from tailrace.gateway.wire import Code, Denied, Request


@dataclass(slots=True)
class Outcome:
    code: Code = Code.COORDINATOR_NOT_AVAILABLE  # which clients retry


class Coordinator:
    def __init__(self, commits: CommitStore, complaints: Complaints) -> None:
        self.commits, self._complaints = commits, complaints
        self._groups: dict[str, Group] = {}
        self._invited: dict[str, str] = {}  # the ids given to members that have yet to join, and their groups

    @contextmanager
    def attempt(self, group: str) -> Iterator[Outcome]:
        """Its `code` says afterwards how it went."""
        outcome = Outcome()
        with self._complaints.about(f"The gateway cannot serve the group {group[: limits.NAME_LENGTH]!r}"):
            try:
                yield outcome
                outcome.code = Code.NONE
            except Denied as denial:
                outcome.code = denial.code

    def all(self) -> dict[str, Group]:
        """Those that have members."""
        return {name: group for name, group in self._groups.items() if group.members}

    def find(self, name: str) -> Group | None:
        group = self._groups.get(name)
        return group if group and group.members else None

    def live(self, name: str, caller: Caller) -> Group | None:
        """The caller's own group, if it has members."""
        check_name(name)
        if (group := self.find(name)) and group.user != caller.viewer.name:
            raise Denied(Code.GROUP_AUTHORIZATION_FAILED)
        return group

    def joined(self, name: str, caller: Caller) -> Group:
        if group := self.live(name, caller):
            return group
        raise Denied(Code.UNKNOWN_MEMBER_ID)

    def expire(self) -> None:
        now = time.monotonic()
        for name, group in list(self._groups.items()):
            group.expire(now)
            if not group.members:
                del self._groups[name]

    async def join(self, request: Request, caller: Caller) -> Any:
        body = request.body
        name = body.member_id or f"{request.client}-{uuid.uuid4()}"
        with self.attempt(body.group_id) as outcome:
            member = _member(name, request, caller)
            if not self.live(body.group_id, caller):
                stored = await self.commits.read(body.group_id)
                if not self.commits.is_open_to(stored, caller.viewer.name):
                    raise Denied(Code.GROUP_AUTHORIZATION_FAILED)
            group = self.live(body.group_id, caller) or Group(caller.viewer.name, body.protocol_type)
            new = not body.member_id or self._invited.pop(name, None) == body.group_id
            if not body.member_id and not member.instance and request.version >= 4:
                # So that a client whose join times out, and is sent again, does not become two members.
                self._invited[name] = body.group_id
                if len(self._invited) > limits.MEMBERS:
                    del self._invited[next(iter(self._invited))]
                raise Denied(Code.MEMBER_ID_REQUIRED)
            self._make_room(group.members.get(name), member.size)
            self._groups[body.group_id] = group
            joined = await group.join(member, body.protocol_type, new)
        if outcome.code:
            told = name if outcome.code == Code.MEMBER_ID_REQUIRED else body.member_id
            return JoinGroupResponse(error_code=outcome.code, protocol_name="", member_id=told)
        members = [
            JoinGroupResponse.JoinGroupResponseMember(
                member_id=m.id, group_instance_id=m.instance, metadata=m.protocols.get(joined.protocol, b"")
            )
            for m in joined.members
        ]
        return JoinGroupResponse(
            generation_id=joined.generation,
            protocol_name=joined.protocol,
            leader=joined.leader,
            member_id=name,
            members=members,
        )

    async def sync(self, request: Request, caller: Caller) -> Any:
        body, assignment = request.body, b""
        with self.attempt(body.group_id) as outcome:
            group = self.joined(body.group_id, caller)
            member = group.member(body.member_id, body.group_instance_id, body.generation_id)
            assignments = {each.member_id: each.assignment for each in body.assignments}
            if assignments:
                self._make_room(member, member.size + sum(map(len, assignments.values())))
            assignment = await group.sync(member, assignments)
        return SyncGroupResponse(error_code=outcome.code, assignment=assignment)

    async def heartbeat(self, request: Request, caller: Caller) -> Any:
        body = request.body
        with self.attempt(body.group_id) as outcome:
            group = self.joined(body.group_id, caller)
            group.member(body.member_id, body.group_instance_id, body.generation_id)
            if group.phase == "PreparingRebalance":
                raise Denied(Code.REBALANCE_IN_PROGRESS)
        return HeartbeatResponse(error_code=outcome.code)

    async def leave(self, request: Request, caller: Caller) -> Any:
        body = request.body

        def leave(name: str, instance: str | None) -> Code:
            with self.attempt(body.group_id) as outcome:
                group = self.joined(body.group_id, caller)
                if instance and not name:  # as an operator removes a static member
                    name = next((m.id for m in group.members.values() if m.instance == instance), "")
                group.remove(group.member(name, instance))
            return outcome.code

        if request.version < 3:
            return LeaveGroupResponse(error_code=leave(body.member_id, None))
        if len(body.members) > limits.GROUP_MEMBERS:
            return LeaveGroupResponse(error_code=Code.INVALID_REQUEST)
        names = [(each.member_id, each.group_instance_id) for each in body.members]
        return LeaveGroupResponse(members=[(*each, leave(*each)) for each in names])

    def _make_room(self, replaced: Member | None, size: int) -> None:
        others = [m for group in self._groups.values() for m in group.members.values() if m is not replaced]
        if len(others) >= limits.MEMBERS or size + sum(m.size for m in others) > limits.MEMBER_BYTES:
            raise Denied(Code.GROUP_MAX_SIZE_REACHED)


def check_name(group: str) -> None:
    if not 0 < len(group) <= limits.NAME_LENGTH:
        raise Denied(Code.INVALID_GROUP_ID)


def _member(name: str, request: Request, caller: Caller) -> Member:
    body, (shortest, longest) = request.body, limits.SESSION_SECONDS
    session = body.session_timeout_ms / 1000
    if not shortest <= session <= longest:
        raise Denied(Code.INVALID_SESSION_TIMEOUT)
    protocols = {each.name: each.metadata for each in body.protocols}
    if not (body.protocol_type and 0 < len(protocols) <= limits.PROTOCOLS):
        raise Denied(Code.INCONSISTENT_GROUP_PROTOCOL)
    if max(map(len, [body.protocol_type, body.group_instance_id or "", *protocols])) > limits.NAME_LENGTH:
        raise Denied(Code.INVALID_REQUEST)
    patience = min(longest, body.rebalance_timeout_ms / 1000) if body.rebalance_timeout_ms > 0 else session
    return Member(name, body.group_instance_id, request.client, caller.host, session, patience, protocols)
