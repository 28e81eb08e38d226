"""Parses the top level of an ODCS document: its identity, its owner, and the table that each schema object names."""

import json
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from lakepact_common.names import Identifier, fold_path, format_name, is_readable
from lakepact_common.yaml_nodes import DocumentError, Node
from lakepact_contracts.model import Clause, Contract, Enforcement, Status, SupportChannel, UnenforcedTerm
from lakepact_contracts.parser import properties, quality, relationships, servers, sla, status
from lakepact_contracts.parser.diagnostics import Diagnostics, choice, content, dotted_name, required_text
from lakepact_contracts.parser.promises_builder import ContractScope, TablePromisesBuilder
from lakepact_contracts.parser.servers import Servers
from lakepact_contracts.support_channels import channel_address

MAX_ID_LENGTH = 255
MAX_TABLES = 1000

_ENFORCED = ("schema", "slaProperties", "id", "version", "status", "kind", "apiVersion")


def contract(root: Node, namespace: Identifier, diagnostics: Diagnostics) -> Contract:
    _check_format(root)
    identifier = version = ""
    stage: Status = "draft"
    with diagnostics.collecting():
        identifier = required_text(root["id"], "orders")
        if len(identifier) > MAX_ID_LENGTH or not is_readable(identifier):
            raise root["id"].error(f"must be at most {MAX_ID_LENGTH} printable characters")
    with diagnostics.collecting():
        version = required_text(root["version"], "1.0.0")
    with diagnostics.collecting():
        stage = status.read(root["status"], diagnostics)
    scope = _read_tables(root["schema"], namespace, servers.read(root["servers"], diagnostics), diagnostics)
    notice_period = sla.read(root, scope, diagnostics)
    name = owner = ""
    support: tuple[SupportChannel, ...] = ()
    with diagnostics.collecting("warning"):
        name, owner = root["name"].word(), _owner(root)
    with diagnostics.collecting("warning"):
        support = tuple(
            SupportChannel(entry["channel"].word(), entry["tool"].word().lower(), entry["url"].word())
            for entry in root["support"].items()
        )
        for channel in (entry for entry in support if channel_address(entry) is None):
            text = f"alerts to support channel {channel.name}"
            reason = "it is not mailto:, a Slack webhook or `tool: webhook`"
            diagnostics.clauses.append(Clause(root["support"].line, "", "", text, Enforcement.NONE, reason))
    for key in ("roles", "price"):
        if root[key]:
            term = UnenforcedTerm(key, content(root[key]), is_promise=False)
            diagnostics.unenforced(root[key], term, "information only", key)
    tables = tuple(builder.finish() for builder in scope.tables)
    clauses = tuple(sorted(diagnostics.clauses, key=lambda clause: clause.line))
    terms = tuple(dict.fromkeys(diagnostics.terms))
    return Contract(identifier, version, stage, tables, name, owner, notice_period, support, clauses, terms)


def _check_format(root: Node) -> None:
    if root["kind"].word().lower() in ("signature", "subscription", "trigger"):
        raise root["kind"].error("is not DataContract", "Use `lakepact apply FILE` for this kind.")
    required_text(root["kind"], "DataContract")
    choice(root["kind"], ["DataContract"])
    if not required_text(root["apiVersion"], "v3.1.0").lower().removeprefix("v").startswith("3"):
        raise root["apiVersion"].error(
            f"{root['apiVersion'].word()} is not supported", "Use ODCS v3.0 to v3.2."
        )


def _read_tables(
    schema: Node, namespace: Identifier, hosts: Servers, diagnostics: Diagnostics
) -> ContractScope:
    """All tables are named before any is read, since a rule may refer to a later one."""
    if len(schema.items()) > MAX_TABLES:
        raise schema.error(f"has more than {MAX_TABLES} objects", "Split the contract.")
    if not schema.items():
        diagnostics.warn(schema, "the contract has no schema, so it governs no table")
    scope = ContractScope(hosts)
    nodes: dict[Identifier, Node] = {}
    for node in schema.items():
        with diagnostics.collecting():
            name = _table_name(node, namespace, hosts, diagnostics)
            if fold_path(name) in nodes:
                raise DocumentError(node.line, f"{format_name(name)} is described twice", "Merge the two.")
            scope.add(
                TablePromisesBuilder(name, node["name"].word(), diagnostics, scope), content(node["id"])
            )
            nodes[fold_path(name)] = node
    for builder, node in zip(scope.tables, nodes.values(), strict=True):
        with diagnostics.collecting():
            diagnostics.check_keys(
                node, ("name", "physicalName", "properties", "quality"), properties.DESCRIPTIVE
            )
            builder.clause(node, (), "is not dropped or renamed")
            properties.read_all(node, builder)
            quality.read_all(node["quality"], None, builder)
    for builder in scope.tables:
        relationships.read_all(builder)
    return scope


def _table_name(node: Node, namespace: Identifier, hosts: Servers, diagnostics: Diagnostics) -> Identifier:
    source = node["physicalName"] or node["name"]
    name = hosts.without_catalog(dotted_name(source, required_text(source, "sales.orders")))
    if not namespace and len(hosts.namespaces) == 1:
        namespace = hosts.namespaces[0]
    if len(name) == 1 and not namespace:
        message = f"{name[0]!r} has no namespace{hosts.why_no_namespace()}"
        diagnostics.warn(source, message, "Write it as NS.TABLE, or apply with --namespace.")
    return name if len(name) > 1 else (*namespace, *name)


def _owner(root: Node) -> str:
    team = root["team"]
    if isinstance(team.value, str):
        return team.word()
    if isinstance(team.value, dict) and team["name"]:
        return team["name"].word()
    members = (team["members"] if isinstance(team.value, dict) else team).items()
    owners = [member["username"].word() for member in members if "owner" in member["role"].word().lower()]
    custom = root["customProperties"].items()
    owners += [entry["value"].word() for entry in custom if entry["property"].word() == "owner"]
    return owners[0] if owners else ""


def check_against_standard(root: Node, diagnostics: Diagnostics) -> None:
    """Validates the unenforced parts against the standard's JSON Schema. Failures are warnings."""
    from jsonschema import Draft201909Validator

    standard = _json_schema()
    diagnostics.check_keys(root, _ENFORCED, standard["properties"])
    for key, node in root.mapping().items():
        if key in standard["properties"] and key not in _ENFORCED:
            validator = Draft201909Validator({"$defs": standard["$defs"], **standard["properties"][key]})
            # About 40 alternatives are tried on each server, so only the start of a long list is validated.
            sample = node.plain()[:20] if isinstance(node.value, list) else node.plain()
            for error in islice(validator.iter_errors(sample), 5):
                # jsonschema quotes the offending value, and a server's settings may hold a password.
                quotes_value = error.validator not in (
                    "required",
                    "additionalProperties",
                    "unevaluatedProperties",
                )
                detail = f"{error.json_path.replace('$', key)} fails its {error.validator!r} rule"
                message = f"{key} does not follow ODCS v3.2: {detail if quotes_value else error.message}"
                diagnostics.warn(Node(None, node.line_of(iter(error.path))), message)


@cache
def _json_schema() -> dict[str, Any]:
    # Found without importing the package, whose pydantic models take longer to build than a lint takes.
    package = find_spec("open_data_contract_standard")
    assert package is not None
    assert package.origin is not None
    schema: dict[str, Any] = json.loads(Path(package.origin).with_name("schema.json").read_bytes())
    return schema
