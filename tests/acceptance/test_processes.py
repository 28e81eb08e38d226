"""Runs `lakepact serve --processes N`."""

import json
import os
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.lakes import Process, TestServer, command, ok
from tests.support.services import ROOT, accepts, eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/self").exists(), reason="It reads Linux's /proc"),
]


def supervisor(tmp_path, *flags, **settings):
    server = Process(flags=flags, data=tmp_path / "data", **settings)
    (tmp_path / "temporary").mkdir()
    server.environment["TMPDIR"] = str(tmp_path / "temporary")
    server.stop_signal = signal.SIGTERM
    return server


def logged(server, event):
    lines = (json.loads(line) for line in server.log.splitlines(keepends=True) if line.endswith("}\n"))
    return [line for line in lines if line["event"] == event]


def children(server):
    return {line["process"]: line["pid"] for line in logged(server, "process ready")}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def sockets_of(pid, clients):
    """Counts the clients' connections that a process holds."""
    ports = {f"{client.getsockname()[1]:04X}" for client in clients}
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    ends = {f"socket:[{row[9]}]" for row in rows if row[2].partition(":")[2] in ports}
    return sum(Path(os.path.realpath(file)).name in ends for file in Path(f"/proc/{pid}/fd").iterdir())


def samples(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return [sample for family in families for sample in family.samples]


def commits_counted(url):
    return sum(
        sample.value
        for sample in samples(url)
        if sample.name == "lakepact_request_seconds_count" and sample.labels["route"] == "update_table"
    )


def test_processes_share_a_port_and_their_metrics_and_are_restarted(tmp_path, receiver):
    with supervisor(tmp_path, "--processes", 2) as server:
        lake, pids = server.lake, children(server)
        assert sorted(pids) == ["server-1", "server-2", "workers"]
        assert os.getpriority(os.PRIO_PROCESS, pids["workers"]) > os.getpriority(os.PRIO_PROCESS, 0)

        with ExitStack() as stack:
            clients = [
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(6)
            ]
            eventually(lambda: [sockets_of(pids[name], clients) for name in sorted(pids)] == [3, 3, 0])

        def write(name):
            client = TestServer(lake.url)
            client.create(name)
            for _ in range(5):
                client.write(name)

        lake.create()
        lake.resource("Subscription", "all", events="table.updated", to=receiver.hook("all"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, [f"sales.t{number}" for number in range(4)]))
        assert lake.url in receiver.hears("all", times=20).body.decode()  # the link to the console
        assert [commits_counted(lake.url) for _ in range(2)] == [20, 20]
        released = (ROOT / "tests/compatibility/released/metrics.txt").read_text().splitlines()
        names = {sample.name for sample in samples(lake.url)}
        assert {line for line in released if " " not in line} <= names
        assert {"process_cpu_seconds_total", "process_resident_memory_bytes"} <= names

        for name in ("server-1", "workers"):
            os.kill(pids[name], signal.SIGKILL)
        eventually(lambda: len(logged(server, "a process ended, and will be restarted")) == 2)
        TestServer(lake.url).write()
        eventually(lambda: len(logged(server, "process ready")) == 5, 60)
        assert [commits_counted(lake.url) for _ in range(2)] == [21, 21]
        eventually(lambda: len({request.headers["webhook-id"] for request in receiver.at("all")}) == 21)
        TestServer(lake.url).check_events()

        with socket.create_connection(("127.0.0.1", server.port)) as client:
            body = b'{"namespace": ["late"]}'
            client.sendall(
                b"POST /catalog/v1/default/namespaces HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n"
                b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
            )
            assert client.recv(1000).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            eventually(lambda: not accepts(server.port))
            client.sendall(body)
            assert client.recv(1000).startswith(b"HTTP/1.1 200")
        assert server.process.wait() == 0
        assert not any(map(is_running, children(server).values()))
        assert len(logged(server, "serving")) == 1
        assert "Traceback" not in server.log
        assert not list((tmp_path / "temporary").iterdir())


def test_a_process_that_hangs_is_passed_over_and_then_replaced(tmp_path):
    server = supervisor(tmp_path, "--processes", 2, "--no-workers")
    impatient = "from lakepact_app import cli, processes; processes.HUNG_BEATS = 12; cli.main()"
    server.command[1:3] = ["-c", impatient]
    with server:
        pids = children(server)
        os.kill(pids["server-2"], signal.SIGSTOP)
        eventually(
            lambda: (
                pids["server-2"] in [line["pid"] for line in logged(server, "a process is not responding")]
            )
        )
        for _ in range(2):  # a connection that went to the stopped process would be reset when it is killed
            ok(httpx.get(f"{server.lake.url}/health", timeout=60))
        eventually(lambda: children(server)["server-2"] != pids["server-2"], 90)
        assert (is_running(pids["server-2"]), children(server)["server-1"]) == (False, pids["server-1"])
        assert "Traceback" not in server.log


def test_tls_on_a_free_port_and_no_orphans_after_a_kill(tmp_path, certificates, postgres):
    flags = ("--processes", 1, "--port", 0, "--no-workers")
    settings = {"tls_cert": certificates / "server.pem", "database_url": postgres.database()}
    with supervisor(tmp_path, *flags, **settings) as server:
        url = logged(server, "serving")[0]["url"]
        with pytest.raises(httpx.TransportError):
            httpx.get(url.replace("https:", "http:"))
        ok(httpx.get(f"{url}/health", verify=ssl.create_default_context(cafile=certificates / "ca.pem")))
        assert list(children(server)) == ["server-1"]

        server.process.kill()
        eventually(lambda: not is_running(children(server)["server-1"]))
        assert "Traceback" not in server.log
        assert not list((tmp_path / "temporary").iterdir())


def test_a_process_count_below_one_is_refused():
    assert command("serve", "--processes", 0).status == 2
