"""Stores contracts and their history, and finds the contracts that govern a table.

A contract is bound to a name rather than to a table, so it also governs whatever is created under that name
or renamed to it. The promises are stored in parsed form, so a later release that parses YAML differently does
not change what was agreed.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    Double,
    ForeignKey,
    Table,
    Text,
    UniqueConstraint,
    and_,
    delete,
    func,
    insert,
    select,
)

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.store.tables import SELECT_RECORDS, table_records
from lakepact_common.db.engine import Key, Serial, metadata, put
from lakepact_common.errors import NotFoundError
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, is_readable
from lakepact_contracts.lifecycle import ContractState, Signature

contracts = Table(
    "agreements",
    metadata,
    Column("id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("key", Key, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
    Column("deadline", Double, index=True),  # of the notice that is running
    UniqueConstraint("warehouse_id", "key"),
)
bindings = Table(
    "bindings",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), primary_key=True),
    Column("table_key", Key, primary_key=True),
    Column("agreement_id", Key, ForeignKey("agreements.id"), primary_key=True, index=True),
)
# For each table that a rule reads: the table whose rule that is, and so has to be checked when the first one changes.
rule_inputs = Table(
    "rule_inputs",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("input_key", Key, primary_key=True),
    Column("table_key", Key, primary_key=True),
    Column(
        "agreement_id", Key, ForeignKey("agreements.id", ondelete="CASCADE"), primary_key=True, index=True
    ),
    Column("name", JSON, nullable=False),
)
history = Table(
    "agreement_history",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("agreement_id", Key, ForeignKey("agreements.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("step", JSON, nullable=False),
    Column("at", Double, nullable=False),
    Column("source", Text),  # the contract's YAML text, if the step applied a file
)

# Kept apart from the signatures, because a signer must still be notified of the step that ends its signature.
contacts = Table(
    "contacts",
    metadata,
    Column("agreement_id", Key, ForeignKey("agreements.id", ondelete="CASCADE"), primary_key=True),
    Column("consumer", Key, primary_key=True),
    Column("address", Text, nullable=False),  # encrypted
    Column("holder", Text, nullable=False),
)

_CODEC = TypeAdapter(ContractState)
_BOUND_CONTRACTS = bindings.join(contracts, contracts.c.id == bindings.c.agreement_id)


@dataclass(frozen=True, slots=True)
class ContractHistoryRecord:
    id: int
    at: float
    facts: Json
    # The contract's tables at that time, by dotted name, each with its id if it existed. Older steps lack it.
    table_ids: dict[str, str | None] | None


def _from_row(row: Any) -> StoredContract:
    return StoredContract(row.id, row.version, _CODEC.validate_json(row.document))


def _bound_to(warehouse: Warehouse, name: Identifier) -> tuple[Any, ...]:
    return bindings.c.warehouse_id == warehouse.id, bindings.c.table_key == identifiers.key(name)


def governed_tables(state: ContractState) -> list[Identifier]:
    names = (table.name for contract in state.contracts for table in contract.tables)
    return list({identifiers.key(name): name for name in names}.values())


def lookup(connection: Connection, warehouse: Warehouse, contract: str) -> StoredContract | None:
    conditions = (contracts.c.warehouse_id == warehouse.id, contracts.c.key == fold_case(contract))
    row = connection.execute(select(contracts).where(*conditions)).first() if is_readable(contract) else None
    return _from_row(row) if row else None


def find(connection: Connection, warehouse: Warehouse, contract: str) -> StoredContract:
    if stored := lookup(connection, warehouse, contract):
        return stored
    raise NotFoundError("Contract", contract[:300])


def by_ids(connection: Connection, ids: list[str]) -> list[StoredContract]:
    return list(map(_from_row, connection.execute(select(contracts).where(contracts.c.id.in_(ids)))))


def list_after(connection: Connection, warehouse: Warehouse, after: str, limit: int) -> list[StoredContract]:
    query = select(contracts).where(
        contracts.c.warehouse_id == warehouse.id, contracts.c.key > fold_case(after)
    )
    return list(map(_from_row, connection.execute(query.order_by(contracts.c.key).limit(limit))))


def under_notice(connection: Connection, warehouse: Warehouse, now: float) -> list[StoredContract]:
    """Lists the contracts that are in a notice period, earliest deadline first."""
    query = select(contracts).where(contracts.c.warehouse_id == warehouse.id, contracts.c.deadline > now)
    return list(map(_from_row, connection.execute(query.order_by(contracts.c.deadline).limit(500))))


def proposed(connection: Connection, warehouse: Warehouse) -> list[StoredContract]:
    """It matches the stored JSON's text, so that no other contract is parsed. A user's own quotes are escaped there."""
    query = select(contracts).where(
        contracts.c.warehouse_id == warehouse.id, contracts.c.document.contains('"standing":"proposed"')
    )
    return list(map(_from_row, connection.execute(query.order_by(contracts.c.key).limit(500))))


def being_rebuilt(connection: Connection, warehouse: Warehouse) -> list[TableRecord]:
    """Only a table under contract can be rebuilt, so no other is looked at."""
    bound = select(bindings.c.table_key).where(bindings.c.warehouse_id == warehouse.id)
    query = SELECT_RECORDS.where(
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.key.in_(bound),
        table_records.c.rebuild.is_not(None),
    )
    return list(map(TableRecord.of, connection.execute(query.order_by(table_records.c.key))))


def signed_by(connection: Connection, warehouse: Warehouse, consumer: str) -> list[StoredContract]:
    """Returns the contracts that the consumer has signed, and perhaps others. Its name must need no escape in JSON."""
    mentions = func.lower(contracts.c.document).contains(f'"consumer":"{consumer.lower()}"', autoescape=True)
    query = select(contracts).where(contracts.c.warehouse_id == warehouse.id, mentions)
    return list(map(_from_row, connection.execute(query.order_by(contracts.c.key))))


def governing(connection: Connection, warehouse: Warehouse, name: Identifier) -> list[StoredContract]:
    query = (
        select(contracts)
        .select_from(_BOUND_CONTRACTS)
        .where(*_bound_to(warehouse, name))
        .order_by(contracts.c.key)
    )
    return list(map(_from_row, connection.execute(query)))


def governing_each(connection: Connection, table_ids: Collection[str]) -> dict[str, list[StoredContract]]:
    """Returns the contracts of each table that has any, by the table's id."""
    has_name = (
        table_records.c.warehouse_id == bindings.c.warehouse_id,
        table_records.c.key == bindings.c.table_key,
    )
    query = select(contracts, table_records.c.id.label("table_id")).select_from(
        _BOUND_CONTRACTS.join(table_records, and_(*has_name))
    )
    parsed: dict[str, StoredContract] = {}  # one contract may govern many of the tables
    by_table: dict[str, list[StoredContract]] = {}
    for ids in chunks(table_ids):
        for row in connection.execute(query.where(table_records.c.id.in_(ids))):
            if row.id not in parsed:
                parsed[row.id] = _from_row(row)
            by_table.setdefault(row.table_id, []).append(parsed[row.id])
    return by_table


