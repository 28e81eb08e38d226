"""Applies and releases contracts, signatures, subscriptions and triggers, each as a folder of one file."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_app.operator.resources import CustomResource, Kind, NotApplied, Reason, Target
from lakepact_app.operator.variables import Variables
from lakepact_common.json_types import Json
from lakepact_common.models import parse_identifier
from lakepact_common.names import fold_case
from lakepact_workers.resources import folder_parser

# The consumer that the operator signs as when it gives notice. A contract that nobody has signed would end at once,
# and so would one whose signers are deleted with it.
NOTICE_KEEPER = "kubernetes-operator"

_FILE = "spec"
_CONTRACT_KEYS = {"warehouse", "namespace", "source"}
_DELIVERY_FIELDS = {
    "holder": "holder",
    "rows_changed": "rowsChanged",
    "fired_at": "firedAt",
    "last_run": "lastRun",
}


@dataclass(frozen=True)
class FolderApplier:
    client: Client
    operator_name: str

    def apply(self, resource: CustomResource, variables: Variables, claim: Callable[[Target], None]) -> None:
        """Plans first, so that a resource which is refused claims nothing, and one that is in step writes nothing."""
        kind, status = resource.address.kind, resource.status
        source, namespace = _source(resource), resource.spec.get("namespace")
        target = _parse(resource, source, variables)
        status.check_target(target)
        if target.contract and self._get(target, "contracts", target.contract) is None:
            raise NotApplied(
                Reason.WAITING, f"Warehouse {target.warehouse} has no contract {target.contract!r}."
            )
        request = self._request(kind, target, source) | {
            "namespace": namespace,
            "variables": variables.values,
        }
        plan = self._send(target, "plan", request)
        if status.managed:
            status.drift = [drift["message"] for drift in plan["drift"]]
        if not plan["valid"]:
            raise NotApplied(Reason.REFUSED, _errors(kind, plan["problems"]))
        _check_may_apply(resource, plan)
        claim(target)
        if resource.is_edited or plan["changed"]:
            applied = self._send(target, "apply", request)
            warnings = [problem["message"] for problem in applied["problems"]]
            warnings += filter(None, (change["version_problem"] for change in applied["changes"]))
            status.warnings = list(map(variables.hide, warnings))
            status.drift = []

    def release(self, kind: Kind, target: Target) -> None:
        """Prunes the object, which spares one that another folder holds by now. It needs no spec and no Secret."""
        keeper = {
            "kind": "Signature",
            "contract": target.name.replace("${", "$${"),
            "consumer": NOTICE_KEEPER,
        }
        request = self._request(kind, target, json.dumps(keeper) if kind is Kind.CONTRACT else None)
        try:
            plan = self._send(target, "plan", request)
        except NotApplied:  # the warehouse is gone
            return
        if target.contract and self._get(target, "contracts", target.contract) is None:
            # A contract is never deleted, so this one is hidden, and pruning would pass over its signature.
            raise NotApplied(Reason.REFUSED, f"The operator may no longer see contract {target.contract!r}.")
        if kind is not Kind.CONTRACT or any(change["action"] == "terminated" for change in plan["changes"]):
            self._send(target, "apply", request | {"if_plan": plan["id"]})

    def state(self, kind: Kind, target: Target) -> Json | None:
        """Returns None if the object does not exist."""
        if kind in (Kind.SUBSCRIPTION, Kind.TRIGGER):
            found = self._get(target, kind.plural, target.name)
            return found and _delivery_state(found)
        if (contract := self._get(target, "contracts", target.contract or target.name)) is None:
            return None
        return _contract_state(contract) if kind is Kind.CONTRACT else _signature_state(contract, target.name)

    def _request(self, kind: Kind, target: Target, source: str | None) -> Json:
        """The folder is named after the object, so that any resource which names it again withdraws its notice."""
        name = "/".join(filter(None, [f"kubernetes:{self.operator_name}", kind.plural, *target.key[1:]]))
        files = [{"path": _FILE, "source": source}] if source else []
        return {"folder": {"name": name}, "files": files, "prune": True, "allow_empty": True}

    def _send(self, target: Target, route: str, request: Json) -> Json:
        try:
            reply: Json = self.client.call(
                "POST", "warehouses", target.warehouse, "folders", route, body=request
            )
        except LakepactError as error:
            if error.body.get("type") == "NoSuchWarehouseException":
                raise NotApplied(Reason.WAITING, str(error)) from None
            raise
        return reply

    def _get(self, target: Target, collection: str, name: str) -> Json | None:
        try:
            reply: Json = self.client.call("GET", "warehouses", target.warehouse, collection, name)
        except LakepactError as error:
            if error.status == 404:
                return None
            raise
        return reply


def _source(resource: CustomResource) -> str:
    """Returns the file that `lakepact apply` would be given."""
    kind, spec = resource.address.kind, resource.spec
    if kind is Kind.CONTRACT:
        if unknown := sorted(spec.keys() - _CONTRACT_KEYS):
            raise NotApplied(
                Reason.INVALID, f"spec.{unknown[0]} is not a known key. The contract goes in spec.source."
            )
        return str(spec["source"])
    defaults = {"consumer" if kind is Kind.SIGNATURE else "name": resource.address.name}
    fields = {key: value for key, value in spec.items() if key not in ("warehouse", "variables")}
    return json.dumps({"kind": kind, **defaults, **fields}, ensure_ascii=False)


def _parse(resource: CustomResource, source: str, variables: Variables) -> Target:
    kind, namespace = resource.address.kind, resource.spec.get("namespace")
    default_namespace = parse_identifier(namespace) if namespace else ()
    parsed = folder_parser.parse([(_FILE, source)], default_namespace, variables.values, unset="error")
    if parsed.problems.counts["error"]:
        raise NotApplied(Reason.INVALID, _errors(kind, map(asdict, parsed.problems.sorted())))
    expected = "Contract" if kind is Kind.CONTRACT else kind
    if [declared.kind for declared in parsed.objects] != [expected]:
        raise NotApplied(Reason.INVALID, f"The spec must declare one {kind}, and nothing else.")
    summary = parsed.objects[0].summary()
    if kind is Kind.SIGNATURE and fold_case(summary["name"]) == NOTICE_KEEPER:
        raise NotApplied(Reason.INVALID, f"The consumer {NOTICE_KEEPER} is the operator's own.")
    return Target(warehouse=resource.spec["warehouse"], name=summary["name"], contract=summary["contract"])


def _check_may_apply(resource: CustomResource, plan: Json) -> None:
    """Only an edit undoes what someone has decided in Lakepact. The passing of time must not."""
    declared = next((change for change in plan["changes"] if change["file"]), None)
    reasons = {drift["reason"] for drift in plan["drift"]}
    if declared is None and "terminated" in reasons:
        raise NotApplied(Reason.ENDED, "The signature has ended with its contract.")
    if declared is None:  # the plan leaves out what the caller may not apply, and warns of it
        raise NotApplied(Reason.REFUSED, " ".join(problem["message"] for problem in plan["problems"]))
    if resource.is_edited:
        return
    advice = "Edit this resource, or create it again, to apply it once more."
    if declared["moved_from"]:
        raise NotApplied(Reason.CONFLICT, f"The folder {declared['moved_from']} has taken it over. {advice}")
    if declared["action"] == "created" and ("terminated" in reasons or "endsAt" in resource.status.state):
        raise NotApplied(Reason.ENDED, f"It was ended in Lakepact, after notice. {advice}")


def _errors(kind: Kind, problems: Iterable[Json]) -> str:
    """Only a contract's lines are the user's own."""
    return "\n".join(
        (f"Line {problem['line']}: " if kind is Kind.CONTRACT and problem["line"] else "")
        + problem["message"]
        for problem in problems
        if problem["severity"] == "error"
    )


def _delivery_state(found: Json) -> Json:
    """Leaves out the reason of a failure, which may name the receiver."""
    state = {name: found[key] for key, name in _DELIVERY_FIELDS.items() if found.get(key) is not None}
    return state | {"delivery": found["status"].partition(":")[0]}


def _contract_state(contract: Json) -> Json:
    state = {
        "stage": contract["status"],
        "version": contract["version"],
        "tables": contract["tables"],
        "signers": [signature["consumer"] for signature in contract["signatures"]],
        "breaches": sum(check["state"] == "breached" for check in contract["checks"]),
    }
    return state | _notice(contract)


def _signature_state(contract: Json, consumer: str) -> Json | None:
    for signature in contract["signatures"]:
        if fold_case(signature["consumer"]) == fold_case(consumer):
            ending = {"endsAt": signature["ends_at"]} if signature["ends_at"] else {}
            return {
                "holder": signature["holder"],
                "version": contract["version"],
                **ending,
                **_notice(contract),
            }
    return None


def _notice(contract: Json) -> Json:
    if not (notice := contract["notice"]):
        return {}
    successor = {"nextVersion": notice["next_version"]} if notice["next_version"] else {}
    return {"notice": {"deadline": notice["deadline"], "awaited": notice["awaited"], **successor}}
