"""The authorizer that keeps its grants in the catalog's own database."""

from collections.abc import Sequence

from sqlalchemy import Column, Connection, Index, Table, bindparam, delete, or_, select

from lakepact_catalog.auth.authorizer import GrantSource
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import IMPLIED_BY, Grant, Privilege, Securable, SecurableKind
from lakepact_common.db.engine import Database, Key, insert_new, metadata
from lakepact_common.iterables import chunks

grants = Table(
    "grants",
    metadata,
    Column("target", Key, primary_key=True),
    Column("subject", Key, primary_key=True),
    Column("privilege", Key, primary_key=True),
    Index(None, "subject", "target"),
)

_SUBJECTS = bindparam("subjects", expanding=True, type_=Key)
_MEMBERS = grants.alias("members")
_ROLES = select(_MEMBERS.c.target).where(
    _MEMBERS.c.subject.in_(_SUBJECTS), _MEMBERS.c.target > "role:", _MEMBERS.c.target < "role;"
)
_GRANTED_TARGETS = select(grants.c.target).where(
    or_(grants.c.subject.in_(_SUBJECTS), grants.c.subject.in_(_ROLES))
)
_ALLOWED_TARGETS = _GRANTED_TARGETS.where(
    grants.c.target.in_(bindparam("targets", expanding=True)),
    grants.c.privilege.in_(bindparam("privileges", expanding=True)),
)


class SqlAuthorizer:
    def __init__(self, database: Database) -> None:
        self._database = database

    def allows(self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]) -> list[bool]:
        ancestor_keys = [{ancestor.key for ancestor in target.ancestors()} for target in targets]
        parameters = {"subjects": principal.subjects, "privileges": IMPLIED_BY[privilege]}
        allowed = set[str]()
        with self._database.read() as connection:
            for keys in chunks(set[str]().union(*ancestor_keys)):
                allowed.update(
                    connection.execute(_ALLOWED_TARGETS, {**parameters, "targets": keys}).scalars()
                )
        return [not allowed.isdisjoint(keys) for keys in ancestor_keys]

    def granted_ids(self, principal: Principal, kind: SecurableKind) -> set[str]:
        query = _GRANTED_TARGETS.where(grants.c.target > f"{kind}:", grants.c.target < f"{kind};")
        with self._database.read() as connection:
            keys = connection.execute(query, {"subjects": principal.subjects}).scalars()
            return {key.partition(":")[2] for key in keys}

    def grants(self, targets: Sequence[Securable]) -> list[Grant]:
        by_key = {target.key: target for target in targets}
        result = list[Grant]()
        with self._database.read() as connection:
            for keys in chunks(by_key):
                rows = connection.execute(select(grants).where(grants.c.target.in_(keys)))
                result += [Grant(row.subject, row.privilege, by_key[row.target]) for row in rows]
        return result

    def all_grants(self) -> list[Grant]:
        """Their targets have no names and no containers."""
        with self._database.read() as connection:
            rows = connection.execute(select(grants)).all()
        result = []
        for row in rows:
            kind, _, target_id = row.target.partition(":")
            result.append(Grant(row.subject, row.privilege, Securable(kind, target_id, "")))
        return result

    def prefetch(self, targets: Sequence[Securable]) -> GrantSource:
        return _grants_on

    def check_storable(self, grant: Grant) -> None:
        pass

    def add(self, connection: Connection, grant: Grant) -> None:
        insert_new(
            connection, grants, target=grant.target.key, subject=grant.subject, privilege=grant.privilege
        )

    def remove(self, connection: Connection, grant: Grant) -> None:
        matches = (grants.c.subject == grant.subject, grants.c.privilege == grant.privilege)
        connection.execute(delete(grants).where(grants.c.target == grant.target.key, *matches))

    def remove_all(self, connection: Connection, target: Securable) -> None:
        connection.execute(delete(grants).where(grants.c.target == target.key))

    def settle(self, targets: Sequence[Securable] | None) -> None:
        pass


def _grants_on(connection: Connection, target: Securable) -> list[Grant]:
    rows = connection.execute(select(grants).where(grants.c.target == target.key))
    return [Grant(row.subject, row.privilege, target) for row in rows]
