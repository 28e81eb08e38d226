"""The services that the management API and the console call."""

from dataclasses import dataclass

from lakepact_catalog.services.assets import AssetService
from lakepact_catalog.services.audit import AuditService
from lakepact_catalog.services.authentication import AuthenticationService
from lakepact_catalog.services.clients import ClientService
from lakepact_catalog.services.column_lineage import ColumnLineageService
from lakepact_catalog.services.contract_checks import ContractCheckService
from lakepact_catalog.services.contract_drafts import ContractDraftService
from lakepact_catalog.services.contract_lists import ContractListService
from lakepact_catalog.services.contract_queries import ContractQueryService
from lakepact_catalog.services.contracts import ContractService
from lakepact_catalog.services.data_policies import DataPolicyService
from lakepact_catalog.services.events import EventService
from lakepact_catalog.services.forms import FormService
from lakepact_catalog.services.gateways import GatewayService
from lakepact_catalog.services.governance import GovernanceService
from lakepact_catalog.services.grants import GrantService
from lakepact_catalog.services.migration_progress import MigrationProgressService
from lakepact_catalog.services.overview import OverviewService
from lakepact_catalog.services.preview import PreviewService
from lakepact_catalog.services.publishing import PublishService
from lakepact_catalog.services.recovery import RecoveryService
from lakepact_catalog.services.refusals import RefusalService
from lakepact_catalog.services.replay import ReplayService
from lakepact_catalog.services.search import SearchService
from lakepact_catalog.services.sessions import SessionService
from lakepact_catalog.services.shares import ShareService
from lakepact_catalog.services.subjects import SubjectService
from lakepact_catalog.services.table_activity import TableActivityService
from lakepact_catalog.services.tables import TableService
from lakepact_catalog.services.trino import TrinoService
from lakepact_catalog.services.usage import UsageService
from lakepact_catalog.services.warehouses import WarehouseService
from lakepact_workers.services.deliveries import DeliveryService
from lakepact_workers.services.folders.service import FolderService
from lakepact_workers.services.impact import ImpactService
from lakepact_workers.services.maintenance import MaintenanceService
from lakepact_workers.services.resources import ResourceService
from lakepact_workers.services.runs import RunService
from lakepact_workers.services.status import StatusService


@dataclass(frozen=True)
class Services:
    assets: AssetService
    audit: AuditService
    authentication: AuthenticationService
    clients: ClientService
    column_lineage: ColumnLineageService
    contract_checks: ContractCheckService
    contract_drafts: ContractDraftService
    contract_lists: ContractListService
    contract_queries: ContractQueryService
    contracts: ContractService
    data_policies: DataPolicyService
    deliveries: DeliveryService
    events: EventService
    folders: FolderService
    forms: FormService
    gateways: GatewayService
    governance: GovernanceService
    grants: GrantService
    impact: ImpactService
    maintenance: MaintenanceService
    migration_progress: MigrationProgressService
    overview: OverviewService
    preview: PreviewService
    publishing: PublishService
    recovery: RecoveryService
    refusals: RefusalService
    replay: ReplayService
    resources: ResourceService
    runs: RunService
    search: SearchService
    sessions: SessionService
    shares: ShareService
    status: StatusService
    subjects: SubjectService
    table_activity: TableActivityService
    tables: TableService
    trino: TrinoService
    usage: UsageService
    warehouses: WarehouseService
