"""Generates a draft contract for each model of a dbt project, and lists what no contract can hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lakepact_common import addresses
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_contracts.generate import dbt_tests, documents
from lakepact_contracts.generate.dbt_manifest import DbtConstraint, DbtManifest, DbtNode
from lakepact_contracts.generate.dbt_schema import DbtSchemaBuilder
from lakepact_contracts.generate.dbt_tests import DbtArguments, DbtSql, NotTranslatableError, TranslatedRule
from lakepact_contracts.generate.documents import ContractOwner

_RELATIONS = ("model", "seed", "snapshot")
_VIEWS = ("view", "materialized_view")
_ANY_FAILURE = ("!=0", "<>0", ">0", ">=1")
_REFERENCE = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Omission:
    """Something in the project that the contracts do not enforce."""

    node: str
    what: str
    reason: str


@dataclass(frozen=True, slots=True)
class ImportedModel:
    node: str
    table: Identifier
    source: str


@dataclass
class DbtImport:
    models: list[ImportedModel] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)


def import_project(manifest: DbtManifest, ownership: ContractOwner, rebuild_window: str) -> DbtImport:
    """`ownership` overrides the project's own. `rebuild_window` is a duration, such as `1h`."""
    result = DbtImport()
    tests: dict[str, list[DbtNode]] = {}
    for node in manifest.nodes.values():
        if node.resource_type == "test":
            tests.setdefault(_tested_node(node), []).append(node)
    taken: dict[Identifier, str] = {}
    for model in sorted(manifest.nodes.values(), key=lambda node: node.unique_id):
        if model.resource_type not in _RELATIONS:
            continue
        name = _table_name(model)
        if model.config.materialized == "ephemeral":
            result.omissions.append(
                Omission(model.unique_id, "the model", "it is ephemeral, so it has no table")
            )
        elif len(name) < 2 or not all(name):
            result.omissions.append(Omission(model.unique_id, "the model", "it has no schema"))
        elif (other := taken.setdefault(fold_path(name), model.unique_id)) != model.unique_id:
            reason = f"{other} is also {format_name(name)}, in another database"
            result.omissions.append(Omission(model.unique_id, "the model", reason))
        else:
            importer = _ModelImporter(manifest, model)
            source = importer.run(tests.pop(model.unique_id, []), ownership, rebuild_window)
            result.models.append(ImportedModel(model.unique_id, name, source))
            result.omissions += importer.omissions
    for tested, remaining in sorted(tests.items()):
        reason = (
            "only models, seeds and snapshots with a table get a contract"
            if tested
            else "it is not about one model; write it as a `type: sql` rule"
        )
        result.omissions += [Omission(tested or test.unique_id, _label(test), reason) for test in remaining]
    for source_id, source_table in manifest.sources.items():
        if source_table.has_freshness:
            result.omissions.append(Omission(source_id, "the freshness check", "a source gets no contract"))
    for unit_test in manifest.unit_tests:
        result.omissions.append(Omission(unit_test, "the unit test", "it tests SQL, and not a table"))
    for disabled in manifest.disabled or {}:
        if disabled.split(".")[1:2] == [manifest.metadata.project_name] and disabled not in manifest.nodes:
            result.omissions.append(Omission(disabled, "all of it", "it is disabled"))
    return result


