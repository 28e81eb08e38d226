"""The tests' own way of waiting for a program to start."""

import sys

import httpx
import pytest

from tests.support.services import Program

# Drops its first connection, stops listening for a moment, and only then serves or ends.
SCRIPT = """
import socket, sys, time
from http.server import HTTPServer, SimpleHTTPRequestHandler

address = ("127.0.0.1", int(sys.argv[1]))
with socket.create_server(address) as trial:
    trial.accept()[0].close()
time.sleep(0.2)
if sys.argv[2] == "ends":
    sys.exit("the disk is full")
HTTPServer(address, SimpleHTTPRequestHandler).serve_forever()
"""


class TriesItsPort(Program):
    def __init__(self, afterwards):
        super().__init__()
        self.command = [sys.executable, "-c", SCRIPT, self.port, afterwards]

    def ready(self):
        return super().ready() and httpx.get(f"http://127.0.0.1:{self.port}").is_success


def test_a_program_that_closes_its_port_while_it_starts_is_waited_for():
    with TriesItsPort("serves") as program:
        assert program.ready()


def test_a_program_that_ends_while_it_starts_is_reported_with_its_log():
    with pytest.raises(AssertionError, match="the disk is full"), TriesItsPort("ends"):
        pass
