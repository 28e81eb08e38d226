"""What an import and an export share: listing a catalog, and moving its items one by one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from lakepact.client import Client
from lakepact.errors import LakepactError, Unreachable
from lakepact_common.names import Identifier, format_name

_THREADS = 4
_NAMESPACE_SEPARATOR = "\x1f"

ItemKind = Literal["namespace", "table", "view", "generic table", "volume"]
TransferResult = Literal["created", "updated", "unchanged", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class TransferItem:
    kind: ItemKind
    name: Identifier


@dataclass(frozen=True, slots=True)
class TransferOutcome:
    kind: ItemKind
    name: str
    result: TransferResult
    reason: str = ""


def list_items(
    namespaces: Iterable[Identifier], list_contents: Callable[[Identifier], Iterable[TransferItem]]
) -> tuple[list[TransferItem], list[TransferOutcome]]:
    """Lists everything under the namespaces, each before its contents, and the failures to list one."""
    pending = list(dict.fromkeys(namespaces))
    items = []
    failures = []
    for namespace in pending:  # the loop appends the child namespaces
        items.append(parent := TransferItem("namespace", namespace))
        try:
            for item in list_contents(namespace):
                if item.kind != "namespace":
                    items.append(item)
                elif len(item.name) > len(namespace) and item.name not in pending:
                    pending.append(item.name)
        except Exception as error:  # each kind of catalog has its own exceptions
            failures.append(failure(parent, error))
    return items, failures


def run(
    items: Sequence[TransferItem], move: Callable[[TransferItem], TransferOutcome]
) -> Iterator[TransferOutcome]:
    """Moves the namespaces in order, then the other items in parallel."""

    def attempt(item: TransferItem) -> TransferOutcome:
        try:
            return move(item)
        except Exception as error:
            if isinstance(error, Unreachable) and not error.status:  # the server itself is down
                raise
            return failure(item, error)

    yield from map(attempt, (item for item in items if item.kind == "namespace"))
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(attempt, (item for item in items if item.kind != "namespace"))
    finally:
        pool.shutdown(cancel_futures=True)


def outcome(item: TransferItem, result: TransferResult, reason: str = "") -> TransferOutcome:
    return TransferOutcome(item.kind, format_name(item.name), result, reason)


def failure(item: TransferItem, error: Exception) -> TransferOutcome:
    return outcome(item, "failed", describe(error))


def describe(error: Exception) -> str:
    message = str(error).partition("\n")[0][:1000]
    return message if isinstance(error, LakepactError) else f"{type(error).__name__}: {message}"


def path(namespace: Identifier) -> str:
    """Joins a namespace's levels as an Iceberg REST path does."""
    return _NAMESPACE_SEPARATOR.join(namespace)


def load(client: Client, *parts: str) -> Any:
    """Returns Lakepact's reply for a namespace, a table or a view. A table's old snapshots are left out."""
    return client.iceberg("GET", "namespaces", *parts, snapshots="refs")


def portable_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the namespace properties that only make sense in the catalog that they come from."""
    return {key: value for key, value in properties.items() if key not in ("location", "exists")}


def earlier_files(metadata: Mapping[str, Any]) -> list[str]:
    return [entry["metadata-file"] for entry in metadata.get("metadata-log", ())]
