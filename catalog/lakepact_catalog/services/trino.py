"""Answers the queries of Trino's OPA access control from the catalog's grants, masks and row filters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, Field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import principals, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.data_policies import Restriction, RowFilter
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER, Privilege, Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services import trino_policies
from lakepact_common.errors import NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.models import ResponseModel
from lakepact_common.names import Identifier
from lakepact_contracts import versioned_names

_ALWAYS_ALLOWED = {"ExecuteQuery", "SetSystemSessionProperty", "SetCatalogSessionProperty"}
_ON_FUNCTIONS = {"ExecuteFunction", "CreateViewWithExecuteFunction", "FilterFunctions", "ShowFunctions"}
_ON_USERS = {"ViewQueryOwnedBy", "FilterViewQueryOwnedBy", "KillQueryOwnedBy", "ImpersonateUser"}
_NEED_VISIBILITY = {
    "AccessCatalog",
    "FilterCatalogs",
    "ShowSchemas",
    "FilterSchemas",
    "ShowCreateSchema",
    "ShowTables",
}
_OPERATIONS: dict[Privilege, str] = {
    "describe": "FilterTables ShowColumns FilterColumns ShowCreateTable",
    "read": "SelectFromColumns",
    "write": "InsertIntoTable DeleteFromTable TruncateTable UpdateTableColumns AddColumn AlterColumn DropColumn "
    "RenameColumn SetTableProperties SetTableComment SetViewComment SetColumnComment ExecuteTableProcedure "
    "RefreshMaterializedView SetMaterializedViewProperties",
    "create": "CreateSchema CreateTable CreateView CreateMaterializedView",
    # A view runs with its creator's privileges, so selecting for one passes the table on.
    "own": "DropSchema DropTable DropView DropMaterializedView RenameTable RenameView RenameMaterializedView "
    "CreateViewWithSelectFromColumns",
}
_PRIVILEGES = {
    operation: privilege for privilege, names in _OPERATIONS.items() for operation in names.split()
}
_SELECTING = {"SelectFromColumns", "CreateViewWithSelectFromColumns"}
_THROUGH_VERSIONED_NAMES = {*_OPERATIONS["describe"].split(), *_SELECTING}
_NO_ROWS = Restriction((), {}, (RowFilter(),))
_METADATA_TABLES = set(
    "data history snapshots manifests all_manifests partitions files entries all_entries properties refs "
    "metadata_log_entries".split()
)


class OpaIdentity(BaseModel):
    user: str
    groups: list[str] = Field(default=[], max_length=1000)


class OpaContext(BaseModel):
    identity: OpaIdentity


class OpaAction(BaseModel):
    operation: str
    resource: dict[str, Any] = {}
    destination: dict[str, Any] | None = Field(default=None, alias="targetResource")
    candidates: list[dict[str, Any]] = Field(default=[], alias="filterResources")


class OpaInput(BaseModel):
    context: OpaContext
    action: OpaAction


class OpaRequest(BaseModel):
    input: OpaInput


class OpaDecision(ResponseModel):
    result: bool


class OpaBatchDecision(ResponseModel):
    result: list[int]
    """The indices of the resources, or of a table's columns, that are allowed."""


class OpaExpression(ResponseModel):
    expression: str


class OpaRowFilters(ResponseModel):
    result: list[OpaExpression]


class OpaColumnMask(ResponseModel):
    index: int
    view_expression: OpaExpression = Field(serialization_alias="viewExpression")


class OpaColumnMasks(ResponseModel):
    result: list[OpaColumnMask]


@dataclass(frozen=True, slots=True)
class TrinoCatalogs:
    warehouses: Mapping[str, str]  # by Trino's name for the catalog, where the two differ
    allow_others: bool  # whether to allow everything in catalogs that are not warehouses
    applies_policies: bool  # whether this Trino also asks for masks and row filters


