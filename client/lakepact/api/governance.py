"""`client.governance`."""

from collections.abc import Sequence

from lakepact.api.base import ApiGroup


class GovernanceApi(ApiGroup):
    def tags(self, on: str) -> Sequence[str]:
        """Returns the tags on `namespace:NS`, `NS.TABLE` or `NS.TABLE.COLUMN`."""
        return list(self._within("GET", "tags", on=on)["tags"])

    def add_tags(self, on: str, *tags: str) -> Sequence[str]:
        """Adds tags, each a word or `KEY=VALUE`, and returns all of the object's tags."""
        return list(self._within("POST", "tags", body={"on": on, "add": tags})["tags"])

    def remove_tags(self, on: str, *tags: str) -> Sequence[str]:
        """Removes tags, and returns those that remain. Tags that come from a contract stay."""
        return list(self._within("POST", "tags", body={"on": on, "remove": tags})["tags"])

    def protect(self, on: str) -> None:
        """Prevents `warehouse:NAME`, `namespace:NS` or `NS.TABLE`, and its contents, from being dropped or moved."""
        self._within("POST", "protection", body={"on": on})

    def unprotect(self, on: str) -> None:
        """Removes an object's own protection. Protection of a parent still applies."""
        self._within("POST", "protection", body={"on": on, "protected": False})

    def lock_contracts(self, on: str) -> None:
        """Keeps owners from weakening the contracts in `warehouse:NAME` or `namespace:NS`.

        Overriding, ending or weakening one then takes a grant of `manage-contracts` itself.
        """
        self._within("POST", "contract-lock", body={"on": on})

    def unlock_contracts(self, on: str) -> None:
        """Removes an object's own contract lock. A parent's lock still applies."""
        self._within("POST", "contract-lock", body={"on": on, "locked": False})

    def set_residency(self, namespace: str, region: str | None) -> None:
        """Requires a namespace's tables to be stored in a region, such as `eu`. `None` lifts the requirement."""
        self._within("POST", "residency", body={"namespace": namespace, "region": region})
