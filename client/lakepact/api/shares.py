"""`client.shares`."""

from collections.abc import Iterable, Sequence

from lakepact.api.base import ApiGroup, as_list, parse, parse_all
from lakepact.results import ShareInfo


class SharesApi(ApiGroup):
    def create(
        self, name: str, tables: str | Iterable[str], *, expires_in: str = "30d", notify: str = ""
    ) -> ShareInfo:
        """Gives an outside party read-only access to tables and volumes. The credential is returned only once."""
        body = {"name": name, "tables": as_list(tables), "expires_in": expires_in, "notify": notify}
        return parse(ShareInfo, self._within("POST", "shares", body=body))

    def update(
        self,
        name: str,
        *,
        tables: str | Iterable[str] | None = None,
        expires_in: str | None = None,
        notify: str | None = None,
        rotate: bool = False,
    ) -> ShareInfo:
        """Changes what is given. `expires_in` is counted from now, and `rotate` replaces the credential."""
        names = None if tables is None else as_list(tables)
        body = {"tables": names, "expires_in": expires_in, "notify": notify, "rotate": rotate}
        return parse(ShareInfo, self._within("POST", "shares", name, body=body))

    def list(self) -> Sequence[ShareInfo]:
        """Returns the warehouse's shares, including those that have expired."""
        return parse_all(ShareInfo, self._within("GET", "shares")["shares"])

    def delete(self, name: str) -> None:
        """Ends a share, and removes its signatures."""
        self._within("DELETE", "shares", name)
