"""Runs a server as several processes on one port, and its workers in one more.

The supervisor accepts each connection, and hands it to the next server process in turn. The kernel would spread the
few, long connections of an engine unevenly. A child's channel to the supervisor also carries its heartbeat, and tells
it when the supervisor has died.
"""

import asyncio
import gc
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lakepact_app import server, wiring
from lakepact_app.api.metrics import SharedMetrics
from lakepact_app.container import Container
from lakepact_app.settings import Settings
from lakepact_common.background import supervise
from lakepact_common.errors import CatalogError, ConfigurationError
from lakepact_common.logs import logger

WORKERS = "workers"
FIRST_SERVER = "server-1"
WORKER_NICENESS = 10
STOP_SECONDS = 30  # a server gives its requests 20 seconds, and its background tasks 8
MIN_RESTART_SECONDS = 0.25
MAX_RESTART_SECONDS = 30
HEARTBEAT_SECONDS = 1
SILENT_BEATS = 3  # a server that misses this many gets no new connections
HUNG_BEATS = 120  # a process that misses this many is killed


class ChildOptions(BaseModel, frozen=True):
    """What a child is told. It reads the other settings from the environment."""

    data: Path
    folder: Path  # for what the processes share
    console_url: str
    started: float
    supervisor: int  # its process id


def serve(settings: Settings, host: str, port: int, count: int) -> None:
    if sys.platform == "win32":
        raise ConfigurationError("--processes does not work on Windows.")
    # Migrations and the work of a first start are done here, so that the children do not race for them.
    container = server.prepare(settings, host)
    container.database.close()
    names = [f"server-{number + 1}" for number in range(count)] + ([WORKERS] if settings.workers else [])
    with server.listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="lakepact-") as folder:
        announce = server.publish_address(container, host, listener)
        options = ChildOptions(
            data=settings.folder(),
            folder=Path(folder),
            console_url=container.urls.base,
            started=time.time(),
            supervisor=os.getpid(),
        )
        asyncio.run(_supervise([_Child(name, options) for name in names], listener, announce))


async def _supervise(children: list["_Child"], listener: socket.socket, announce: Callable[[], None]) -> None:
    async def run() -> None:
        for child in children:
            await child.start()
        for child in children:
            if not await child.wait_until_ready():
                raise ConfigurationError(f"The process {child.name} did not start.")
        announce()
        servers = deque(child for child in children if child.name != WORKERS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervise("connections", partial(_hand_out_connection, listener, servers)))
            for child in children:
                tasks.create_task(child.keep_running())

    listener.setblocking(False)
    running = asyncio.create_task(run())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await running
    finally:
        listener.close()
        await asyncio.gather(*(child.stop() for child in children))


async def _hand_out_connection(listener: socket.socket, servers: deque["_Child"]) -> None:
    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    with connection:
        while True:
            for _ in range(len(servers)):
                servers.rotate(-1)
                if servers[-1].offer(connection):
                    return
            await asyncio.sleep(0.02)  # every server is starting, or is far behind


@dataclass
class _Child:
    name: str
    options: ChildOptions
    _process: asyncio.subprocess.Process | None = None
    _channel: socket.socket | None = None
    _is_ready: bool = False

    async def start(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, self.name, self.options.model_dump_json()]
            # In a process group of its own, a child is stopped by the supervisor alone, and not by Ctrl-C too.
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=theirs.fileno(), process_group=0
            )
        if self.name == WORKERS:
            with suppress(OSError):
                niceness = os.getpriority(os.PRIO_PROCESS, 0) + WORKER_NICENESS
                os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)

    async def wait_until_ready(self) -> bool:
        """Returns False if the process ends first."""
        assert self._channel
        assert self._process
        with suppress(OSError):
            self._is_ready = bool(await asyncio.get_running_loop().sock_recv(self._channel, 1))
        if self._is_ready:
            logger.info("process ready", process=self.name, pid=self._process.pid)
        return self._is_ready

    def offer(self, connection: socket.socket) -> bool:
        """Returns False if the process cannot take the connection now."""
        if self._is_ready and self._channel:
            with suppress(OSError):
                return socket.send_fds(self._channel, [b"c"], [connection.fileno()]) > 0
        return False

    async def keep_running(self) -> None:
        """Starts the process again whenever it ends. The pause doubles while it keeps ending early."""
        pause = MIN_RESTART_SECONDS
        while True:
            assert self._channel
            assert self._process
            began = time.monotonic()
            watching = asyncio.create_task(self._watch_heartbeat(self._channel, self._process))
            try:
                status = await self._process.wait()
            finally:
                watching.cancel()
            await asyncio.wait([watching])  # it must stop reading the channel before that is closed
            self._is_ready = False
            self._channel.close()
            if time.monotonic() - began > MAX_RESTART_SECONDS:
                pause = MIN_RESTART_SECONDS
            logger.warning(
                "a process ended, and will be restarted", process=self.name, status=status, after=pause
            )
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_RESTART_SECONDS)
            # An error means that the machine is out of memory or of processes, which counts as another end.
            with suppress(OSError):
                await self.start()
                await self.wait_until_ready()

    async def _watch_heartbeat(self, channel: socket.socket, process: asyncio.subprocess.Process) -> None:
        """Counts beats and not seconds, so that a pause of the supervisor itself is not held against a child."""
        missed = 0
        with suppress(OSError):  # the process has ended
            while missed < HUNG_BEATS:
                try:
                    async with asyncio.timeout(HEARTBEAT_SECONDS):
                        if not await asyncio.get_running_loop().sock_recv(channel, 4096):
                            return
                    missed = 0
                except TimeoutError:
                    missed += 1
                self._is_ready = missed < SILENT_BEATS
                if missed == SILENT_BEATS:
                    logger.warning("a process is not responding", process=self.name, pid=process.pid)
            process.kill()

    async def stop(self) -> None:
        if self._process is None:
            return
        with suppress(ProcessLookupError):
            self._process.terminate()
            try:
                await asyncio.wait_for(self._process.wait(), STOP_SECONDS)
            except TimeoutError:
                self._process.kill()
        await self._process.wait()


