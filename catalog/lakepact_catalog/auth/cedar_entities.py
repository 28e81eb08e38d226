"""Describes principals and securables as the entities of `lakepact.cedarschema`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from lakepact_catalog.model import principals, privileges, table_ids
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.store import contracts, dropped_tables, tables, tags
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, format_name


def principal_entity(principal: Principal, roles: Iterable[str]) -> Json:
    kind, _, name = principal.subject.partition(":")
    if kind not in (*principals.KINDS, "share"):
        kind = "user"
        name = principal.subject
    parents = [{"type": "Group", "id": group} for group in principal.groups]
    parents += [{"type": "Role", "id": role} for role in roles]
    return {"uid": {"type": kind.title(), "id": name}, "attrs": {"name": name}, "parents": parents}


def resource_entities(
    connection: Connection, targets: Sequence[Securable], denying_tags: frozenset[str]
) -> list[list[Json]]:
    """Returns, for each target, every entity that it is judged as.

    A table may be asked about under a name that it no longer has, or as its quarantine or an old version. It is then
    also judged as the table itself, under its present name.
    """
    wanted = {table_id for target in targets for table_id in _judged_as(target)}
    live = {record.id: record.name for ids in chunks(wanted) for record in tables.by_ids(connection, ids)}
    aliases = _with_present_names(connection, targets, live)
    keys = {ancestor.key for group in aliases for alias in group for ancestor in alias.ancestors()}
    tagged = tags.by_securable(connection, keys)
    if denying_tags:  # a worker stores a contract's tags later, and a denial cannot wait for that
        for table_id, tag in _contract_tags(connection, live):
            if fold_case(tag.tag) in denying_tags:
                tagged.setdefault(f"table:{table_id}", []).append(tag)
    return [[_entity(alias, tagged) for alias in group] for group in aliases]


def _judged_as(target: Securable) -> list[str]:
    return table_ids.lineage(target.id) if target.kind == "table" and target.id else []


def _contract_tags(connection: Connection, names: Mapping[str, Identifier]) -> Iterator[tuple[str, tags.Tag]]:
    """Yields each tag with its table's id. A policy cannot ask which column has a tag, so no metadata is read."""
    for table_id, governing in contracts.governing_each(connection, names).items():
        for stored in governing:
            for version in stored.state.contracts:
                if promises := version.table(names[table_id]):
                    yield from ((table_id, tags.Tag(format_name(path), tag)) for path, tag in promises.tags)


def _with_present_names(
    connection: Connection, targets: Sequence[Securable], live: Mapping[str, Identifier]
) -> list[list[Securable]]:
    missing = {table_id for target in targets for table_id in _judged_as(target)} - live.keys()
    dropped = {
        table.record.id: table.record.name
        for ids in chunks(missing)
        for table in dropped_tables.by_ids(connection, ids)
    }
    groups = []
    for target in targets:
        aliases = [target]
        warehouse = _warehouse(target)
        for table_id in _judged_as(target):
            if table_id in live and warehouse:
                aliases.append(privileges.table(warehouse, live[table_id], table_id))
            elif table_id in dropped:
                # Its containers' names may have been reused, so it keeps those of the target.
                aliases.append(replace(target, id=table_id, name=format_name(dropped[table_id])))
        groups.append(list(dict.fromkeys(aliases)))
    return groups


def _entity(target: Securable, tagged: dict[str, list[tags.Tag]]) -> Json:
    inherited = [tag for ancestor in target.ancestors() for tag in tagged.get(ancestor.key, ())]
    return {
        "uid": _uid(target),
        "attrs": {
            "name": fold_case(target.name),
            "tags": list({fold_case(tag.tag) for tag in inherited if not tag.column}),
            "columnTags": list({fold_case(tag.tag) for tag in inherited if tag.column}),
        },
        "parents": list(map(_uid, _containers(target))),
    }


def _containers(target: Securable) -> Iterator[Securable]:
    return (
        ancestor for ancestor in target.ancestors() if ancestor is not target and ancestor.kind != "table"
    )


def _warehouse(target: Securable) -> Securable | None:
    return next((ancestor for ancestor in target.ancestors() if ancestor.kind == "warehouse"), None)


def _uid(target: Securable) -> Json:
    name = target.name or target.id
    if target.kind in ("namespace", "table"):
        warehouse = _warehouse(target)  # the system tables belong to none
        name = f"{warehouse.name if warehouse else ''}/{name}"
    return {"type": target.kind.title(), "id": fold_case(name)}
