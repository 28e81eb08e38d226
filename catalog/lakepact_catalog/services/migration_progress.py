"""Says how far each consumer has come in the move from one version of a contract to the next."""

from dataclasses import dataclass
from datetime import datetime

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.store import contracts, tables, usage
from lakepact_catalog.store.usage import UsageRecord, UsageRecorder
from lakepact_common.models import ResponseModel, to_datetime
from lakepact_common.names import fold_case, format_name
from lakepact_contracts import versioned_names
from lakepact_contracts.diff import removed_promises
from lakepact_contracts.lifecycle import Signature
from lakepact_events.outbox.log import EventLog


class LatestRead(ResponseModel):
    """The name under which someone last read one of the contract's tables."""

    actor: str
    name: str
    at: datetime


class ConsumerProgress(ResponseModel):
    consumer: str
    affected: bool
    approved: bool
    reads: list[LatestRead]


class MigrationProgress(ResponseModel):
    """Reads are those of the last 30 days."""

    consumers: list[ConsumerProgress]
    unsigned_reads: list[LatestRead]


@dataclass(frozen=True)
class MigrationProgressService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    reader: ContractReader
    usage: UsageRecorder

    def show(self, caller: Caller, warehouse_name: str, contract_id: str) -> MigrationProgress:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        state = self.reader.find(caller, warehouse, contract_id).state
        self.usage.flush()
        since = self.log.clock() - usage.RECENT_SECONDS
        with self.log.database.read() as connection:
            records = tables.lookup_many(connection, warehouse, contracts.governed_tables(state)).values()
            uses = [
                (record, use) for record in records for use in usage.for_table(connection, record.id, since)
            ]
        # Someone may use several engines, and the latest read comes last.
        latest = {
            (record.id, use.actor): (record, use)
            for record, use in sorted(uses, key=lambda pair: pair[1].read_at)
            if use.names and use.read_at > since
        }
        reads: dict[str, list[LatestRead]] = {}
        for record, use in reversed(latest.values()):
            for consumer in self._consumers_of(use, state.signatures) or [""]:
                reads.setdefault(consumer, []).append(_latest_read(record, use))
        notice = state.notice
        affected = state.relying_on(removed_promises(state.contract, notice.successor)) if notice else []
        return MigrationProgress(
            consumers=[
                ConsumerProgress(
                    consumer=consumer,
                    affected=consumer in affected,
                    approved=notice is not None and consumer in notice.released,
                    reads=reads.get(consumer, []),
                )
                for consumer in state.signers
            ],
            unsigned_reads=reads.get("", []),
        )

    def _consumers_of(self, use: UsageRecord, signatures: tuple[Signature, ...]) -> list[str]:
        """A reader stands for the consumer of its own name, or else for those whose signatures it holds."""
        own_name = fold_case(use.actor.removeprefix("client:"))
        if named := [
            signature.consumer for signature in signatures if fold_case(signature.consumer) == own_name
        ]:
            return named
        reader = self.access.last_known_principal(use.subject) if use.subject else Principal("nobody")
        return [
            signature.consumer
            for signature in signatures
            if signature.holder and self.access.is_member_of(reader, signature.holder)
        ]


def _latest_read(record: TableRecord, use: UsageRecord) -> LatestRead:
    major = max(use.names, key=use.names.__getitem__)
    name = record.name if major == usage.OWN_NAME else versioned_names.join(record.name, major)
    return LatestRead(actor=use.actor, name=format_name(name), at=to_datetime(use.names[major]))
