"""The commands that read or change contracts on a server."""

import math
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from lakepact_app.cli import diagnostics, folders, output, refusals
from lakepact_app.cli.diagnostics import FileReporter, Format, IfPlan, Namespace, Prune
from lakepact_app.cli.output import AsJson, Warehouse, Yes, echo
from lakepact_common.names import fold_case, quote

Id = Annotated[str, typer.Argument(metavar="ID")]
Consumer = Annotated[str, typer.Option(help="The team, dashboard or model that reads the table.")]
Columns = Annotated[
    str, typer.Option(help="Sign only these columns, as in a,b.c. The default is the whole contract.")
]
Notify = Annotated[
    str, typer.Option(help="An email address or webhook URL for alerts about refusals and notices.")
]

IfState = Annotated[
    str | None,
    typer.Option(
        metavar="STATE", help="Do nothing unless the contract is still in this state, as `show` printed it."
    ),
]

app = output.group("Write, register and sign data contracts.")


def _format_signature(signature: dict[str, Any]) -> str:
    columns = f" ({', '.join(signature['columns'])})" if signature["columns"] else ""
    until = f" until {signature['ends_at']}" if signature["ends_at"] else ""
    return f"{signature['consumer']}{columns}{until}"


def _print_state(contract: dict[str, Any]) -> None:
    signers = ", ".join(map(_format_signature, contract["signatures"]))
    echo(
        f"Contract {quote(contract['id'])} {contract['version']} is {contract['status']}. Signed by: {signers or 'nobody'}."
    )
    if contract["status"] == "draft":
        echo("A draft refuses nothing. `lakepact contract show` lists what it would have refused.")
    if notice := contract["notice"]:
        outcome = f"Version {notice['next_version']} takes effect" if notice["next_version"] else "It ends"
        echo(
            f"{outcome} at {notice['deadline']}, or as soon as these approve: {', '.join(notice['awaited'])}."
        )
    if contract["override_until"]:
        echo(f"One breaking commit is allowed until {contract['override_until']}.")


def _run_action(
    warehouse: str, contract: str, action: str, as_json: bool, if_state: str | None, **body: Any
) -> dict[str, Any]:
    if if_state is not None:
        body["if_state"] = if_state
    result: dict[str, Any] = output.client(warehouse).within("POST", "contracts", contract, action, body=body)
    if as_json:
        output.dump(result)
        return result
    if result.get("changed") is False:
        echo("Nothing changed.")
    _print_state(result)
    return result


def _print_alterations(alterations: list[dict[str, Any]]) -> None:
    for (version, allowed), group in groupby(alterations, itemgetter("version", "allowed")):
        echo("Still to be done:" if allowed else f"To be done once version {version} is in force:")
        for alteration in group:
            echo(f"  {alteration['statement']}")


def _print_versioned_names(names: list[dict[str, Any]]) -> None:
    if not names:
        return
    rows = [
        name | {"read_by": [f"{reader['actor']} ({reader['last_read']})" for reader in name["readers"]]}
        for name in names
    ]
    echo("")
    output.records(rows, ["name", "version", "status", "until", "read_by"], False, "")


def _submit(
    route: str, file: Path, namespace: str | None, warehouse: str, as_json: bool, **body: Any
) -> None:
    reporter = FileReporter(file, Format.JSON if as_json else Format.TEXT)
    result = output.client(warehouse).within("POST", route, body=reporter.request_body(namespace) | body)
    if as_json:
        return output.dump(result)
    reporter.report_differences(result["differences"], None)
    for warning in filter(None, (*result["warnings"], result["version_problem"])):
        reporter.report("warning", warning)
    if not result["changed"]:
        echo("Nothing changed.")
    return _print_state(result["contract"])


def _signature_body(consumer: str, columns: str, notify: str) -> dict[str, Any]:
    return {
        "consumer": consumer,
        "columns": [column.strip() for column in columns.split(",") if column.strip()],
        "notify": notify,
    }


