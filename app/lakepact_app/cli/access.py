"""The commands for logging in, grants, clients and the audit trail."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Before, Data, Failure, Limit, Warehouse, Yes, echo

_OBJECT_HELP = "server, project:NAME, warehouse:NAME, namespace:NS, role:NAME, or NS.TABLE."
Privilege = Annotated[
    str, typer.Argument(help="describe, read, write, create, own, manage-contracts, impersonate or member.")
]
On = Annotated[str, typer.Option(help=_OBJECT_HELP)]
OnArgument = Annotated[str, typer.Argument(metavar="ON", help=_OBJECT_HELP)]
Locked = Annotated[str, typer.Argument(metavar="ON", help="warehouse:NAME or namespace:NS.")]
Subject = Annotated[
    str, typer.Option("--to", "--from", help="A user's name, client:NAME, group:NAME or role:NAME.")
]

top_level = output.group("")
app = output.group("Grant and explain privileges, and lock contracts.")
clients = output.group("Manage built-in clients, which log in with a secret.")


def show_secret(credential: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return output.dump(credential)
    echo("Save this secret. It will not be shown again.", err=True)
    return echo(f"export LAKEPACT_CREDENTIAL={credential['client_id']}:{credential['client_secret']}")


@top_level.command()
def login() -> None:
    """Log in through your identity provider, in a browser."""
    client = output.client()
    client.login.forget()
    settings = client.call("GET", "login")
    if not settings["identity"]:
        return echo("Authentication is off on this server, so you do not need to log in.")
    if not settings["issuer"]:
        raise Failure(
            "None of this server's issuers has a device_client_id. Set LAKEPACT_CREDENTIAL to ID:SECRET."
        )
    client.login.by_device(
        settings["issuer"],
        settings["client_id"],
        settings["scope"],
        echo,
        # An older server does not send these.
        audience=settings.get("audience"),
        client_secret=settings.get("client_secret"),
        use_id_token=settings.get("use_id_token", False),
    )
    return echo(f"You are {client.call('GET', 'whoami')['subject']}.")


@top_level.command()
def logout() -> None:
    """Delete the login that is saved on this machine."""
    output.client().login.forget()
    echo("Logged out.")


@top_level.command()
def token() -> None:
    """Print a bearer token for a query engine."""
    if not (bearer_token := output.client().token):
        raise Failure("There is no token. Run `lakepact login`, or set LAKEPACT_CREDENTIAL.")
    print(bearer_token)


@top_level.command()
def whoami(as_json: AsJson = False) -> None:
    """Show your identity, groups and roles."""
    output.record(output.client().call("GET", "whoami"), as_json)


@top_level.command()
def audit(
    actor: Annotated[str | None, typer.Option(help="Show only this actor's entries.")] = None,
    action: Annotated[
        str | None, typer.Option(help="The start of an action, such as access.denied or grant.")
    ] = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """Show the audit trail, newest first.

    It records changes, denied requests and vended credentials.
    """
    page = output.client().call("GET", "audit", actor=actor, action=action, before=before, limit=limit)
    output.records(
        page["entries"], ["id", "at", "actor", "action", "object", "detail"], as_json, "No entries."
    )


@app.command()
def grant(privilege: Privilege, on: On, to: Subject, warehouse: Warehouse = "default") -> None:
    """Grant a privilege on an object and everything in it."""
    changed = output.client(warehouse).access.grant(privilege.lower(), on=on, to=to)
    echo("Granted." if changed else "Already granted.")


@app.command()
def revoke(privilege: Privilege, on: On, to: Subject, warehouse: Warehouse = "default") -> None:
    """Revoke a grant."""
    if not output.client(warehouse).access.revoke(privilege.lower(), on=on, to=to):
        raise Failure("There is no such grant. To see where the access comes from: lakepact access explain")
    echo("Revoked.")


@app.command("list")
def list_grants(on: OnArgument, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List an object's grants, including inherited ones."""
    grants = output.client().call("GET", "grants", on=on, warehouse=warehouse)["grants"]
    output.records(grants, ["to", "privilege", "on"], as_json, "No grants.")


