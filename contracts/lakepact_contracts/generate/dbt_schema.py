"""Builds a contract's schema object from a dbt model's columns and rules."""

import re

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_path
from lakepact_contracts import physical_types
from lakepact_contracts.generate import documents
from lakepact_contracts.generate.dbt_manifest import DbtColumn, DbtNode
from lakepact_contracts.generate.dbt_tests import NotTranslatableError, TranslatedRule
from lakepact_contracts.rules.sql_text import quote_name
from lakepact_iceberg.metadata.literals import literal

_FLOAT_IS_DOUBLE = ("bigquery", "postgres", "redshift", "snowflake")
_PLAIN_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
_QUOTED_NAME = re.compile(r'"([^"]+)"|`([^`]+)`')
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d?-\d\d?")
_TEXT_OPTIONS = {"minLength", "maxLength", "pattern"}


class DbtSchemaBuilder:
    def __init__(self, model: DbtNode, adapter: str) -> None:
        self._model = model
        self._adapter = adapter
        self._root: Json = {}
        self._properties: dict[Identifier, Json] = {}
        self._types: dict[Identifier, tuple[str, ...]] = {}
        self._declared = {column.name: _path_of(column) for column in model.columns.values()}

    @property
    def has_map(self) -> bool:
        return any(entry.get("logicalType") == "map" for entry in self._properties.values())

    def resolve(self, name: str) -> Identifier:
        """Returns the path of the column that a test or a constraint names."""
        name = name.strip()
        if quoted := _QUOTED_NAME.fullmatch(name):
            return (quoted[1] or quoted[2],)
        if name in self._declared:
            return self._declared[name]
        if not _PLAIN_NAME.fullmatch(name):
            raise NotTranslatableError("it is about an expression, and not a column")
        return tuple(name.split("."))

    def add_column(self, column: DbtColumn) -> None:
        """Raises, after adding the column, if its type has no equivalent."""
        path = _path_of(column)
        entry = self.entry(path)
        entry |= documents.without_empty({"description": column.description, "tags": list(column.tags)})
        if old_name := column.meta.get("renamedFrom"):
            entry["customProperties"] = [{"property": "renamedFrom", "value": str(old_name)}]
        if not column.data_type:
            return
        spelling = column.data_type.strip()
        if spelling.lower() == "float" and self._adapter in _FLOAT_IS_DOUBLE:
            spelling = "double"
        if (parsed := physical_types.parse(spelling)) is None:
            raise NotTranslatableError("Iceberg has no such type, so any type is accepted")
        logical_types = set(map(documents.logical_type, parsed.types))
        if logical_types == {"integer", "number"}:
            logical_types = {"number"}
        if len(logical_types) == 1 and (logical_type := logical_types.pop()):
            entry["logicalType"] = logical_type
        # Without an enforced contract, dbt never compares the type with the table's, so only its kind is promised.
        if self._model.config.contract.enforced or "logicalType" not in entry:
            entry["physicalType"] = spelling
        self._types[fold_path(path)] = parsed.types

    def entry(self, path: Identifier) -> Json:
        """Returns a column's property, which is added if the model does not document it."""
        if not path:
            return self._root
        key = fold_path(path)
        if key not in self._properties:
            self._properties[key] = {"name": path[-1]}
            self.entry(path[:-1]).setdefault("properties", []).append(self._properties[key])
        return self._properties[key]

    def add_rule(self, rule: TranslatedRule, where: str, description: str) -> None:
        """A rule with a filter becomes a SQL rule, which is checked after the commit and so refuses none."""
        self._check_dates(rule)
        if not where and self._add_as_keys(rule):
            return
        if rule.key:
            columns = list(map(quote_name, rule.key))
            conditions = [*filter(None, [where]), *(f"{column} IS NOT NULL" for column in columns)]
            rows = f"FROM {{object}} WHERE {' AND '.join(conditions)} GROUP BY {', '.join(columns)}"
            query = f"SELECT count(*) FROM (SELECT 1 {rows} HAVING count(*) > 1)"
        elif rule.failing:
            condition = f"{where} AND ({rule.failing})" if where else rule.failing
            query = f"SELECT count(*) FROM {{object}} WHERE {condition}"
        else:
            raise NotTranslatableError("a contract cannot apply this rule to only some rows")
        self.add_check((), {"type": "sql", "description": description, "query": query, "mustBe": 0})

    def add_check(self, path: Identifier, check: Json) -> None:
        checks = self.entry(path).setdefault("quality", [])
        if check not in checks:
            checks.append(check)

    def finish(self) -> Json:
        return {key: self._root[key] for key in ("properties", "quality") if key in self._root}

    def _check_dates(self, rule: TranslatedRule) -> None:
        """Engines disagree on which day `01/02/2024` is, so only dbt's own engine can say what such a test means."""
        types = self._types.get(fold_path(rule.column), ())
        if not any(iceberg_type.startswith(("date", "timestamp")) for iceberg_type in types):
            return
        for value in rule.literals:
            if isinstance(value, str) and not _ISO_DATE.match(value):
                raise NotTranslatableError(f"its value {value!r} is not a date in the form YYYY-MM-DD")

    def _add_as_keys(self, rule: TranslatedRule) -> bool:
        if rule.key:
            return self._add_key(rule.key)
        if rule.required:
            self.entry(rule.column)["required"] = True
            return True
        if rule.options:
            return self._add_options(rule.column, rule.options)
        values = rule.quality.get("arguments", {}).get("validValues", [])
        if rule.quality and self._can_hold(rule.column, values):
            self.add_check(rule.column, rule.quality)
            return True
        return False

    def _add_key(self, key: tuple[Identifier, ...]) -> bool:
        entries = list(map(self.entry, key))
        if len(key) == 1:
            entries[0]["unique"] = True
        elif all(len(path) == 1 for path in key):
            names = {"properties": [entry["name"] for entry in entries]}
            self.add_check((), {"metric": "duplicateValues", "arguments": names, "mustBe": 0})
        else:
            return False
        return True

    def _add_options(self, path: Identifier, options: Json) -> bool:
        entry = self.entry(path)
        is_about_text = options.keys() <= _TEXT_OPTIONS
        types = self._types.get(fold_path(path))
        if types is None:  # the rule itself implies the kind of value
            implied = "string" if is_about_text else "number"
            has_text_limit = not is_about_text and any(isinstance(limit, str) for limit in options.values())
            fits = not has_text_limit and entry.setdefault("logicalType", implied) == implied
        elif is_about_text:
            fits = types == ("string",)
        else:
            fits = "string" not in types and self._can_hold(path, list(options.values()))
        existing = entry.get("logicalTypeOptions", {})
        if not fits or any(existing.get(key, value) != value for key, value in options.items()):
            return False
        entry["logicalTypeOptions"] = existing | options
        return True

    def _can_hold(self, path: Identifier, values: list[object]) -> bool:
        try:
            for iceberg_type in self._types.get(fold_path(path), ())[:1]:
                for value in values:
                    literal(str(value), iceberg_type)
        except ValueError:
            return False
        return True


def _path_of(column: DbtColumn) -> Identifier:
    """dbt names a struct's member with a dot, unless the name is quoted."""
    if quoted := _QUOTED_NAME.fullmatch(column.name):
        return (quoted[1] or quoted[2],)
    if not column.quote and _PLAIN_NAME.fullmatch(column.name):
        return tuple(column.name.split("."))
    return (column.name,)
