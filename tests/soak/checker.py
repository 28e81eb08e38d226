"""Checks a recorded history for broken guarantees."""

from dataclasses import dataclass, field


@dataclass
class History:
    # For each commit, the snapshot id that it gave each table.
    acknowledged: list = field(default_factory=list)
    # The same for each one over two tables, whatever came of it.
    transactions: list = field(default_factory=list)
    refused: int = 0
    seen_columns: set = field(default_factory=set)  # each set of columns that a load showed
    tables: dict = field(default_factory=dict)  # by name, the metadata at the end
    events: list = field(default_factory=list)  # as a consumer got them, duplicates and all
    alerted: set = field(default_factory=set)  # the ids of the events that reached a webhook


def faults(history):
    held = {
        name: [each["snapshot-id"] for each in table["snapshots"]] for name, table in history.tables.items()
    }
    present = {(name, each) for name, ids in held.items() for each in ids}
    events, found = list({each["id"]: each for each in history.events}.values()), set()
    if not all(present.issuperset(commit.items()) for commit in history.acknowledged):
        found.add("an acknowledged commit is lost")
    if any(len({each in present for each in commit.items()}) > 1 for commit in history.transactions):
        found.add("a transaction is half applied")
    ever = [
        {each["name"] for each in schema["fields"]}
        for table in history.tables.values()
        for schema in table["schemas"]
    ]
    if any("amount" not in columns for columns in (*history.seen_columns, *ever)):
        found.add("a contract is broken")
    for name, table in history.tables.items():
        own = [event for event in events if event["partitionkey"] == table["table-uuid"]]
        updates = [event for event in own if event["type"] == "lakepact.table.updated"]
        told = [
            each["snapshot_id"]
            for event in updates
            for each in event["data"]["changes"]
            if each["kind"] == "rows-appended"
        ]
        if told != held[name] or [int(event["sequence"]) for event in own] != list(range(1, len(own) + 1)):
            found.add("an event is missing, out of order or without its commit")
        if not history.alerted.issuperset(event["id"] for event in updates):
            found.add("an alert is missing")
    if sum(event["type"] == "lakepact.commit.refused" for event in events) < history.refused:
        found.add("an event is missing, out of order or without its commit")
    return found
