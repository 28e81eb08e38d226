"""`client.gateway`."""

from lakepact.api.base import ApiGroup, parse
from lakepact.results import GatewayInfo, TakeOverInfo


class GatewayApi(ApiGroup):
    """For a warehouse that stands in front of an upstream catalog."""

    def status(self, *, days: int = 7, limit: int = 100) -> GatewayInfo:
        """Returns how current the mirror is, and each table's share of direct commits in the last days."""
        return parse(GatewayInfo, self._within("GET", "gateway", days=days, limit=limit))

    def poll(self) -> GatewayInfo:
        """Polls all of the upstream catalog now, and waits for that to end. A failure is in the result."""
        asked_at = None
        while not (reply := self._within("POST", "gateway", "poll", body={"asked_at": asked_at}))["done"]:
            asked_at = reply["asked_at"]
        return parse(GatewayInfo, reply)

    def take_over(self, namespace: str, *, dry_run: bool = False, force: bool = False) -> TakeOverInfo:
        """Moves a namespace's tables and views from the upstream catalog to Lakepact. A second call resumes."""
        body = {"namespace": namespace, "dry_run": dry_run, "force": force}
        moved: list[str] = []
        while True:
            reply = self._within("POST", "gateway", "take-over", body=body)
            moved += reply["moved"]
            if not reply["remaining"]:
                return parse(TakeOverInfo, reply | {"moved": moved})

    def acknowledge(self, table: str, *, reason: str) -> int:
        """Accepts the direct writes that have broken the table's contracts. Returns how many holds that ends."""
        return int(self._within("POST", "tables", table, "acknowledge", body={"reason": reason})["closed"])