@app.command()
def explain(user: str, on: OnArgument, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Show a user's privileges on an object, and their source."""
    explanation = output.client().call("GET", "grants", "explain", user=user, on=on, warehouse=warehouse)
    if as_json:
        return output.dump(explanation)
    groups, roles = (", ".join(explanation[key]) or "none" for key in ("groups", "roles"))
    echo(f"{explanation['subject']}. Groups: {groups}. Roles: {roles}.")
    rows = (
        [
            entry["privilege"],
            "yes" if entry["held"] else "no",
            _reasons(entry),
        ]
        for entry in explanation["privileges"]
    )
    return output.table(["privilege", "held", "because"], rows)


def _reasons(entry: dict[str, Any]) -> list[str]:
    reasons = [f"{source['to']} has {source['privilege']} on {source['on']}" for source in entry["because"]]
    for match in entry.get("policies", ()):  # an older server does not send these
        outcome = f"could not be evaluated ({match['error']})" if match["error"] else f"{match['effect']}s it"
        reasons.append(f"policy {match['policy']} {outcome}")
    return reasons


@app.command("check-policies")
def check_policies(folder: Annotated[Path, typer.Argument(help="A directory of .cedar files.")]) -> None:
    """Validate Cedar policies, as a server does at its start."""
    from lakepact_catalog.auth.cedar_policies import CedarPolicies, read_files

    echo(f"Every policy is valid ({len(CedarPolicies(folder, read_files(folder)))}).")


@app.command("cedar-schema")
def cedar_schema() -> None:
    """Print the schema that Cedar policies are validated against."""
    from lakepact_catalog.auth.cedar_policies import schema_text

    print(schema_text(), end="")


@app.command("copy-grants")
def copy_grants(
    to: Annotated[Literal["openfga", "built-in"], typer.Option(help="The authorizer to copy them to.")],
    prune: Annotated[bool, typer.Option("--prune", help="Remove the grants that only it has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the changes, and make none.")] = False,
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Copy grants between the built-in authorizer and OpenFGA.

    It opens the database directly, and needs LAKEPACT_OPENFGA_URL. It is safe to repeat.
    """
    from dataclasses import asdict

    from lakepact_app import wiring
    from lakepact_app.settings import Settings
    from lakepact_catalog.auth.openfga import OpenFgaClient
    from lakepact_catalog.services import grant_copy

    settings = Settings.load(data=data)
    if not settings.openfga_url:
        raise Failure("Set LAKEPACT_OPENFGA_URL to the OpenFGA server to copy to or from.")
    # With issuers or administrators, assembling would turn authentication on and make grants.
    log = wiring.assemble(settings.model_copy(update={"issuers": [], "admins": ""})).log
    openfga = OpenFgaClient(settings.openfga_url, settings.openfga_token.get_secret_value())
    result = grant_copy.copy_grants(log, openfga, to, prune, dry_run)
    if as_json:
        output.dump(asdict(result))
    else:
        copy, remove = ("Would copy", "Would remove") if dry_run else ("Copied", "Removed")
        for grant in result.copied if dry_run else ():
            echo(f"{copy}: {grant}")
        for grant in result.extra:
            echo(f"{remove if prune else f'Only in {to}, and kept without --prune'}: {grant}")
        for grant in result.skipped:
            echo(f"Cannot copy: {grant}")
        echo(
            f"{copy} {output.counted(len(result.copied), 'grant')} to {to}, which had {result.present} already."
        )
    if result.skipped:
        raise typer.Exit(1)


@app.command("lock-contracts")
def lock_contracts(on: Locked, warehouse: Warehouse = "default") -> None:
    """Keep the owners of tables from weakening their contracts.

    Overriding, ending or weakening one then takes a grant of manage-contracts itself.
    """
    result = output.client(warehouse).within("POST", "contract-lock", body={"on": on})
    echo(f"The contracts in {on} are locked.")
    if not result["enforced"]:
        echo("The lock has no effect until authentication is enabled.", err=True)
    elif result["managers"]:
        echo(f"These may weaken them: {', '.join(result['managers'])}.")
    else:
        echo(f"Nobody holds manage-contracts on {on}. An administrator can grant it.")


@app.command("unlock-contracts")
def unlock_contracts(on: Locked, warehouse: Warehouse = "default") -> None:
    """Remove a contract lock. A parent's lock still applies."""
    result = output.client(warehouse).within("POST", "contract-lock", body={"on": on, "locked": False})
    state = "are still locked by a parent's lock" if result["locked"] else "are unlocked"
    echo(f"The contracts in {on} {state}.")


@clients.command()
def create(name: str, as_json: AsJson = False) -> None:
    """Create a client with no grants."""
    show_secret(output.client().call("POST", "clients", body={"name": name}), as_json)


@clients.command()
def rotate(name: str, as_json: AsJson = False) -> None:
    """Replace a client's secret and revoke its tokens."""
    show_secret(output.client().call("POST", "clients", name, "rotate"), as_json)


@clients.command("list")
def list_clients(as_json: AsJson = False) -> None:
    """List the clients."""
    output.records(
        output.client().call("GET", "clients")["clients"], ["name", "secret_set_at"], as_json, "No clients."
    )


@clients.command()
def delete(name: str, yes: Yes = False) -> None:
    """Delete a client. Its name cannot be used again."""
    output.confirm(f"Delete client {name}?", yes)
    output.client().access.delete_client(name)
    echo(f"Deleted client {name}.")
