"""Finds the groups that Entra ID leaves out of the token of a user who is in more than 200."""

import threading
from collections.abc import Callable
from urllib.parse import quote

from cachetools import TTLCache

from lakepact_common.errors import UnauthenticatedError, UnavailableError
from lakepact_common.json_types import Json

CACHE_SECONDS = 300


def has_overage(claims: Json, groups_claim: str) -> bool:
    """`_claim_names` lists the claims that are kept elsewhere (OpenID Connect Core, section 5.6.2)."""
    elsewhere = claims.get("_claim_names")
    if isinstance(elsewhere, dict) and groups_claim in elsewhere:
        return True
    return groups_claim == "groups" and claims.get("hasgroups") in (True, "true")


class GraphGroups:
    """Asks Microsoft Graph at a configured address. The one in the token may be that of a retired API."""

    def __init__(self, url: str, call: Callable[..., Json], app_token: Callable[[str], str]) -> None:
        self._url = url.rstrip("/")
        self._call = call
        self._app_token = app_token
        self._lock = threading.Lock()
        self._groups: TTLCache[str, list[str]] = TTLCache(1000, CACHE_SECONDS)

    def of(self, claims: Json) -> list[str]:
        """Returns the ids of a user's or a service principal's security groups, including indirect ones."""
        if not isinstance(object_id := claims.get("oid"), str):
            raise UnauthenticatedError(
                "The token leaves out the user's groups, and has no oid to find them by"
            )
        with self._lock:
            groups = self._groups.get(object_id)
        if groups is None:
            groups = self._call(
                "POST",
                f"{self._url}/v1.0/directoryObjects/{quote(object_id, safe='')}/getMemberGroups",
                service="Microsoft Graph",
                bearer=self._app_token(f"{self._url}/.default"),
                json={"securityEnabledOnly": True},
            ).get("value")
            if not isinstance(groups, list):
                raise UnavailableError("Microsoft Graph did not reply with a list of groups")
            with self._lock:
                self._groups[object_id] = groups
        return groups