@app.command()
def apply(
    file: Path,
    namespace: Namespace = None,
    if_plan: IfPlan = None,
    prune: Prune = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Register a contract or a new version.

    A version that removes a signed promise starts the notice period. Given a folder, it does what
    `lakepact apply` does.
    """
    if file.is_dir() or prune:
        folders.apply(file, prune, if_plan, namespace, warehouse, as_json)
        return
    _submit(
        "contracts", file, namespace, warehouse, as_json, **({} if if_plan is None else {"if_plan": if_plan})
    )


@app.command("list")
def list_(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List the contracts."""
    contracts = output.fetch_all(warehouse, "contracts", key="contracts")
    rows = [
        {**contract, "signers": [signature["consumer"] for signature in contract["signatures"]]}
        for contract in contracts
    ]
    output.records(rows, ["id", "version", "status", "owner", "tables", "signers"], as_json, "No contracts.")


@app.command()
def quiet(days: output.Days = 90, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List inactive contracts.

    A contract is inactive if its owner has not acted on it, and its tables have had no commit, for --days.
    """
    contracts = output.fetch_all(warehouse, "quiet", key="contracts", days=days)
    output.records(contracts, ["id", "owner", "last_heard", "signers"], as_json, "No inactive contracts.")


@app.command()
def show(
    contract: Id,
    source: Annotated[bool, typer.Option("--source", help="Print the file that was applied.")] = False,
    version: Annotated[str | None, typer.Option(help="Print the file of this version.")] = None,
    revision: Annotated[
        int | None, typer.Option(help="Print the file of this revision, from `revisions`.")
    ] = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Show a contract's state, clauses and latest check results."""
    client = output.client(warehouse)
    if source or version or revision is not None:
        file = client.within("GET", "contracts", contract, "source", version=version, revision=revision)
        return output.dump(file) if as_json else print(file["source"], end="")
    details = client.within("GET", "contracts", contract)
    if as_json:
        return output.dump(details)
    _print_state(details)
    echo(
        f"Owner: {details['owner'] or 'not named'}. Notice period: {details['notice_period']}. "
        f"State: {details['state_id']}."
    )
    for change in details["notice"]["taken_away"] if details["notice"] else ():
        echo(f"  {change}")
    _print_alterations(details["alterations"])
    _print_versioned_names(details.get("versioned_names", []))
    if details["status"] == "draft":
        echo("")
        fields = ["last_at", "times", "actor", "message"]
        output.records(
            details["would_have_refused"], fields, False, "It would have refused no commit so far."
        )
    echo("")
    diagnostics.print_clauses(details["clauses"])
    if details["checks"]:
        echo("")
        output.records(details["checks"], ["table", "promise", "state", "message"], False, "")
    return None


@app.command()
def check(
    contract: Id,
    branch: Annotated[str, typer.Option(help="Judge this branch as if it were published.")] = "main",
    rows: refusals.Rows = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Check a contract's tables, or a branch of them, without committing.

    The exit status is 1 if a promise is breached or unproven.
    """
    body = {"branch": branch, "rows": rows}
    result = output.client(warehouse).within("POST", "contracts", contract, "check", body=body)
    if as_json:
        output.dump(result)
    for table in () if as_json else result["tables"]:
        echo(f"{table['table']} on {table['branch']}:")
        checks = [
            item | {"state": f"{item['state']}, as on main"} if item["preexisting"] else item
            for item in table["checks"]
        ]
        output.records(checks, ["promise", "state", "message"], False, "Its schema meets the contract.")
        if table["query"]:
            echo(f"\nTo find every failing row, run this in DuckDB:\n{table['query']}")
        refusals.print_rows(table["rows"])
    if not result["passed"]:
        raise typer.Exit(1) if as_json else output.Failure(f"Contract {quote(contract)} is not met.")


@app.command()
def promises(
    contract: Id,
    days: Annotated[int, typer.Option(min=1, help="How far to look back.")] = 30,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Show for how much of the time each promise about data was kept. With --json, also list its periods."""
    entries = output.client(warehouse).within("GET", "contracts", contract, "promises", days=days)["promises"]
    if as_json:
        return output.dump(entries)
    rows = [
        [
            entry["table"],
            entry["promise"],
            entry["state"] or "ended",
            f"{math.floor(entry['kept_share'] * 10_000) / 100:g}%",
            *(
                str(timedelta(seconds=round(entry[f"{state}_seconds"])))
                for state in ("breached", "warned", "unproven")
            ),
        ]
        for entry in entries
    ]
    headers = ["table", "promise", "now", "kept", "breached", "warned", "unproven"]
    return output.table(headers, rows, "No promise about data has been checked in that time.")


@app.command()
def history(contract: Id, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Show who did what to a contract."""
    entries = output.client(warehouse).within("GET", "contracts", contract, "history")["steps"]
    fields = ["at", "action", "actor", "version", "consumer", "reason"]
    output.records([dict.fromkeys(fields) | entry for entry in entries], fields, as_json, "No history.")


@app.command()
def revisions(contract: Id, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List every file that was applied, and whether it is in force, waiting or withdrawn."""
    entries = output.client(warehouse).within("GET", "contracts", contract, "revisions")["revisions"]
    output.records(entries, ["number", "version", "status", "at", "actor"], as_json, "No revisions.")


@app.command()
def sign(
    contract: Id,
    consumer: Consumer,
    columns: Columns = "",
    notify: Notify = "",
    holder: Annotated[
        str | None,
        typer.Option(help="A group:NAME or role:NAME whose members may approve for the signature."),
    ] = None,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Sign a contract. Its promises can then be removed only with notice."""
    _run_action(
        warehouse,
        contract,
        "sign",
        as_json,
        if_state,
        holder=holder,
        **_signature_body(consumer, columns, notify),
    )


@app.command()
def approve(
    contract: Id,
    consumer: Consumer,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Agree to the change that is under notice. Repeating this changes nothing."""
    _run_action(warehouse, contract, "approve", as_json, if_state, consumer=consumer)


@app.command()
def unsign(
    contract: Id,
    consumer: Consumer,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Remove a signature, or take a proposal back. Repeating this changes nothing."""
    _run_action(warehouse, contract, "unsign", as_json, if_state, consumer=consumer)


@app.command()
def release(
    contract: Id,
    consumer: Consumer,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Do `approve` if a notice is running, and `unsign` if none is.

    Prefer those two commands, because repeating this one can remove the signature.
    """
    result = _run_action(warehouse, contract, "release", as_json, if_state, consumer=consumer)
    signers = {fold_case(signature["consumer"]) for signature in result["signatures"]}
    if fold_case(consumer.strip()) not in signers and result["status"] != "retired":
        echo(
            "No notice was running, so this removed the signature. Use `contract approve` to avoid that.",
            err=True,
        )


@app.command()
def dismiss(
    contract: Id,
    consumer: Consumer,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """As the owner, give notice on one signature. It ends after the notice period."""
    _run_action(warehouse, contract, "dismiss", as_json, if_state, consumer=consumer)


@app.command()
def terminate(
    contract: Id,
    reason: Annotated[str | None, typer.Option(help="The reason to give to the signers.")] = None,
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Give notice that a contract will end. An unsigned contract ends immediately."""
    output.confirm(f"Give notice on contract {quote(contract)}?", yes)
    _run_action(warehouse, contract, "terminate", as_json, if_state, reason=reason)


@app.command()
def withdraw(
    contract: Id, if_state: IfState = None, warehouse: Warehouse = "default", as_json: AsJson = False
) -> None:
    """Cancel the notice in progress."""
    _run_action(warehouse, contract, "withdraw", as_json, if_state)


@app.command()
def propose(
    file: Path,
    consumer: Consumer,
    notify: Notify = "",
    namespace: Namespace = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """As a consumer, propose a contract for the columns that you need."""
    _submit("proposals", file, namespace, warehouse, as_json, **_signature_body(consumer, "", notify))


@app.command()
def accept(
    contract: Id, if_state: IfState = None, warehouse: Warehouse = "default", as_json: AsJson = False
) -> None:
    """Accept a proposal, so that it is enforced."""
    _run_action(warehouse, contract, "accept", as_json, if_state)


@app.command()
def reject(
    contract: Id, if_state: IfState = None, warehouse: Warehouse = "default", as_json: AsJson = False
) -> None:
    """Reject a proposal."""
    _run_action(warehouse, contract, "reject", as_json, if_state)


@app.command()
def override(
    contract: Id,
    reason: Annotated[str, typer.Option(help="The reason, which is sent to every signer.")],
    if_state: IfState = None,
    warehouse: Warehouse = "default",
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Allow one breaking commit within the next hour, in an emergency."""
    output.confirm(f"Let one commit break contract {quote(contract)}?", yes)
    _run_action(warehouse, contract, "override", as_json, if_state, reason=reason)