@dataclass(frozen=True)
class TrinoService:
    """The caller is Trino's own client, which needs `impersonate`. The decision is about the user in the request."""

    access: AccessControl
    resolver: NameResolver

    def allow(self, caller: Caller, request: OpaRequest, catalogs: TrinoCatalogs) -> OpaDecision:
        action = request.input.action
        check = self._check(caller, request, catalogs)
        (is_allowed,) = check.decide([action.resource])
        if is_allowed and action.operation in _SELECTING:
            is_allowed = check.policies_allow(action.resource)
        if is_allowed and action.destination:
            (is_allowed,) = replace(check, operation="CreateTable").decide([action.destination])
        return OpaDecision(result=is_allowed)

    def allow_batch(self, caller: Caller, request: OpaRequest, catalogs: TrinoCatalogs) -> OpaBatchDecision:
        action = request.input.action
        decisions = self._check(caller, request, catalogs).decide(action.candidates)
        # The table's decision holds for each column.
        if action.operation == "FilterColumns" and len(decisions) == 1:
            table = action.candidates[0].get("table")
            columns = table.get("columns") if isinstance(table, dict) else None
            decisions *= len(columns) if isinstance(columns, list) else 0
        return OpaBatchDecision(result=[index for index, is_allowed in enumerate(decisions) if is_allowed])

    def row_filters(self, caller: Caller, request: OpaRequest, catalogs: TrinoCatalogs) -> OpaRowFilters:
        restriction = self._check(caller, request, catalogs).restriction(
            _names(request.input.action.resource)
        )
        expressions = map(trino_policies.row_filter, restriction.filters if restriction else ())
        return OpaRowFilters(result=[OpaExpression(expression=text) for text in expressions])

    def column_masks(self, caller: Caller, request: OpaRequest, catalogs: TrinoCatalogs) -> OpaColumnMasks:
        check = self._check(caller, request, catalogs)
        restrictions: dict[tuple[str | None, ...], Restriction | None] = {}
        masks = []
        for index, names in enumerate(map(_names, request.input.action.candidates)):
            table = (_catalog(names), names.get("schemaName"), names.get("tableName"))
            if table not in restrictions:
                restrictions[table] = check.restriction(names)
            column = names.get("columnName", "")
            if (restriction := restrictions[table]) and (method := restriction.mask_of(column)):
                expression = OpaExpression(expression=trino_policies.mask(column, method))
                masks.append(OpaColumnMask(index=index, view_expression=expression))
        return OpaColumnMasks(result=masks)

    def _check(self, caller: Caller, request: OpaRequest, catalogs: TrinoCatalogs) -> "_OperationCheck":
        self.access.require(caller.principal, "impersonate", SERVER)
        identity = request.input.context.identity
        known = self.access.last_known_principal(principals.parse_subject(f"user:{identity.user}"))
        user_groups = {*known.groups, *filter(str.isprintable, identity.groups)}
        user = Principal(known.subject, tuple(sorted(user_groups)))
        return _OperationCheck(self.access, self.resolver, catalogs, user, request.input.action.operation)