class _ModelImporter:
    def __init__(self, manifest: DbtManifest, model: DbtNode) -> None:
        adapter = manifest.metadata.adapter_type or ""
        self._manifest = manifest
        self._model = model
        self._sql = DbtSql(adapter)
        self._schema = DbtSchemaBuilder(model, adapter)
        self._is_view = model.config.materialized in _VIEWS
        self.omissions: list[Omission] = []

    def run(self, tests: list[DbtNode], ownership: ContractOwner, rebuild_window: str) -> str:
        model = self._model
        for column in model.columns.values():
            with self._omitting(f"the type {column.data_type} of {column.name}"):
                self._schema.add_column(column)
        for column in model.columns.values():
            for constraint in column.constraints:
                self._add_constraint(constraint, [column.name])
        for constraint in model.constraints:
            self._add_constraint(constraint, constraint.columns or [])
        for test in sorted(tests, key=lambda test: test.unique_id):
            with self._omitting(_label(test)):
                self._add_test(test)
        document = self._document(ownership, rebuild_window)
        comments = [f"Imported from the dbt {model.resource_type} {model.name}."]
        comments += [
            f"Not enforced: {omission.what}, because {omission.reason}." for omission in self.omissions
        ]
        return documents.to_yaml(document, comments)

    def _document(self, ownership: ContractOwner, rebuild_window: str) -> Json:
        model = self._model
        described = {"description": model.description, "tags": list(model.tags)}
        schema_object = {
            "physicalType": "view" if self._is_view else "table",
            **documents.without_empty(described),
            **self._schema.finish(),
        }
        own = self._ownership()
        ownership = ContractOwner(ownership.owner or own.owner, ownership.notify or own.notify)
        document = documents.new_document(_table_name(model), schema_object, ownership, self._schema.has_map)
        if model.version:
            numbers = re.fullmatch(r"\d+(\.\d+){0,2}", model.version)
            document["version"] = (
                ".".join([*model.version.split("."), "0", "0"][:3]) if numbers else model.version
            )
        if self._is_rebuilt:
            document["slaProperties"].append({"property": "rebuildWindow", "value": rebuild_window})
        if model.deprecation_date:
            document["slaProperties"].append({"property": "endOfLife", "value": model.deprecation_date})
            self._omit("the deprecation date", "a contract ends only with `lakepact contract terminate`")
        return document

    @property
    def _is_rebuilt(self) -> bool:
        """dbt replaces a table model on each run, and an incremental model or a seed on `--full-refresh`."""
        config = self._model.config
        if self._is_view or self._model.resource_type == "snapshot":
            return False
        return config.materialized not in ("incremental", "seed") or config.full_refresh is not False

    def _ownership(self) -> ContractOwner:
        model = self._model
        named = (model.meta | model.config.meta).get("owner")
        owners = [named] if isinstance(named, str) else []
        emails = list(owners)
        for group in self._manifest.groups.values():
            if group.name == model.group:
                owners += [group.owner.name or "", group.name]
                email = group.owner.email or []
                emails += [email] if isinstance(email, str) else email
        return ContractOwner(next(filter(None, owners), ""), next(filter(addresses.parse, emails), ""))

    def _add_constraint(self, constraint: DbtConstraint, names: list[str]) -> None:
        label = f"the {constraint.type} constraint" + (f" on {', '.join(names)}" if names else "")
        with self._omitting(label):
            paths = tuple(map(self._schema.resolve, names))
            if constraint.type == "check":
                rules = [TranslatedRule(failing=f"NOT {self._sql.to_duckdb(constraint.expression or '')}")]
            elif constraint.type == "foreign_key":
                raise NotTranslatableError("only a `relationships` test is imported as a foreign key")
            elif constraint.type == "not_null" and paths:
                rules = list(map(dbt_tests.not_null, paths))
            elif constraint.type == "unique" and paths:
                rules = [TranslatedRule(key=paths)]
            elif constraint.type == "primary_key" and paths:
                # `primaryKey` would also promise Iceberg's identifier fields, which dbt does not set.
                rules = [*map(dbt_tests.not_null, paths), TranslatedRule(key=paths)]
            else:
                raise NotTranslatableError("Lakepact has no rule for it")
            self._check_has_data()
            for rule in rules:
                self._schema.add_rule(rule, "", label)

    def _add_test(self, test: DbtNode) -> None:
        metadata = test.test_metadata
        if metadata is None:
            raise NotTranslatableError("it is a singular test; write it as a `type: sql` rule")
        arguments = DbtArguments(metadata.arguments, self._sql, self._schema.resolve)
        if test.config.severity.lower() != "error":
            raise NotTranslatableError("it only warns")
        if test.config.error_if.replace(" ", "") not in _ANY_FAILURE:
            raise NotTranslatableError(f"it only fails with error_if {test.config.error_if}")
        if test.config.fail_calc.replace(" ", "").lower() != "count(*)":
            raise NotTranslatableError("it has a fail_calc of its own")
        if metadata.name in ("relationships", "relationships_where"):
            self._add_relationship(test, arguments)
            return
        rule = dbt_tests.translate(metadata.namespace, metadata.name, arguments)
        filters = filter(None, (test.config.where, metadata.arguments.get("row_condition")))
        where = " AND ".join(map(self._sql.to_duckdb, filters))
        self._check_has_data()
        self._schema.add_rule(rule, where, _label(test))
        if rule.also_not_null:
            self._schema.add_rule(dbt_tests.not_null(rule.column), where, _label(test))

    def _add_relationship(self, test: DbtNode, arguments: DbtArguments) -> None:
        self._check_has_data()
        arguments.refuse("from_condition", "to_condition")
        if test.config.where:
            raise NotTranslatableError("a foreign key cannot apply to only some rows")
        others = [node for node in test.depends_on.nodes if node != self._model.unique_id]
        target = self._manifest.nodes.get(others[0]) if others else self._model
        if target is None or target.config.materialized in (*_VIEWS, "ephemeral"):
            raise NotTranslatableError("it refers to something other than a model with a table")
        reference = ".".join([*_table_name(target), str(arguments.required("field"))])
        if not _REFERENCE.fullmatch(reference):
            raise NotTranslatableError("ODCS cannot name the column that it refers to")
        self._schema.entry(arguments.column).setdefault("relationships", []).append({"to": reference})

    def _check_has_data(self) -> None:
        if self._is_view:
            raise NotTranslatableError("the model is a view, which holds no data")

    @contextmanager
    def _omitting(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotTranslatableError as reason:
            self._omit(what, str(reason))

    def _omit(self, what: str, reason: str) -> None:
        self.omissions.append(Omission(self._model.unique_id, what, reason))


def _table_name(model: DbtNode) -> Identifier:
    """dbt's database is the catalog, so it is no part of the name."""
    return (*(model.schema_name or "").split("."), model.alias or model.name)


def _tested_node(test: DbtNode) -> str:
    depends_on = test.depends_on.nodes
    return test.attached_node or (depends_on[0] if len(depends_on) == 1 else "")


def _label(test: DbtNode) -> str:
    return f"the test {test.name}"
