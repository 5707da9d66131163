"""The network between the pipeline and one server."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress

from tailrace.sandbox.ports import free_port
from tailrace.sandbox.process import HOST


class Wire:
    """Passes connections on to the loopback port `target`, which a failover changes."""

    def __init__(self, target):
        self.target, self.port = target, free_port()
        self._listener = socket.create_server((HOST, self.port), backlog=256)
        self._sockets = set()
        self._flowing, self._refusing = threading.Event(), False
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._flowing.set()
        self.cut()

    def cut(self):
        """Reset every connection. False if there was none."""
        sockets = list(self._sockets)
        for each in sockets:
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                each.shutdown(socket.SHUT_RDWR)
        return bool(sockets)

    @contextmanager
    def stalled(self):
        """Bytes wait, and neither end is told."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    @contextmanager
    def down(self):
        self._refusing = True
        self.cut()
        try:
            yield
        finally:
            self._refusing = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client):
        with client, suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            self._sockets |= {client, server}
            if not self._refusing:
                back = threading.Thread(target=self._pass, args=(server, client), daemon=True)
                back.start()
                self._pass(client, server)
                back.join()
            self._sockets -= {client, server}

    def _pass(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
