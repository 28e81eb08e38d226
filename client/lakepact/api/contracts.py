"""`client.contracts`."""

from collections.abc import Iterable, Sequence
from typing import Any

from lakepact.api.base import ApiGroup, as_list, fetch_all, parse, parse_all
from lakepact.results import (
    ContractCheckResult,
    ContractDetails,
    ContractHistoryEntry,
    ContractInfo,
    InactiveContractInfo,
    PlanResult,
    PromiseHistoryInfo,
    RevisionInfo,
)


class ContractsApi(ApiGroup):
    """`contract` is a contract's id, and `source` is the text of a contract file.

    A step that is given a contract's `state_id` as `if_state` is refused if its terms or its notice have changed.
    """

    def list(self) -> Sequence[ContractInfo]:
        """Returns all contracts that you may see."""
        return parse_all(ContractInfo, fetch_all(self._within, "contracts", key="contracts"))

    def get(self, contract: str) -> ContractDetails:
        """Returns a contract's state, its clauses and its latest check results."""
        return parse(ContractDetails, self._within("GET", "contracts", contract))

    def check(self, contract: str, *, branch: str = "main", rows: bool = False) -> ContractCheckResult:
        """Judges the contract's tables, or a branch of them. With `rows`, it returns up to 100 failing rows of each."""
        body = {"branch": branch, "rows": rows}
        return parse(ContractCheckResult, self._within("POST", "contracts", contract, "check", body=body))

    def source(self, contract: str, *, version: str | None = None, revision: int | None = None) -> str:
        """Returns the file of a version or of a revision's number, by default the one in force."""
        return str(
            self._within("GET", "contracts", contract, "source", version=version, revision=revision)["source"]
        )

    def revisions(self, contract: str) -> Sequence[RevisionInfo]:
        """Returns every file that was applied, oldest first, with what became of it."""
        return parse_all(RevisionInfo, self._within("GET", "contracts", contract, "revisions")["revisions"])

    def promises(self, contract: str, *, days: int = 30) -> Sequence[PromiseHistoryInfo]:
        """Returns how each promise about data has fared in the last `days`."""
        return parse_all(
            PromiseHistoryInfo, self._within("GET", "contracts", contract, "promises", days=days)["promises"]
        )

    def history(self, contract: str) -> Sequence[ContractHistoryEntry]:
        """Returns every action on a contract, oldest first."""
        return parse_all(ContractHistoryEntry, self._within("GET", "contracts", contract, "history")["steps"])

    def inactive(self, *, days: int = 90) -> Sequence[InactiveContractInfo]:
        """Returns the contracts with no action by the owner, and no commit to their tables, for `days`."""
        return parse_all(InactiveContractInfo, fetch_all(self._within, "quiet", key="contracts", days=days))

    def generate(self, table: str, *, owner: str = "", notify: str = "") -> str:
        """Returns the text of a draft contract for a table. If you may read the table, it suggests value rules.

        `owner` and `notify` replace the team and the address that the catalog finds for the table.
        """
        if not (owner or notify):
            return str(self._within("GET", "drafts", table)["source"])
        return str(self._within("POST", "drafts", table, body={"owner": owner, "notify": notify})["source"])

    def plan(self, source: str, *, namespace: str | None = None) -> PlanResult:
        """Returns what `apply` would do, without changing anything."""
        return self._submit("plans", source=source, namespace=namespace)

    def apply(self, source: str, *, namespace: str | None = None, if_plan: str | None = None) -> PlanResult:
        """Registers a contract or a new version. Removing a signed promise starts the notice period.

        `namespace` is used for table names that have none. With the `id` of a plan as `if_plan`, the file is
        refused unless it would still do what that plan showed.
        """
        return self._submit("contracts", source=source, namespace=namespace, **_given(if_plan=if_plan))

    def sign(
        self,
        contract: str,
        consumer: str,
        *,
        columns: str | Iterable[str] = (),
        notify: str = "",
        holder: str | None = None,
        if_state: str | None = None,
    ) -> ContractInfo:
        """Signs a contract, or only some of its columns. Those promises can then be removed only with notice.

        `notify` is an email address or a webhook URL for alerts. `holder` is a `group:NAME` or `role:NAME`
        whose members may approve and unsign.
        """
        return self._act(
            contract,
            "sign",
            if_state,
            consumer=consumer,
            columns=as_list(columns),
            notify=notify,
            holder=holder,
        )

    def approve(self, contract: str, consumer: str, *, if_state: str | None = None) -> ContractInfo:
        """Agrees to the change that is under notice. Repeating it changes nothing."""
        return self._act(contract, "approve", if_state, consumer=consumer)

    def unsign(self, contract: str, consumer: str, *, if_state: str | None = None) -> ContractInfo:
        """Removes a signature, or takes a proposal back. Repeating it changes nothing."""
        return self._act(contract, "unsign", if_state, consumer=consumer)

    def release(self, contract: str, consumer: str, *, if_state: str | None = None) -> ContractInfo:
        """Does `approve` if a notice is running, and `unsign` if none is. Prefer those two."""
        return self._act(contract, "release", if_state, consumer=consumer)

    def dismiss(self, contract: str, consumer: str, *, if_state: str | None = None) -> ContractInfo:
        """Gives notice on one signature, which ends after the notice period."""
        return self._act(contract, "dismiss", if_state, consumer=consumer)

    def terminate(
        self, contract: str, *, reason: str | None = None, if_state: str | None = None
    ) -> ContractInfo:
        """Gives notice that a contract will end. An unsigned contract ends immediately."""
        return self._act(contract, "terminate", if_state, reason=reason)

    def withdraw(self, contract: str, *, if_state: str | None = None) -> ContractInfo:
        """Cancels the notice in progress."""
        return self._act(contract, "withdraw", if_state)

    def propose(
        self, source: str, consumer: str, *, notify: str = "", namespace: str | None = None
    ) -> PlanResult:
        """Proposes a contract as a consumer. It takes effect when the owner accepts it."""
        return self._submit("proposals", source=source, namespace=namespace, consumer=consumer, notify=notify)

    def accept(self, contract: str, *, if_state: str | None = None) -> ContractInfo:
        """Accepts a proposal."""
        return self._act(contract, "accept", if_state)

    def reject(self, contract: str, *, if_state: str | None = None) -> ContractInfo:
        """Rejects a proposal."""
        return self._act(contract, "reject", if_state)

    def override(self, contract: str, reason: str, *, if_state: str | None = None) -> ContractInfo:
        """Allows one breaking commit within the next hour. Every signer is told the reason."""
        return self._act(contract, "override", if_state, reason=reason)

    def notify_me(self, address: str) -> None:
        """Sets where you get deprecation notices for tables that you read without signing. `""` stops them."""
        self._within("PUT", "contact", body={"notify": address})

    def _submit(self, route: str, **body: Any) -> PlanResult:
        return parse(PlanResult, self._within("POST", route, body=body))

    def _act(self, contract: str, action: str, if_state: str | None, **body: Any) -> ContractInfo:
        body |= _given(if_state=if_state)
        return parse(ContractInfo, self._within("POST", "contracts", contract, action, body=body))


def _given(**fields: str | None) -> dict[str, str]:
    """Leaves out the fields that are not set, which an earlier server would refuse."""
    return {name: value for name, value in fields.items() if value is not None}
