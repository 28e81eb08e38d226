"""The steps that producers and consumers take on a contract."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit import contract_transitions
from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_catalog.commit.gateway import support
from lakepact_catalog.commit.gateway.gateway import Gateway
from lakepact_catalog.commit.locks import TableLocks
from lakepact_catalog.commit.turns import ATTEMPTS
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import StoredContract, Warehouse
from lakepact_catalog.services import contract_plans, contract_revisions, contract_steps
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_requests import (
    ConsumerRequest,
    ContractFile,
    OverrideContractRequest,
    ProposeContractRequest,
    SignContractRequest,
    StepRequest,
    TerminateContractRequest,
    check_address,
)
from lakepact_catalog.services.contract_validation import ContractValidation
from lakepact_catalog.services.contract_views import ContractPlan, ContractView, StepResult
from lakepact_catalog.services.dependency_warnings import DependencyWarnings
from lakepact_catalog.services.rule_inputs import RuleInputs
from lakepact_catalog.store import contracts, namespaces
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_catalog.store.view_graph import ViewGraph
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import (
    AccessDeniedError,
    BadRequestError,
    CatalogError,
    ConcurrentModificationError,
    ConflictError,
)
from lakepact_common.models import parse_identifier
from lakepact_common.names import Identifier, quote
from lakepact_contracts import lifecycle
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.lifecycle import ContractState, Signature, TransitionError
from lakepact_contracts.model import Contract
from lakepact_contracts.parser import Problem
from lakepact_events.outbox.log import EventLog


@dataclass(frozen=True)
class PreparedApply:
    """A file that is authorized and validated. Its transition fails if what it was checked against has changed."""

    plan: ContractPlan
    transition: Transition
    before: ContractState | None
    after: ContractState

    def require_applicable(self) -> None:
        plan = self.plan
        if plan.mismatches:
            details = "\n".join(mismatch.message for mismatch in plan.mismatches)
            raise ConflictError(
                f"Contract {quote(plan.contract.id)} was not applied, because its tables do not meet it:\n{details}",
                "ContractMismatchException",
                violations=[mismatch.model_dump() for mismatch in plan.mismatches],
            )
        if plan.rejection:
            raise ConflictError(plan.rejection, "ContractVersionException")


@dataclass(frozen=True)
class ContractService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    reader: ContractReader
    checker: DataChecker
    cipher: SecretCipher
    locks: TableLocks
    usage: UsageRecorder
    inputs: RuleInputs
    gateway: Gateway

    def plan(self, caller: Caller, warehouse_name: str, file: ContractFile) -> ContractPlan:
        """Returns what applying the file would do. Nothing changes."""
        validation = self.validation(self.resolver.warehouse(caller, warehouse_name), *file.parse())
        prepared = self.prepare_apply(caller, validation, file, "read")
        try:
            permissions = self.reader.permissions(caller, validation.warehouse)
            permissions.require("manage-contracts", prepared.before, validation.parsed)
        except AccessDeniedError as error:
            validation.denial = error.message
        return prepared.plan.model_copy(update={"denial": validation.denial})

    def apply(
        self, caller: Caller, warehouse_name: str, file: ContractFile, if_plan: str | None = None
    ) -> ContractPlan:
        self.usage.flush()  # so that the latest readers are notified too
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        validation = self.validation(warehouse, *file.parse())

        def prepare() -> PreparedApply:
            prepared = self.prepare_apply(caller, validation, file, "manage-contracts")
            if if_plan not in (None, prepared.plan.id):
                raise ConflictError(
                    f"The file, contract {quote(validation.contract.id)} or its signers have changed since that plan, "
                    "so nothing was applied. Plan it again.",
                    "StaleStateException",
                )
            return prepared

        return self._run_if_valid(caller, validation, prepare)

    def propose(self, caller: Caller, warehouse_name: str, request: ProposeContractRequest) -> ContractPlan:
        contract, problems = request.parse()
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        signature = contract_steps.sealed(
            self.signature(caller, request), None, self.cipher, self.log.clock()
        )
        transition = Transition(
            contract.id,
            lambda state, _: lifecycle.propose(state, contract, signature),
            "proposed",
            {"consumer": signature.consumer},
            first=lambda _: lifecycle.propose(None, contract, signature),
            source=(contract, request.source),
            privilege="read",
            if_state=request.if_state,
        )
        validation = self.validation(warehouse, replace(contract, status="active"), problems)
        return self._run_if_valid(caller, validation, lambda: self._prepare(caller, validation, transition))

    def accept(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: StepRequest
    ) -> StepResult:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        proposal = self.reader.find(caller, warehouse, contract_id).state
        subject = caller.principal.subject
        sources = self._view_sources(warehouse, proposal.contract)
        validation = self.validation(warehouse, proposal.contract, ())

        def accept(state: ContractState, _: float) -> ContractState:
            accepted = lifecycle.applied_by(lifecycle.answer(state, True), subject, sources)
            return lifecycle.reading_as(accepted, subject, validation.readable_inputs)

        transition = Transition(contract_id, accept, if_state=request.if_state or proposal.id)
        plan = self._run_if_valid(caller, validation, lambda: self._prepare(caller, validation, transition))
        return StepResult(**dict(plan.contract), changed=plan.changed)

    def reject(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: StepRequest
    ) -> StepResult:
        return self._run(caller, warehouse_name, contract_steps.reject(contract_id), request.if_state)

    def sign(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: SignContractRequest
    ) -> StepResult:
        self.resolver.warehouse(caller, warehouse_name)  # a stranger learns nothing about the holder
        transition = contract_steps.sign(contract_id, self.signature(caller, request), self.cipher)
        return self._run(caller, warehouse_name, transition, request.if_state)

    def approve(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: ConsumerRequest
    ) -> StepResult:
        transition = contract_steps.approve(contract_id, request.consumer, request.if_state)
        return self._run(caller, warehouse_name, transition, None)

    def unsign(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: ConsumerRequest
    ) -> StepResult:
        transition = contract_steps.unsign(contract_id, request.consumer, request.if_state)
        return self._run(caller, warehouse_name, transition, None)

    def release(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: ConsumerRequest
    ) -> StepResult:
        return self._run(
            caller, warehouse_name, contract_steps.release(contract_id, request.consumer), request.if_state
        )

    def dismiss(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: ConsumerRequest
    ) -> StepResult:
        return self._run(
            caller, warehouse_name, contract_steps.dismiss(contract_id, request.consumer), request.if_state
        )

    def terminate(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: TerminateContractRequest
    ) -> StepResult:
        self.usage.flush()  # so that the latest readers are notified too
        return self._run(
            caller, warehouse_name, contract_steps.terminate(contract_id, request.reason), request.if_state
        )

    def withdraw(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: StepRequest
    ) -> StepResult:
        self.usage.flush()
        return self._run(caller, warehouse_name, contract_steps.withdraw(contract_id), request.if_state)

    def override(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: OverrideContractRequest
    ) -> StepResult:
        transition = contract_steps.override(contract_id, caller.actor, request.reason)
        return self._run(caller, warehouse_name, transition, request.if_state)

    def validation(
        self, warehouse: Warehouse, contract: Contract, problems: tuple[Problem, ...]
    ) -> ContractValidation:
        for table in contract.tables:
            for name in (table.name, *table.other_tables):
                identifiers.key(name)
            if identifiers.is_system(table.name):
                raise BadRequestError("The catalog's own tables take no contracts")
            if len(table.name) < 2:
                raise BadRequestError(
                    f"Table {table.name[0]!r} has no namespace, and the file's servers name none, or several. "
                    "Write it as NS.TABLE, or use --namespace."
                )

        def has_namespace(name: Identifier) -> bool:
            with self.log.database.read() as connection:
                return namespaces.lookup(connection, warehouse, name) is not None

        return ContractValidation(
            warehouse, self.tables, self.checker, self.inputs, has_namespace, contract, problems
        )

    def prepare_apply(
        self, caller: Caller, validation: ContractValidation, file: ContractFile, privilege: Privilege
    ) -> PreparedApply:
        """Authorizes and validates a file, and changes nothing. A repeat checks only the data that is new.

        `privilege` is `read` for a plan, and `manage-contracts` for a file that is to be applied.
        """
        is_plan = privilege == "read"
        permissions = self.reader.permissions(caller, validation.warehouse)
        stored = self._lookup(validation.warehouse, validation.parsed.id)
        before = stored.state if stored else None
        permissions.require(privilege, before, validation.parsed, alternative="manage-contracts")
        validation.withhold(
            caller.principal, self._unreadable(caller, validation, validation.parsed), is_plan
        )
        _deny(_revealing_rule_denial(caller, validation, before), validation, is_plan)
        if stored and stored.state.binding:
            with self.log.database.read() as connection:
                in_force = contract_revisions.with_column_ids(
                    connection, stored, validation.parsed, file.default_namespace
                )
                arguments = (connection, stored, validation.parsed, file.default_namespace)
                reread = contract_revisions.reread(*arguments)
                validation.is_reread = reread is stored.state.contract
                validation.rejection = None if reread else contract_revisions.reused_version(*arguments)
            validation.link(in_force)
        contract = validation.contract
        sources = self._view_sources(validation.warehouse, contract)
        barrier = permissions.lock_barrier(before)

        def revise(state: ContractState | None, now: float) -> ContractState:
            # The lock is checked each time, since a notice that runs out meanwhile changes what the file does.
            if validation.is_reread and state and before and state.id == before.id:
                after = lifecycle.reread(state, contract)
            else:
                after = lifecycle.revise(state, contract, now)
            _deny(permissions.lock_denial(barrier, state, after), validation, is_plan)
            after = lifecycle.reading_as(after, caller.principal.subject, validation.readable_inputs)
            return lifecycle.applied_by(after, caller.principal.subject, sources)

        transition = Transition(
            contract.id, revise, first=lambda now: revise(None, now), source=(contract, file.source)
        )
        return self._validated(caller, stored, validation, transition)

    def signature(self, caller: Caller, request: SignContractRequest) -> Signature:
        check_address(request.notify)
        columns = tuple(dict.fromkeys(map(parse_identifier, request.columns)))
        holder = self.access.resolve_holder(caller.principal, request.holder)
        return Signature(request.consumer, columns, request.notify, holder=holder)

    def authorize(
        self, caller: Caller, warehouse: Warehouse, transition: Transition, new: Contract | None = None
    ) -> StoredContract | None:
        """Returns the contract as of now, if the caller may make the transition. `new` is a file that it brings."""
        permissions = self.reader.permissions(caller, warehouse)
        stored = self._lookup(warehouse, transition.contract)
        if stored is None and new is None:
            raise permissions.not_found(transition.contract)
        current = stored.state if stored else None
        permissions.require(transition.privilege, current, new)
        if transition.privilege in ("describe", "read"):  # a consumer's step
            if "consumer" in transition.details:
                permissions.require_holder(current, transition.details["consumer"])
        elif current:
            with suppress(TransitionError):  # an invalid step is refused when it is taken
                after = transition.change(current, self.log.clock())
                if denial := permissions.lock_denial(permissions.lock_barrier(current), current, after):
                    raise denial
        return stored

    def _unreadable(
        self, caller: Caller, validation: ContractValidation, contract: Contract
    ) -> set[Identifier]:
        """Looks at the contract's own tables and those that its rules read. To read only part of one is not enough."""
        warehouse = validation.warehouse
        names = [name for table in contract.tables for name in (table.name, *table.other_tables)]
        restricted = self.resolver.restrictions.restricted_among(caller.principal, warehouse, names)
        return restricted | self.reader.permissions(caller, warehouse).unreadable_tables(contract)

    def _view_sources(self, warehouse: Warehouse, contract: Contract) -> tuple[Identifier, ...]:
        graph = ViewGraph(self.log.database, self.tables, warehouse, self.log.clock())
        return graph.names_behind(table.name for table in contract.tables)

    def _lookup(self, warehouse: Warehouse, contract_id: str) -> StoredContract | None:
        with self.log.database.read() as connection:
            stored = contracts.lookup(connection, warehouse, contract_id)
        return stored and replace(stored, state=lifecycle.as_of(stored.state, self.log.clock()))

    def _run(
        self, caller: Caller, warehouse_name: str, transition: Transition, if_state: str | None
    ) -> StepResult:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        for _ in range(ATTEMPTS):
            stored = self.authorize(caller, warehouse, transition)
            assert stored is not None
            # A table that cannot be followed must not keep its contract from ending.
            with suppress(CatalogError):
                self._catch_up(caller, warehouse, contracts.governed_tables(stored.state))
            seen_version = None if caller.principal.unrestricted else stored.version
            with suppress(ConcurrentModificationError):
                after = self._record(
                    caller, warehouse, replace(transition, seen_version=seen_version, if_state=if_state)
                )
                return StepResult(
                    **dict(ContractView.of(after, self.log.clock())), changed=after != stored.state
                )
        raise ConflictError(
            f"The contract changed {ATTEMPTS} times while this step was being taken. Try again."
        )

    def _run_if_valid(
        self, caller: Caller, validation: ContractValidation, prepare: Callable[[], PreparedApply]
    ) -> ContractPlan:
        """Makes a transition only if the tables meet the contract."""
        warehouse = validation.warehouse
        for attempt in range(ATTEMPTS):
            # The first pass may read whole tables, so writers carry on. Later passes are brief, and block them.
            with self.locks.acquire(warehouse, validation.tables) if attempt else nullcontext():
                prepared = prepare()
                prepared.require_applicable()
                with suppress(ConcurrentModificationError):
                    after = self._record(caller, warehouse, prepared.transition)
                    plan = contract_plans.build(prepared.before, after, validation, self.log.clock())
                    return plan.model_copy(update={"id": prepared.plan.id})
        raise ConflictError(
            f"The tables changed {ATTEMPTS} times while the contract was being checked. Try again."
        )

    def _prepare(
        self, caller: Caller, validation: ContractValidation, transition: Transition
    ) -> PreparedApply:
        stored = self.authorize(caller, validation.warehouse, transition, validation.contract)
        if transition.source:  # whether a proposal is taken says whether the values meet its rules
            names = [table.name for table in validation.contract.tables]
            self.resolver.restrictions.require_none_on(caller.principal, validation.warehouse, names)
        validation.withhold(
            caller.principal, self._unreadable(caller, validation, validation.contract), is_plan=False
        )
        # Whoever accepts a proposal lends it their rights, so its author must have had them too.
        if transition.source and (denial := _revealing_rule_denial(caller, validation, None)):
            raise denial
        return self._validated(caller, stored, validation, transition)

    def _validated(
        self,
        caller: Caller,
        stored: StoredContract | None,
        validation: ContractValidation,
        transition: Transition,
    ) -> PreparedApply:
        before = stored.state if stored else None
        after = contract_transitions.outcome(transition, before, self.log.clock())
        in_force = before.contract if before and before.binding else None
        if validation.contract != in_force:
            names = [table.name for table in validation.contract.tables]
            self._catch_up(
                caller, validation.warehouse, names + (contracts.governed_tables(before) if before else [])
            )
        # A file that ends a contract, or that repeats the one in force, promises nothing new.
        if validation.contract.status in ("draft", "active") and validation.contract != in_force:
            validation.run(in_force)
            self._warn_of_upstream(validation)
            self._warn_of_dependencies(caller, validation, before, after)
        checked = replace(
            transition, seen_version=stored.version if stored else 0, seen_tables=validation.tables
        )
        plan = contract_plans.build(before, after, validation, self.log.clock())
        return PreparedApply(plan, checked, before, after)

    def _catch_up(self, caller: Caller, warehouse: Warehouse, names: list[Identifier]) -> None:
        """A direct write is judged when it is found, which must be before the contract changes."""
        for name in dict.fromkeys(names):
            self.gateway.refresh_if_available(caller, warehouse, name)

    def _warn_of_upstream(self, validation: ContractValidation) -> None:
        for promises in validation.contract.tables:
            if self.gateway.owns(validation.warehouse, promises.name, validation.tables[promises.name]):
                validation.warnings |= dict.fromkeys(support.warnings_about(promises))

    def _warn_of_dependencies(
        self,
        caller: Caller,
        validation: ContractValidation,
        before: ContractState | None,
        after: ContractState,
    ) -> None:
        warehouse = validation.warehouse
        graph = ViewGraph(self.log.database, self.tables, warehouse, self.log.clock())
        warnings = DependencyWarnings(self.access, graph, caller, warehouse)
        for record in filter(None, validation.tables.values()):
            table = self.tables.metadata_file(warehouse, record).table
            validation.warnings |= dict.fromkeys(
                warnings.about(before, after, validation.contract, record, table)
            )

    def _record(self, caller: Caller, warehouse: Warehouse, transition: Transition) -> ContractState:
        with self.log.transaction() as transaction:
            return contract_transitions.apply(transaction, caller, warehouse, transition, self.log.clock)


def _revealing_rule_denial(
    caller: Caller, validation: ContractValidation, stored: ContractState | None
) -> AccessDeniedError | None:
    if (table := validation.new_rule_on_unreadable(stored)) is None:
        return None
    return AccessDeniedError(
        f"{caller.principal.name} lacks 'read' on table {table}, which it takes to add or change a SQL rule, a custom "
        "rule or a relationship, because a result can reveal values. Ask an owner of the table to apply this file.",
        f"table {table}",
    )


def _deny(denial: AccessDeniedError | None, validation: ContractValidation, is_plan: bool) -> None:
    """A plan only warns, because it is often made by someone other than who will apply the file."""
    if denial and is_plan:
        validation.warnings[denial.message] = None
        validation.denial = denial.message
    elif denial:
        raise denial