def versions(connection: Connection, warehouse: Warehouse, name: Identifier) -> set[tuple[str, int]]:
    query = (
        select(contracts.c.id, contracts.c.version)
        .select_from(_BOUND_CONTRACTS)
        .where(*_bound_to(warehouse, name))
    )
    return {(row.id, row.version) for row in connection.execute(query)}


def save(connection: Connection, warehouse: Warehouse, stored: StoredContract) -> None:
    """Stores a contract and binds it to its tables' names. The warehouse must be locked."""
    document = _CODEC.dump_json(stored.state).decode()
    key = fold_case(stored.state.contract.id)
    put(
        connection,
        contracts,
        id=stored.id,
        warehouse_id=warehouse.id,
        key=key,
        version=stored.version,
        document=document,
        deadline=stored.state.notice.deadline if stored.state.notice else None,
    )
    connection.execute(delete(bindings).where(bindings.c.agreement_id == stored.id))
    for name in governed_tables(stored.state):
        row = {"warehouse_id": warehouse.id, "table_key": identifiers.key(name), "agreement_id": stored.id}
        connection.execute(insert(bindings), row)
    connection.execute(delete(rule_inputs).where(rule_inputs.c.agreement_id == stored.id))
    inputs = {
        (identifiers.key(other), identifiers.key(table.name)): table.name
        for contract in stored.state.contracts
        for table in contract.tables
        for other in table.other_tables
    }
    for (input_key, table_key), name in inputs.items():
        keys = {"warehouse_id": warehouse.id, "input_key": input_key, "table_key": table_key}
        connection.execute(insert(rule_inputs), {**keys, "agreement_id": stored.id, "name": name})


