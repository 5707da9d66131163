"""Our HTTP/2 client against a scripted grpcio server, for what a small Vitess does not do."""

import os
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from tailrace.model.errors import Damaged, Unavailable
from tailrace.sandbox.process import HOST
from tailrace.sources.vitess import call
from tailrace.sources.vitess.call import Call
from tailrace.sources.vitess.frames import split_frames
from tailrace.sources.vitess.gate import Refused
from tailrace.sources.vitess.settings import Settings


def echo(request, context):
    yield from [request] * 30


def fail(request, context):
    yield b"before"
    context.abort(grpc.StatusCode.UNKNOWN, "é% " * 5000 + "errno 1236")


def wait(request, context):
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait(float(request))
    yield b"at last"


@pytest.fixture(scope="module")
def settings():
    pings = [
        ("grpc.keepalive_time_ms", 100),
        ("grpc.http2.ping_timeout_ms", 1000),
        ("grpc.keepalive_timeout_ms", 1000),
    ]
    server = grpc.server(ThreadPoolExecutor(2), options=[*pings, ("grpc.http2.max_pings_without_data", 0)])
    methods = {f.__name__: grpc.unary_stream_rpc_method_handler(f) for f in (echo, fail, wait)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("script", methods)])
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    yield Settings(HOST, port, ("k",))
    server.stop(0).wait()


def drain(settings, method, request):
    parts = []
    with (
        closing(Call(settings, f"/script/{method}", request)) as stream,
        pytest.raises(Unavailable) as raised,
    ):
        while True:
            parts.append(stream.receive(0.05))
    return b"".join(parts), raised.value


def prefixed(message):
    return struct.pack(">BI", 0, len(message)) + message


def test_flow_control_lets_a_vgtid_of_any_size_out_and_any_amount_in(settings, monkeypatch):
    monkeypatch.setattr(call, "_WINDOW", 1 << 18)
    request = bytes(range(256)) * 2000
    assert drain(settings, "echo", request)[0] == prefixed(request) * 30


def test_what_came_before_an_error_is_kept_and_a_long_error_is_whole(settings):
    data, error = drain(settings, "fail", b"")
    assert data == prefixed(b"before")
    assert isinstance(error, Refused)
    assert error.text == "é% " * 5000 + "errno 1236"
    assert len(str(error)) < 600


def test_the_server_s_pings_are_answered(settings):
    assert drain(settings, "wait", b"2")[0] == prefixed(b"at last")


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(call, "TIMEOUT", 0.2)
    with socket.create_server((HOST, 0)) as mute:
        assert "was silent" in str(drain(Settings(HOST, mute.getsockname()[1], ("k",)), "echo", b"")[1])


def test_frames_lose_their_padding_and_wait_to_be_whole():
    padded, ping = b"\0\0\5\0\10\0\0\0\1\2ab\0\0", b"\0\0\1\6\0\0\0\0\0p"
    received = padded + ping + padded[:-1]
    assert split_frames(memoryview(received), 16384) == (b"ab", [(6, 0, 0, b"p")], len(padded + ping), 5)
    with pytest.raises(Damaged, match="does not speak HTTP/2"):
        split_frames(memoryview(b"HTTP/1.1 400 Bad Request"), 16384)


def test_a_running_grpcio_starts_no_threads_in_a_forked_child(settings):
    def count_threads():
        os.write(1, b"%d" % len(os.listdir("/proc/self/task")))

    assert subprocess.check_output(["true"], preexec_fn=count_threads) == b"1"
