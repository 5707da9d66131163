"""One client's connection: its login, then its requests, answered in order."""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from kafka.protocol.sasl import SaslAuthenticateResponse, SaslHandshakeResponse

from tailrace.gateway import limits, registry, wire
from tailrace.gateway.broker import Caller
from tailrace.gateway.login import ANYONE, MECHANISMS, Exchange, Users, Viewer
from tailrace.gateway.settings import Address
from tailrace.gateway.wire import Code, Malformed, Request

Handler = Callable[[Request, Caller], Awaitable[Any]]

# How HTTP requests start. As the size of a Kafka request, each would be over a gigabyte.
_METHODS = (b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE", b"PATC", b"OPTI")
_REFUSAL_SECONDS = 0.25  # which slows the guessing of passwords
_SMALL = 64 << 10
_QUICK = 4 << 10  # a larger request is decoded and answered in a thread, so that others need not wait
T = TypeVar("T")


async def _done(aside: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if aside else work()


class Unwelcome(Exception):
    """The connection is closed, and the log says why."""


class Transit:
    """The bytes of all requests and answers that are under way."""

    def __init__(self) -> None:
        self._bytes = 0

    def room(self) -> int:
        return max(_SMALL, min(limits.FETCH_BYTES, limits.TRANSIT_BYTES - self._bytes))

    @contextmanager
    def of(self, size: int) -> Iterator[None]:
        self._bytes += size
        try:
            yield
        finally:
            self._bytes -= size


@dataclass(frozen=True, slots=True)
class Services:
    users: Users
    handlers: Mapping[int, Handler]  # by API
    registry: Callable[[registry.Query, Viewer], Awaitable[tuple[int, object]]]
    transit: Transit
    most_items: Callable[[], int]  # in a request


class Connection:
    """`admitted` is called once it has logged in, or where there are no users, has made a request."""

    def __init__(
        self,
        services: Services,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        address: Address,
        admitted: Callable[[], None],
    ) -> None:
        self._services, self._users, (self._reader, self._writer) = services, services.users, streams
        self._address, self._admitted = address, admitted

    async def run(self, host: str) -> None:
        start = await self._reader.readexactly(4)
        if start in _METHODS:
            await self._speak_http(start)
            return
        viewer = await self._log_in(start) if self._users.names else ANYONE
        caller, start = Caller(viewer, host, self._address), b"" if self._users.names else start
        self._admitted()
        while True:
            size = await self._size(start, limits.REQUEST_BYTES)
            if size > self._services.transit.room():
                raise Unwelcome("too many large requests are under way")
            with self._services.transit.of(size):
                aside, frame = size > _QUICK, await self._frame(size)
                request = await _done(aside, partial(wire.parse, frame, self._services.most_items()))
                await self._send(
                    await _done(aside, partial(request.answer, await self._response(request, caller)))
                )
            start = b""

    async def _response(self, request: Request, caller: Caller) -> Any:
        if request.key == wire.API_VERSIONS:
            response = wire.api_versions(request.version)
        elif request.key == wire.SASL_HANDSHAKE:
            response = SaslHandshakeResponse(error_code=Code.ILLEGAL_SASL_STATE)
        elif request.key == wire.SASL_AUTHENTICATE:
            response = SaslAuthenticateResponse(error_code=Code.ILLEGAL_SASL_STATE)
        else:
            response = await self._services.handlers[request.key](request, caller)
        return response

    async def _log_in(self, start: bytes) -> Viewer:
        while (request := wire.parse(await self._small(start))).key == wire.API_VERSIONS:
            await self._send(request.answer(wire.api_versions(request.version)))
            start = b""
        if request.key != wire.SASL_HANDSHAKE:
            raise Unwelcome("it did not log in")
        code = Code.NONE if request.body.mechanism in MECHANISMS else Code.UNSUPPORTED_SASL_MECHANISM
        await self._send(request.answer(SaslHandshakeResponse(error_code=code, mechanisms=list(MECHANISMS))))
        if code:
            raise Unwelcome(f"it asked for a SASL mechanism other than {', '.join(MECHANISMS)}")
        return await self._exchange(self._users.exchange(request.body.mechanism), bare=not request.version)

    async def _exchange(self, exchange: Exchange, bare: bool) -> Viewer:
        """After a handshake of version 0, the messages are `bare` frames."""
        while True:
            frame = await self._small()
            viewer: Viewer | None = None
            request = None if bare else wire.parse(frame)
            if request and request.key != wire.SASL_AUTHENTICATE:
                raise Unwelcome("it did not log in")
            try:
                reply: bytes | None = exchange.send(request.body.auth_bytes if request else frame)
            except StopIteration as end:
                viewer, reply = end.value or (None, None)
            if reply is None:
                await asyncio.sleep(_REFUSAL_SECONDS)
                if request:
                    code, text = Code.SASL_AUTHENTICATION_FAILED, "Wrong user or password"
                    await self._send(
                        request.answer(SaslAuthenticateResponse(error_code=code, error_message=text))
                    )
                raise Unwelcome("it gave a wrong user or password")
            response = SaslAuthenticateResponse(error_message=None, auth_bytes=reply)
            await self._send(request.answer(response) if request else struct.pack(">i", len(reply)) + reply)
            if viewer:
                return viewer

    async def _speak_http(self, start: bytes) -> None:
        while True:
            try:
                async with asyncio.timeout(limits.IDLE_SECONDS):
                    query = registry.Query.parse(start + await self._reader.readuntil(b"\r\n\r\n"))
            except asyncio.LimitOverrunError:
                raise Malformed(f"its HTTP header has over {limits.LOGIN_BYTES:,} bytes") from None
            viewer = self._users.with_password(query.user, query.password) if self._users.names else ANYONE
            if viewer is None:
                await asyncio.sleep(_REFUSAL_SECONDS if query.user else 0)
                await self._send(registry.response(401, {"error_code": 401, "message": "Unauthorized"}, True))
                if query.user:
                    raise Unwelcome("it gave a wrong user or password")
                return
            self._admitted()
            if query.looks_up:
                with self._services.transit.of(query.length):
                    query = replace(query, body=await self._frame(query.length))
            await self._send(registry.response(*await self._services.registry(query, viewer), query.last))
            if query.last:
                return
            start = b""

    async def _small(self, start: bytes = b"") -> bytes:
        return await self._frame(await self._size(start, limits.LOGIN_BYTES))

    async def _size(self, start: bytes, most: int) -> int:
        async with asyncio.timeout(limits.IDLE_SECONDS):
            start = start or await self._reader.readexactly(4)
        if start[:2] == b"\x16\x03":
            raise Malformed("it speaks TLS, and the gateway has no 'tls'")
        if (size := int.from_bytes(start)) > most:
            raise Malformed(f"its request has over {most:,} bytes")
        return size

    async def _frame(self, size: int) -> bytes:
        async with asyncio.timeout(limits.TRANSFER_SECONDS):
            return await self._reader.readexactly(size)

    async def _send(self, data: bytes) -> None:
        with self._services.transit.of(len(data)):
            self._writer.write(data)
            async with asyncio.timeout(limits.TRANSFER_SECONDS):
                await self._writer.drain()