@dataclass(frozen=True)
class _OperationCheck:
    access: AccessControl
    resolver: NameResolver
    catalogs: TrinoCatalogs
    user: Principal
    operation: str

    def decide(self, resources: list[Json]) -> list[bool]:
        """An operation that is not listed in this module is allowed to administrators only."""
        is_admin = self.access.allows(self.user, "own", SERVER)
        names = list(map(_names, resources))
        decisions = list(map(self._decide_without_grants, names))
        if is_admin:
            # A Cedar policy may forbid an administrator some tables. A procedure may touch any of them.
            has_everything = self.access.covers(self.user, "own", SERVER)
            decisions = [
                True if has_everything or not self._warehouse(_catalog(name) or "") else decision
                for name, decision in zip(names, decisions, strict=True)
            ]
        securables = [
            self._securable(name) for name, decision in zip(names, decisions, strict=True) if decision is None
        ]
        if self.operation in _NEED_VISIBILITY:
            by_grants = iter(self.access.can_see(self.user, securables))
        else:
            by_grants = iter(
                self.access.allows_each(self.user, _PRIVILEGES[self.operation], securables)
                if securables
                else []
            )
        return [next(by_grants) if decision is None else decision for decision in decisions]

    def policies_allow(self, resource: Json) -> bool:
        """Metadata tables and hidden columns show bounds and partition values, which no mask reaches."""
        names = _names(resource)
        if self.restriction(names) is None:
            return True
        columns = resource["table"].get("columns") if "table" in resource else None
        has_hidden = isinstance(columns, list) and any(str(column).startswith("$") for column in columns)
        is_metadata = _table_name(names)[-1] != names["tableName"]
        return self.catalogs.applies_policies and not (has_hidden or is_metadata)

    def restriction(self, names: dict[str, str]) -> Restriction | None:
        warehouse = self._warehouse(_catalog(names) or "")
        if warehouse is None or not (names.get("schemaName") and names.get("tableName")):
            return None
        restrictions = self.resolver.restrictions
        if names["schemaName"] == "information_schema" or not restrictions.may_bind(self.user, warehouse):
            return None
        name = _table_name(names)
        record, versioned = self.resolver.unchecked(warehouse, name)
        if record:
            restriction = restrictions.on(self.user, warehouse, record, versioned)
            return _NO_ROWS if restriction and name[-1] != names["tableName"] else restriction
        # Trino has loaded a table under this name, so it has been renamed or dropped since.
        may_be_bound = restrictions.binding(
            self.user, warehouse, privileges.table(warehouse.securable, name, None)
        )
        return _NO_ROWS if may_be_bound else None

    def _decide_without_grants(self, names: dict[str, str]) -> bool | None:
        operation = self.operation
        if operation in _ALWAYS_ALLOWED:
            return True
        if operation in _ON_USERS:
            return names.get("user") == self.user.name
        catalog = _catalog(names)
        only_reads = operation in _NEED_VISIBILITY or _PRIVILEGES.get(operation) in ("describe", "read")
        if catalog == "system":  # Trino filters what its own tables show by asking again
            return only_reads or operation in _ON_FUNCTIONS
        if catalog is None:
            return False
        if self._warehouse(catalog) is None:
            return self.catalogs.allow_others and catalog not in self.catalogs.warehouses
        if names.get("schemaName") == "information_schema":
            return only_reads
        return None if operation in _NEED_VISIBILITY or operation in _PRIVILEGES else False

    def _warehouse(self, catalog: str) -> Warehouse | None:
        try:
            return self.resolver.warehouses.find(self.catalogs.warehouses.get(catalog, catalog))
        except NotFoundError:
            return None

    def _securable(self, names: dict[str, str]) -> Securable:
        warehouse = self._warehouse(_catalog(names) or "")
        assert warehouse is not None
        namespace = tuple(names["schemaName"].split(".")) if names.get("schemaName") else ()
        table = names.get("tableName")
        if not table or _PRIVILEGES.get(self.operation) == "create":
            return privileges.namespace(warehouse.securable, namespace)
        name = _table_name(names)
        (securable,) = self.access.table_securables(warehouse, [name])
        versioned = versioned_names.split(name)
        if versioned and not securable.id and self.operation in _THROUGH_VERSIONED_NAMES:
            (securable,) = self.access.table_securables(warehouse, [versioned[0]])
        return securable


def _table_name(names: dict[str, str]) -> Identifier:
    """For a metadata table, it returns the name of the table that it describes."""
    base, _, suffix = names["tableName"].rpartition("$")
    table = base if base and suffix in _METADATA_TABLES else names["tableName"]
    return (*(names["schemaName"].split(".") if names.get("schemaName") else ()), table)


def _names(resource: Json) -> dict[str, str]:
    """A resource has one of these keys, and may have a function beside its table."""
    for key in ("table", "column", "schema", "catalog", "function", "user"):
        if isinstance(fields := resource.get(key), dict):
            return {name: value for name, value in fields.items() if isinstance(value, str)}
    return {}


def _catalog(names: dict[str, str]) -> str | None:
    return names.get("catalogName", names.get("name"))