class _ChildServer(server.Server):
    """Serves the connections that the supervisor hands over, and listens on no socket of its own."""

    channel: socket.socket

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._handshakes: set[asyncio.Task[None]] = set()
        _report_ready(self.channel, self._start_connection)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self.channel.fileno())
        self.channel.close()  # the supervisor passes over a closed channel
        await super().shutdown(sockets)

    def _start_connection(self, connection: socket.socket) -> None:
        task = asyncio.create_task(self._connect(connection))
        self._handshakes.add(task)
        task.add_done_callback(self._handshakes.discard)

    async def _connect(self, connection: socket.socket) -> None:
        protocol_class: Any = self.config.http_protocol_class
        protocol = partial(
            protocol_class, config=self.config, server_state=self.server_state, app_state=self.lifespan.state
        )
        with suppress(OSError):  # the client has gone, or does not speak TLS
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                protocol, connection, ssl=self.config.ssl
            )


def _report_ready(channel: socket.socket, on_connection: Callable[[socket.socket], None]) -> None:
    """From now on, this process takes the supervisor's connections, and stops if the supervisor dies."""
    loop = asyncio.get_running_loop()

    def receive() -> None:
        try:
            message, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        except ConnectionError:
            message, descriptors = b"", []
        for descriptor in descriptors:
            on_connection(socket.socket(fileno=descriptor))
        if not message:
            loop.remove_reader(channel.fileno())
            signal.raise_signal(signal.SIGTERM)
            signal.alarm(STOP_SECONDS)  # nobody is left to kill a process that hangs

    def beat() -> None:
        with suppress(OSError):  # the channel is closed, or the supervisor is paused
            channel.send(b"r", socket.MSG_DONTWAIT)
        loop.call_later(HEARTBEAT_SECONDS, beat)

    loop.add_reader(channel.fileno(), receive)
    beat()


def _run_child(name: str, options: ChildOptions) -> None:
    channel = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    with Path(os.devnull).open() as nothing:  # the programs that this one starts must not inherit the channel
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    wiring.start_logging()
    container = _assemble(options)
    metrics = SharedMetrics(options.folder, name, options.started)
    siblings = server.Siblings(options.folder, metrics, is_first=name == FIRST_SERVER)
    if name == WORKERS:
        server.run_workers(container, None, siblings, partial(_report_ready, channel, socket.socket.close))
    else:
        child = _ChildServer(
            server.application(container, siblings), **server.tls_options(container.settings)
        )
        child.channel = channel
        gc.freeze()
        signal.signal(signal.SIGTERM, child.handle_exit)  # uvicorn raises it again when it has shut down
        child.run()
    if os.getppid() != options.supervisor:
        _clear_up(options.folder, name)


def _clear_up(folder: Path, name: str) -> None:
    """If the supervisor was killed, the last of its children removes their folder."""
    for file in folder.glob(f"*_{name}.db"):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        if not any(folder.glob("*.db")):
            shutil.rmtree(folder)


def _assemble(options: ChildOptions) -> Container:
    container = wiring.assemble(Settings.load(data=options.data))
    container.urls.base = options.console_url
    container.database.queue_writers_on(options.folder / "writers.lock")
    return container


if __name__ == "__main__":
    try:
        _run_child(sys.argv[1], ChildOptions.model_validate_json(sys.argv[2]))
    except (ConfigurationError, CatalogError) as error:
        sys.exit(str(error))
