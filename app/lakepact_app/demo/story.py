"""The demo's steps. They use a real server, a real PyIceberg client and a real webhook receiver."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import StringType

import lakepact
from lakepact.client import Client
from lakepact_app.demo import sample_data

CONTRACT = """\
apiVersion: v3.1.0
kind: DataContract
id: orders
version: 1.0.0
status: active
team: {name: checkout-team}
support:
  - {channel: alerts, tool: webhook, url: "RECEIVER/checkout-team"}
schema:
  - name: sales.orders
    properties:
      - {name: order_id, logicalType: integer, required: true}
      - {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}
"""


class DemoError(Exception):
    """A step of the demo did not have the expected result."""


class Receiver(ThreadingHTTPServer):
    """A webhook receiver. A request's path names its recipient."""

    def __init__(self) -> None:
        self.inbox: queue.Queue[tuple[str, dict[str, Any]]] = queue.Queue()
        self._received: dict[tuple[str, str], dict[str, Any]] = {}
        inbox = self.inbox

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                inbox.put((self.path[1:], json.loads(self.rfile.read(int(self.headers["content-length"])))))
                self.send_response(410 if self.path == "/gone" else 204)
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                return

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def expect(self, recipient: str, event_type: str) -> dict[str, Any]:
        """Waits for an alert, prints its title and returns its event."""
        key = (recipient, f"lakepact.{event_type}")
        while key not in self._received:
            try:
                path, event = self.inbox.get(timeout=20)
            except queue.Empty:
                raise DemoError(f"The demo failed: {recipient} received no {event_type} alert.") from None
            self._received.setdefault((path, event["type"]), event)
        _show(f"-> {recipient}: {self._received[key]['data']['alert']['title']}")
        return self._received[key]


def run(keep: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped with us
    with (
        # On Windows, the server may hold its files open for a moment after it was stopped.
        tempfile.TemporaryDirectory(prefix="lakepact-demo-", ignore_cleanup_errors=True) as folder,
        _server(Path(folder)) as url,
        Client(url, "default") as client,
    ):
        _print(f"A Lakepact server is running at {url}.")
        receiver = Receiver()
        _run_steps(client, receiver)
        _print("\nEvery step had the expected result.")
        if keep:
            sample_data.add(client, receiver.url, Path(folder))
            _print(f"The console is at {url} until Ctrl-C. Or try: LAKEPACT_URL={url} lakepact events tail")
            if sys.stdout.isatty() and (sys.platform != "linux" or os.environ.get("DISPLAY")):
                webbrowser.open(url)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def _run_steps(client: Client, receiver: Receiver) -> None:
    catalog = RestCatalog("demo", uri=f"{client.url}/catalog", **{"header.X-Lakepact-Actor": "checkout-job"})

    def orders(*amounts: float) -> Any:
        return pa.table({"order_id": range(len(amounts)), "amount": amounts})

    def drop_amount() -> None:
        with catalog.load_table("sales.orders").update_schema() as change:
            change.delete_column("amount")

    _print("\n1. The checkout team writes sales.orders with PyIceberg, and registers a contract.")
    catalog.create_namespace("sales")
    table = catalog.create_table("sales.orders", orders(1.0).schema)
    table.append(orders(19.9, 5.0, 42.5))
    client.contracts.apply(CONTRACT.replace("RECEIVER", receiver.url))
    _show("It promises order_id (never null) and amount (never below 0).")

    _print("\n2. Finance signs it, and the churn model asks to be retrained after 100 new rows.")
    client.contracts.sign("orders", "finance", notify=f"{receiver.url}/finance")
    webhook = {"webhook": {"url": f"{receiver.url}/churn-model"}}
    client.triggers.apply("churn", {"inputs": ["sales.orders"], "when": {"rowsChanged": 100}, "to": webhook})

    _print("\n3. Adding a column breaks nothing, so it is accepted.")
    with table.update_schema() as change:
        change.add_column("coupon", StringType())
    _expect_columns(catalog, "order_id", "amount", "coupon")

    _print("\n4. Dropping a promised column is refused, and both teams are alerted.")
    _expect_refusal(drop_amount, "[column-dropped]")
    _expect_columns(catalog, "order_id", "amount", "coupon")
    receiver.expect("checkout-team", "commit.refused")
    receiver.expect("finance", "commit.refused")

    _print("\n5. A batch with a negative amount is refused too.")
    _expect_refusal(lambda: table.append(orders(12.0, -3.0)), "[value-too-small]")

    _print("\n6. The checkout team gives notice. Finance adapts, and releases early.")
    client.contracts.terminate("orders", reason="Amounts move to the payments table.")
    notice = receiver.expect("finance", "contract.deprecated")
    _show(f"   The deadline is {notice['data']['alert']['deadline']}.")
    client.contracts.approve("orders", "finance")
    receiver.expect("checkout-team", "contract.retired")

    _print("\n7. Now the change is accepted.")
    drop_amount()
    _expect_columns(catalog, "order_id", "coupon")

    _print("\n8. New rows arrive, and retraining is requested on pinned data.")
    table.refresh().append(pa.table({"order_id": range(100)}))
    requested = receiver.expect("churn-model", "retraining.requested")
    table.append(pa.table({"order_id": [100]}))
    with lakepact.run(id=requested["data"]["run_id"], url=client.url, warehouse="default") as training:
        if (rows := len(training.read("sales.orders"))) != 103:
            raise DemoError(f"The demo failed: the run reads {rows} rows, not the 103 that it pinned.")
        _show(f"Run {training.id} reads {rows} rows, however the table changes.")


def _print(text: str) -> None:
    print(text, flush=True)


def _show(text: str) -> None:
    _print(textwrap.indent(text, "   "))


def _expect_refusal(attempt: Callable[[], None], rule: str) -> None:
    try:
        attempt()
    except ForbiddenError as refusal:
        if rule in str(refusal):
            return _show(str(refusal))
    raise DemoError(f"The demo failed: the commit was not refused with {rule}.")


def _expect_columns(catalog: RestCatalog, *expected: str) -> None:
    names = catalog.load_table("sales.orders").schema().column_names
    if tuple(names) != expected:
        raise DemoError(f"The demo failed: the columns are {names}, not {list(expected)}.")
    _show(f"The columns are: {', '.join(names)}.")


@contextmanager
def _server(folder: Path) -> Iterator[str]:
    """Runs a server and yields its URL. It ignores the user's settings, so that it cannot touch a real catalog."""
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith("LAKEPACT_")
    }
    command = [sys.executable, "-m", "lakepact", "serve", "--data", str(folder), "--port", "0"]
    log = folder / "server.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            command, env=environment | {"LAKEPACT_WEBHOOK_ALLOW": "127.0.0.1"}, stderr=out
        )
    try:
        while not (ready := [line for line in log.read_text().split("\n")[:-1] if '"serving"' in line]):
            if process.poll() is not None:
                raise DemoError(f"The demo's server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield json.loads(ready[0])["url"]
    finally:
        process.terminate()
        process.wait()
