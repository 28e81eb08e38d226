"""`client.policies`."""

from collections.abc import Iterable, Mapping, Sequence

from lakepact.api.base import ApiGroup, as_list, parse, parse_all
from lakepact.results import DataPolicyInfo, RestrictionInfo


class PoliciesApi(ApiGroup):
    """A policy covers the columns that have one of its `tags`, and its `columns`, written as `NS.TABLE.COLUMN`."""

    def mask(
        self,
        name: str,
        *,
        tags: str | Iterable[str] = (),
        columns: str | Iterable[str] = (),
        method: str = "null",
        exempt: str | Iterable[str] = (),
    ) -> DataPolicyInfo:
        """Creates or replaces a column mask. `method` is `null`, `redact`, `hash` or `last4`."""
        return self._set(name, tags, columns, exempt, kind="mask", method=method)

    def filter(
        self,
        name: str,
        *,
        tags: str | Iterable[str] = (),
        columns: str | Iterable[str] = (),
        allow: Mapping[str, str | Iterable[str]] | None = None,
        match_user: bool = False,
        exempt: str | Iterable[str] = (),
    ) -> DataPolicyInfo:
        """Creates or replaces a row filter. `allow` gives the values whose rows each user, group or role sees."""
        values = {subject: as_list(texts) for subject, texts in (allow or {}).items()}
        return self._set(name, tags, columns, exempt, kind="filter", allow=values, match_user=match_user)

    def list(self) -> Sequence[DataPolicyInfo]:
        """Returns the warehouse's masks and row filters."""
        return parse_all(DataPolicyInfo, self._within("GET", "data-policies")["policies"])

    def delete(self, name: str) -> None:
        """Deletes a mask or a row filter."""
        self._within("DELETE", "data-policies", name)

    def explain(self, table: str, *, user: str | None = None) -> RestrictionInfo:
        """Returns what a user, or else the caller, does not see of a table."""
        return parse(RestrictionInfo, self._within("GET", "tables", table, "restriction", user=user))

    def _set(
        self,
        name: str,
        tags: str | Iterable[str],
        columns: str | Iterable[str],
        exempt: str | Iterable[str],
        **fields: object,
    ) -> DataPolicyInfo:
        body = {"name": name, "tags": as_list(tags), "columns": as_list(columns), "exempt": as_list(exempt)}
        return parse(DataPolicyInfo, self._within("POST", "data-policies", body=body | fields))
