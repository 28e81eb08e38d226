"""A TCP proxy on loopback that interferes with one chosen request."""

import socket
import threading
from contextlib import suppress


class FaultyProxy:
    """A request is chosen by some bytes in it. Each fault happens once."""

    def __init__(self, target_port, port=0):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", port), backlog=256)
        self._sockets = []
        self._faults = {}
        self.port = self._listener.getsockname()[1]
        self.sent = bytearray()
        self.flowing = threading.Event()  # while it is cleared, every request waits
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def before(self, marker, action):
        """Runs `action` while the request is on its way."""
        self._faults[marker] = ("before", action, None)

    def cut_reply(self, marker, action=lambda: None):
        """Lets the server carry the request out. In place of its reply, runs `action` and closes the connection."""
        self._faults[marker] = ("cut", action, None)

    def answer(self, marker, reply=b"", action=lambda: None):
        """Runs `action`, and keeps the request from the server. Without a `reply`, the client is left waiting."""
        self._faults[marker] = ("answer", action, reply)

    def drop_connections(self):
        while self._sockets:
            _close(self._sockets.pop())

    def stop(self):
        _close(self._listener)
        self.flowing.set()
        self.drop_connections()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += [client, server]
                on_reply = []
                for forward in (self._requests, self._replies):
                    threading.Thread(target=forward, args=(client, server, on_reply), daemon=True).start()

    def _requests(self, client, server, on_reply):
        with suppress(OSError):
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := client.recv(1 << 16):
                self.sent += content
                # One read may hold a request's headers and its body, and so two markers.
                faults = [self._faults.pop(marker) for marker in list(self._faults) if marker in content]
                self.flowing.wait()
                if not all(_apply(*fault, client, on_reply) for fault in faults):
                    break
                server.sendall(content)
        _close(server)

    def _replies(self, client, server, on_reply):
        with suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (content := server.recv(1 << 16)) and not on_reply:
                client.sendall(content)
        for action in on_reply:
            action()
        _close(client)


def http_reply(status, body=b"", headers=""):
    head = f"HTTP/1.1 {status} Fault\r\nconnection: close\r\n{headers}content-length: {len(body)}\r\n\r\n"
    return head.encode() + body


def _apply(fault, action, reply, client, on_reply):
    """Returns whether the request goes on to the server."""
    if fault == "cut":
        on_reply.append(action)
        return True
    action()
    if fault == "answer":
        client.sendall(reply)
        while client.recv(1 << 16):
            pass
    return fault == "before"


def _close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
