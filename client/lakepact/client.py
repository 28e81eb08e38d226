"""The client for the management API."""

from lakepact.api.access import AccessApi
from lakepact.api.assets import AssetsApi
from lakepact.api.contracts import ContractsApi
from lakepact.api.events import EventsApi
from lakepact.api.folders import FoldersApi
from lakepact.api.gateway import GatewayApi
from lakepact.api.governance import GovernanceApi
from lakepact.api.maintenance import MaintenanceApi
from lakepact.api.policies import PoliciesApi
from lakepact.api.refusals import RefusalsApi
from lakepact.api.runs import RunsApi, TriggersApi
from lakepact.api.server import ServerApi
from lakepact.api.shares import SharesApi
from lakepact.api.subscriptions import DeliveriesApi, SubscriptionsApi
from lakepact.api.tables import TablesApi
from lakepact.api.warehouses import ProjectsApi, WarehousesApi
from lakepact.transport import Transport


class Client(Transport):
    """A client for Lakepact's management API.

    Its typed methods are grouped by subject, as in `client.contracts.sign(...)`. They raise `LakepactError`.
    For a route without a typed method, use `call` or `within`.
    """

    @property
    def access(self) -> AccessApi:
        """Grants, built-in clients and the audit trail."""
        return AccessApi(self)

    @property
    def assets(self) -> AssetsApi:
        """Generic tables and volumes."""
        return AssetsApi(self)

    @property
    def contracts(self) -> ContractsApi:
        """Contracts and their signatures."""
        return ContractsApi(self)

    @property
    def deliveries(self) -> DeliveriesApi:
        """Alert and trigger deliveries."""
        return DeliveriesApi(self)

    @property
    def events(self) -> EventsApi:
        """The event log."""
        return EventsApi(self)

    @property
    def folders(self) -> FoldersApi:
        """Folders of contracts, signatures, subscriptions and triggers."""
        return FoldersApi(self)

    @property
    def gateway(self) -> GatewayApi:
        """The upstream catalog that the warehouse stands in front of."""
        return GatewayApi(self)

    @property
    def governance(self) -> GovernanceApi:
        """Tags, drop protection and data residency."""
        return GovernanceApi(self)

    @property
    def maintenance(self) -> MaintenanceApi:
        """Compaction, cleanup and table health."""
        return MaintenanceApi(self)

    @property
    def policies(self) -> PoliciesApi:
        """Column masks and row filters."""
        return PoliciesApi(self)

    @property
    def projects(self) -> ProjectsApi:
        """Groups of warehouses."""
        return ProjectsApi(self)

    @property
    def refusals(self) -> RefusalsApi:
        """Refused commits and their failing rows."""
        return RefusalsApi(self)

    @property
    def runs(self) -> RunsApi:
        """Runs and the snapshots that they pin."""
        return RunsApi(self)

    @property
    def server(self) -> ServerApi:
        """The server's status and system tables."""
        return ServerApi(self)

    @property
    def shares(self) -> SharesApi:
        """Read-only access for outside parties."""
        return SharesApi(self)

    @property
    def subscriptions(self) -> SubscriptionsApi:
        """Subscriptions, which send events as alerts."""
        return SubscriptionsApi(self)

    @property
    def tables(self) -> TablesApi:
        """Table search, usage, history and recovery."""
        return TablesApi(self)

    @property
    def triggers(self) -> TriggersApi:
        """Triggers, which request retraining."""
        return TriggersApi(self)

    @property
    def warehouses(self) -> WarehousesApi:
        """Warehouses and their storage options."""
        return WarehousesApi(self)
