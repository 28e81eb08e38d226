"""Who may change grants and clients, and why does someone have the access that they have?"""

from lakepact_catalog.access import administrators, people, principals
from lakepact_catalog.access.places import Place
from lakepact_catalog.access.principals import Principal
from lakepact_catalog.access.privileges import GIVEN_BY, GRANTABLE, SERVER, Grant, Privilege, Target
from lakepact_catalog.callers import CATALOG, Caller
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.errors import Exists, Invalid, Missing
from lakepact_events.log import Recording
from lakepact_events.types import Data, GrantData

FIRST_ADMIN = "admin"


def change(
    catalog: Catalog, caller: Caller, place: Place, subject: str, privilege: Privilege, add: bool
) -> bool:
    target, gate = place.target, catalog.gate
    gate.require(caller.principal, "own", place.governed_by)
    if privilege not in GRANTABLE[target.kind]:
        raise Invalid(f"On a {target.kind}, these can be granted: {', '.join(GRANTABLE[target.kind])}")
    if target.kind == "role" and subject.startswith("role:"):
        raise Invalid("A role's members are users, clients and groups, and not other roles")
    grant = Grant(subject, privilege, target)
    with catalog.log.recording() as recording:
        _check_exists(catalog, recording, place)
        if not add and place.governed_by is SERVER:
            administrators.lock(recording.connection)
            administrators.check_one_remains(recording.connection, gate, grant)
        changed = (gate.authorizer.add if add else gate.authorizer.remove)(recording.connection, grant)
        if changed:
            _emit(recording, "added" if add else "removed", caller, place, grant)
    gate.distrust()
    return changed


def explained(
    catalog: Catalog, principal: Principal, target: Target
) -> list[tuple[Privilege, bool, list[Grant]]]:
    """Each privilege, whether the authorizer says that it is held, and the grants that give it."""
    gate = catalog.gate
    own = [e for e in gate.authorizer.grants(list(target.lineage())) if gate.speaks_for(principal, e.subject)]
    return [
        (
            each,
            gate.allows(principal, each, target),
            [grant for grant in own if grant.privilege in GIVEN_BY[each]],
        )
        for each in GRANTABLE[target.kind]
    ]


def close(catalog: Catalog, admins: list[str]) -> None:
    """Ask every caller for a token from now on, and make these the server's owners."""
    with catalog.database.write() as connection:
        catalog.gate.closed.close(connection)
    for each in admins:
        change(catalog, CATALOG, Place(SERVER), principals.subject(each), "own", add=True)


def bootstrap(catalog: Catalog, secret: str | None) -> str:
    """The first administrator is a built-in client. Doing it again replaces a lost secret."""
    with catalog.log.recording() as recording:
        if not (secret and people.verified(recording.connection, FIRST_ADMIN, secret)):
            secret = people.set_secret(recording.connection, FIRST_ADMIN, catalog.now(), secret)
            _emit_client(recording, "created", CATALOG, FIRST_ADMIN)
    close(catalog, [f"client:{FIRST_ADMIN}"])
    return secret


def set_client(catalog: Catalog, caller: Caller, name: str, verb: str) -> str:
    """`verb` is created, rotated or deleted. Returns the new secret."""
    catalog.gate.require(caller.principal, "own", SERVER)
    with catalog.log.recording() as recording:
        administrators.lock(recording.connection)
        digest = people.digest(recording.connection, name)
        if verb == "created" and digest is not None:
            raise Exists(f"Client {name} exists, or did. A name is not used twice, as its grants outlive it.")
        if verb != "created" and not digest:
            raise Missing("Client", name[:200])
        _emit_client(recording, verb, caller, name)
        if verb != "deleted":
            return people.set_secret(recording.connection, name, catalog.now())
        administrators.check_one_remains(recording.connection, catalog.gate, f"client:{name}")
        people.retire(recording.connection, name, catalog.now())
        return ""


def _check_exists(catalog: Catalog, recording: Recording, place: Place) -> None:
    if place.warehouse:
        place.hold(recording.connection)
    elif place.target.kind == "project" and place.target.id not in map(
        str.lower, catalog.warehouses.projects()
    ):
        raise Missing("Project", place.target.name)


def _emit(recording: Recording, verb: str, caller: Caller, place: Place, grant: Grant) -> None:
    target = place.target
    project = target.name if target.kind == "project" else None
    data = GrantData(
        **place.about(caller), project=project, on=target.kind, to=grant.subject, privilege=grant.privilege
    )
    recording.emit(f"grant.{verb}", "access", target.name or "server", data)


def _emit_client(recording: Recording, verb: str, caller: Caller, name: str) -> None:
    recording.emit(f"client.{verb}", "access", name, Data(actor=caller.actor))