def governed(connection: Connection, warehouse: Warehouse, names: Collection[Identifier]) -> set[Identifier]:
    """Returns those of the names that a contract covers."""
    if not names:
        return set()
    by_key = {identifiers.key(name): name for name in names}
    query = select(bindings.c.table_key).where(
        bindings.c.warehouse_id == warehouse.id, bindings.c.table_key.in_(by_key)
    )
    return {by_key[key] for key in connection.execute(query).scalars()}


def dependents(
    connection: Connection, warehouse: Warehouse, names: Collection[Identifier]
) -> set[Identifier]:
    """Returns the tables with a rule that reads one of these."""
    if not names:
        return set()
    query = select(rule_inputs.c.name).where(
        rule_inputs.c.warehouse_id == warehouse.id,
        rule_inputs.c.input_key.in_(set(map(identifiers.key, names))),
    )
    return set(map(tuple, connection.execute(query).scalars()))


def save_contact(connection: Connection, stored_contract_id: str, signature: Signature) -> None:
    """Stores a signer's address. A signature without one deletes the address of an earlier signer of that name."""
    if not signature.notify:
        conditions = (
            contacts.c.agreement_id == stored_contract_id,
            contacts.c.consumer == fold_case(signature.consumer),
        )
        connection.execute(delete(contacts).where(*conditions))
        return
    put(
        connection,
        contacts,
        agreement_id=stored_contract_id,
        consumer=fold_case(signature.consumer),
        address=signature.notify,
        holder=signature.holder,
    )


def addresses(connection: Connection, stored_contract_id: str, consumers: list[str]) -> list[tuple[str, str]]:
    """Returns the encrypted address and the holder of each of these consumers' signatures."""
    conditions = (
        contacts.c.agreement_id == stored_contract_id,
        contacts.c.consumer.in_(map(fold_case, consumers)),
    )
    return [(row.address, row.holder) for row in connection.execute(select(contacts).where(*conditions))]


def record(
    connection: Connection, stored_contract_id: str, step: Json, now: float, source: str | None
) -> None:
    connection.execute(
        insert(history), {"agreement_id": stored_contract_id, "step": step, "at": now, "source": source}
    )


def read_history(connection: Connection, stored_contract_id: str) -> list[ContractHistoryRecord]:
    """Returns a contract's steps, oldest first."""
    query = select(history.c.id, history.c.at, history.c.step).where(
        history.c.agreement_id == stored_contract_id
    )
    records = []
    for row in connection.execute(query.order_by(history.c.id)):
        facts = dict(row.step)
        table_ids = facts.pop("table_ids", None)
        records.append(ContractHistoryRecord(row.id, row.at, facts, table_ids))
    return records


def last_applied(steps: list[ContractHistoryRecord], version: str) -> ContractHistoryRecord | None:
    """Returns the latest step that applied a file with this version."""
    return next((step for step in reversed(steps) if step.facts["source_version"] == version), None)


def source(connection: Connection, step: ContractHistoryRecord) -> str:
    return str(connection.execute(select(history.c.source).where(history.c.id == step.id)).scalar_one())
