"""Builds every part of a server or a worker, and gives each the parts that it uses."""

import re
from collections.abc import Callable
from functools import partial

from lakepact_app.services import Services
from lakepact_app.settings import Settings
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.authorizer import Authorizer
from lakepact_catalog.auth.cedar_access import CedarAccessControl
from lakepact_catalog.auth.event_visibility import EventVisibility
from lakepact_catalog.auth.openfga import OpenFgaClient
from lakepact_catalog.auth.queued_authorizer import QueuedAuthorizer
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.restrictions import Restrictions
from lakepact_catalog.auth.sql_authorizer import SqlAuthorizer
from lakepact_catalog.auth.storage_access import StorageDelegation
from lakepact_catalog.auth.tokens import TokenAuthority
from lakepact_catalog.commit.enforcement import ContractEnforcer
from lakepact_catalog.commit.gateway.forwarder import Forwarder
from lakepact_catalog.commit.gateway.gateway import Gateway
from lakepact_catalog.commit.gateway.namespace_mirror import NamespaceMirror
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.gateway.table_mirror import TableMirror
from lakepact_catalog.commit.locks import TableLocks
from lakepact_catalog.commit.native_backend import NativeBackend
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.rest.routing import IcebergServices
from lakepact_catalog.services.assets import AssetService
from lakepact_catalog.services.audit import AuditService
from lakepact_catalog.services.authentication import AuthenticationService
from lakepact_catalog.services.clients import ClientService
from lakepact_catalog.services.column_lineage import ColumnLineageService
from lakepact_catalog.services.contract_checks import ContractCheckService
from lakepact_catalog.services.contract_drafts import ContractDraftService
from lakepact_catalog.services.contract_lists import ContractListService
from lakepact_catalog.services.contract_queries import ContractQueryService
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contracts import ContractService
from lakepact_catalog.services.data_policies import DataPolicyService
from lakepact_catalog.services.events import EventService
from lakepact_catalog.services.forms import FormService
from lakepact_catalog.services.gateways import GatewayService
from lakepact_catalog.services.governance import GovernanceService
from lakepact_catalog.services.grants import GrantService
from lakepact_catalog.services.idempotency import IdempotencyService
from lakepact_catalog.services.migration_progress import MigrationProgressService
from lakepact_catalog.services.monitoring import ContractMonitor
from lakepact_catalog.services.namespaces import NamespaceService
from lakepact_catalog.services.overview import OverviewService
from lakepact_catalog.services.poller import Poller
from lakepact_catalog.services.preview import PreviewService
from lakepact_catalog.services.publishing import PublishService
from lakepact_catalog.services.purge import Purger
from lakepact_catalog.services.recovery import RecoveryService
from lakepact_catalog.services.refusals import RefusalService
from lakepact_catalog.services.replay import ReplayService
from lakepact_catalog.services.rule_inputs import RuleInputs
from lakepact_catalog.services.scan_planning import ScanPlanningService
from lakepact_catalog.services.search import SearchService
from lakepact_catalog.services.sessions import SessionService
from lakepact_catalog.services.shares import ShareService
from lakepact_catalog.services.subjects import SubjectService
from lakepact_catalog.services.table_activity import TableActivityService
from lakepact_catalog.services.table_storage import TableStorageService
from lakepact_catalog.services.tables import TableService
from lakepact_catalog.services.trino import TrinoService
from lakepact_catalog.services.usage import UsageService
from lakepact_catalog.services.view_monitoring import ViewMonitor
from lakepact_catalog.services.warehouses import WarehouseService
from lakepact_catalog.spark.connect import SparkServer
from lakepact_catalog.store.file_counts import StoredCounts
from lakepact_catalog.store.table_versions import VersionFiles
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_catalog.upstream.links import UpstreamLinks
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.db.engine import Database
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import ConfigurationError
from lakepact_common.vault import Vault, VaultLogin
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import QueryLimits
from lakepact_events.outbox.feed import Feed
from lakepact_events.outbox.log import EventLog
from lakepact_events.outbox.relay import Relay
from lakepact_workers.delivery import deliveries
from lakepact_workers.delivery.deliveries import Deliverer
from lakepact_workers.delivery.egress_policy import EgressPolicy
from lakepact_workers.delivery.http_client import GuardedClient
from lakepact_workers.delivery.senders import Sender
from lakepact_workers.handlers import (
    alerts,
    indexing,
    notice_timers,
    pin_expiry,
    rebuild_timers,
    share_notices,
    slo_checks,
    system_tables,
    triggers,
    view_checks,
)
from lakepact_workers.handlers.alerts import AlertHandler
from lakepact_workers.handlers.indexing import SearchIndexer
from lakepact_workers.handlers.pin_expiry import PinExpiry
from lakepact_workers.handlers.share_notices import ShareNotifier
from lakepact_workers.handlers.slo_checks import SloChecker
from lakepact_workers.handlers.system_rows import SystemRows
from lakepact_workers.handlers.system_tables import SystemTableWriter
from lakepact_workers.handlers.trigger_inputs import RewriteMeter
from lakepact_workers.handlers.triggers import TriggerRunner
from lakepact_workers.maintenance import quarantines, scheduler, tasks
from lakepact_workers.maintenance.quarantines import QuarantineKeeper
from lakepact_workers.maintenance.scheduler import MaintenanceScheduler
from lakepact_workers.maintenance.tasks import MaintenanceRunner
from lakepact_workers.queue.batch import EventHandler
from lakepact_workers.queue.jobs import JobHandler
from lakepact_workers.runs import RunRecorder
from lakepact_workers.runtime.consumers import LogConsumer, Worker
from lakepact_workers.runtime.dispatcher import Dispatcher
from lakepact_workers.runtime.job_runner import JobExecutor
from lakepact_workers.services.deliveries import DeliveryService
from lakepact_workers.services.folders.service import FolderService
from lakepact_workers.services.impact import ImpactService
from lakepact_workers.services.maintenance import MaintenanceService
from lakepact_workers.services.resources import ResourceService
from lakepact_workers.services.runs import RunService
from lakepact_workers.services.status import StatusService


class Container:
    def __init__(self, settings: Settings, log: EventLog) -> None:
        self.settings = settings
        self.log = log
        self.database = log.database
        self.urls = ConsoleUrls(settings.public_url)
        self.vault = open_vault(settings, log.clock)
        self.cipher = SecretCipher(settings.secret_keys(), settings.secrets_dir, self.vault)

        self.access = _access_control(settings, log)
        self.warehouses = WarehouseStore(self.database, self.cipher)
        self.tables = TableStore(self.database, settings.cache_mib << 20, self.access.auth_enabled, log.clock)
        self.usage = UsageRecorder(self.database)
        self.visibility = EventVisibility(self.database, self.access, self.warehouses)
        self.delegation = StorageDelegation(log, self.access)
        self.restrictions = Restrictions(log, self.access, self.tables)

        self.checker = DataChecker(
            int(settings.check_mib * 2**20),
            settings.check_time,
            QueryLimits(settings.query_time, settings.query_mib << 20),
            StoredCounts(log),
        )
        self.rule_inputs = RuleInputs(self.access, self.tables, self.checker, self.restrictions)
        self.spark = _spark(settings)
        self.locks = TableLocks()
        enforcer = ContractEnforcer(self.checker)
        backend = NativeBackend(settings.drop_grace)
        self.gateway = self._gateway(enforcer, backend)
        self.resolver = NameResolver(
            self.database,
            self.access,
            self.warehouses,
            self.tables,
            self.restrictions,
            self.gateway.refresh_if_available,
        )
        self.poller = Poller(log, self.warehouses, self.gateway.reconciler)
        self.pipeline = CommitPipeline(
            log,
            self.access,
            self.tables,
            enforcer,
            backend,
            self.gateway,
            self.locks,
            self.usage,
            self.urls,
        )
        self.purger = Purger(log, self.access, self.warehouses, self.gateway.reconciler)
        self.refusals = RefusalService(
            log,
            self.access,
            self.resolver,
            self.warehouses,
            self.visibility,
            min(settings.refused_rows_retention, settings.refusal_retention),
        )
        self.contract_reader = ContractReader(log, self.access)
        self.namespaces = NamespaceService(
            log, self.access, self.resolver, self.gateway.namespaces, self.gateway.reconciler
        )
        self.grants = GrantService(log, self.access, self.resolver)
        self.clients = ClientService(log, self.access, self.grants)

        egress = EgressPolicy(filter(None, re.split(r"[,\s]+", settings.webhook_allow)))
        self.sender = Sender(
            self.database,
            self.access,
            GuardedClient(egress, settings.webhook_timeout),
            settings.smtp_url.get_secret_value(),
            settings.webhook_secret.get_secret_value(),
            self.urls,
        )
        self.alerts = AlertHandler(log, self.cipher, self.visibility, settings.alert_window)
        self.share_notifier = ShareNotifier(log, self.cipher)
        self.runs = RunRecorder(log, self.pipeline, self.restrictions)
        self.triggers = TriggerRunner(
            log, self.access, self.tables, self.runs, RewriteMeter(self.tables, self.checker)
        )
        self.maintenance = MaintenanceRunner(log, self.tables, self.pipeline, self.spark)
        self.system_tables = SystemTableWriter(
            log,
            self.warehouses,
            self.namespaces,
            self.tables,
            self.pipeline,
            SystemRows(log, self.warehouses, self.contract_reader, self.usage),
            _system_warehouse(settings, self.database),
            settings.system_refresh,
        )

    def _gateway(self, enforcer: ContractEnforcer, backend: NativeBackend) -> Gateway:
        links = UpstreamLinks(self.cipher)
        namespaces = NamespaceMirror(self.log, self.access, links)
        mirror = TableMirror(self.log, self.access, self.tables, enforcer)
        reconciler = Reconciler(self.log, self.tables, links, namespaces, mirror)
        forwarder = Forwarder(self.log, backend, reconciler, mirror)
        return Gateway(self.database, self.access, self.tables, links, namespaces, reconciler, forwarder)

    def services(self, feed: Feed, relay: Relay | None) -> Services:
        log, access, resolver, tables = self.log, self.access, self.resolver, self.tables
        reader = self.contract_reader
        tokens = TokenAuthority(log, access, self.cipher, self.settings.issuers)
        governance = GovernanceService(log, access, resolver)
        publishing = PublishService(resolver, tables, self.pipeline, self.checker)
        contracts = ContractService(
            log,
            access,
            resolver,
            tables,
            reader,
            self.checker,
            self.cipher,
            self.locks,
            self.usage,
            self.rule_inputs,
            self.gateway,
        )
        resources = ResourceService(log, access, resolver, self.cipher, self.sender, self.triggers)
        return Services(
            assets=AssetService(log, resolver, self.pipeline, self.delegation, self.usage),
            audit=AuditService(log, access),
            authentication=AuthenticationService(log, access, tokens),
            clients=self.clients,
            column_lineage=ColumnLineageService(self.database, access, resolver, tables),
            contract_checks=ContractCheckService(
                log, resolver, tables, reader, self.checker, publishing, self.rule_inputs
            ),
            contract_drafts=ContractDraftService(log, access, resolver, tables, reader, self.checker),
            contract_lists=ContractListService(log, resolver, reader),
            contract_queries=ContractQueryService(log, access, resolver, tables, reader, self.usage),
            contracts=contracts,
            data_policies=DataPolicyService(log, access, resolver, tables),
            deliveries=DeliveryService(log, access, resolver),
            events=EventService(log, access, self.visibility, feed, relay),
            folders=FolderService(log, resolver, contracts, resources),
            forms=FormService(log, self.cipher),
            gateways=GatewayService(log, access, resolver, self.gateway.reconciler, self.poller, self.locks),
            governance=governance,
            grants=self.grants,
            impact=ImpactService(log, access, resolver, reader, self.usage),
            maintenance=MaintenanceService(
                log, access, resolver, governance, self.maintenance, self.system_tables
            ),
            migration_progress=MigrationProgressService(log, access, resolver, reader, self.usage),
            overview=OverviewService(log, access, resolver, self.refusals),
            preview=PreviewService(log, resolver, tables, self.checker, self.usage),
            publishing=publishing,
            recovery=RecoveryService(log, access, resolver, self.pipeline, self.purger),
            refusals=self.refusals,
            replay=ReplayService(log, resolver, tables, self.pipeline, self.checker),
            resources=resources,
            runs=RunService(self.database, access, resolver, self.runs),
            search=SearchService(log, access, resolver, tables, reader),
            sessions=SessionService(log, self.cipher, tokens),
            shares=ShareService(log, access, resolver, self.cipher, self.urls),
            status=StatusService(log, access, relay, self.usage, self.warehouses),
            subjects=SubjectService(self.database, access, self.warehouses),
            table_activity=TableActivityService(self.database, resolver, tables, self.checker),
            tables=TableService(
                log,
                access,
                resolver,
                self.warehouses,
                tables,
                self.pipeline,
                self.delegation,
                self.usage,
                self.purger,
                self.settings.drop_grace,
                VersionFiles(self.settings.cache_mib << 18),
            ),
            trino=TrinoService(access, resolver),
            usage=UsageService(log, access, resolver, tables, reader, self.usage, self.cipher),
            warehouses=WarehouseService(
                log, access, resolver, self.warehouses, self.cipher, self.gateway.reconciler
            ),
        )

    def iceberg_services(self, services: Services) -> IcebergServices:
        return IcebergServices(
            authentication=services.authentication,
            warehouses=services.warehouses,
            namespaces=self.namespaces,
            tables=services.tables,
            table_storage=TableStorageService(
                self.database, self.access, self.resolver, self.tables, self.delegation, self.gateway
            ),
            scan_planning=ScanPlanningService(
                self.log, self.resolver, self.tables, self.delegation, self.usage
            ),
            usage=services.usage,
            idempotency=IdempotencyService(
                self.log, self.access, self.warehouses, self.tables, self.delegation, self.restrictions
            ),
        )

    def worker(self) -> Worker:
        return Worker(self.log, self.log_consumer(), self.job_executor())

    def log_consumer(self) -> LogConsumer:
        return LogConsumer(self.log, self.dispatcher())

    def dispatcher(self) -> Dispatcher:
        """The handlers' names are stored in jobs, so they never change."""
        event_handlers: dict[str, EventHandler] = {
            "alerts": self.alerts.on_events,
            "grace": notice_timers.on_events,
            "watches": slo_checks.on_events,
            "views": view_checks.on_events,
            "triggers": triggers.on_events,
            "indexing": indexing.on_events,
            "tending": scheduler.on_events,
            "rebuilds": rebuild_timers.on_events,
            "quarantines": quarantines.on_events,
            "pins": pin_expiry.on_events,
            "shares": self.share_notifier.on_events,
        }
        return Dispatcher(self.log, self.warehouses, event_handlers)

    def job_executor(self) -> JobExecutor:
        log = self.log
        slo_checker = SloChecker(
            self.database,
            self.tables,
            ContractMonitor(log, self.tables, self.checker, self.rule_inputs, self.spark),
        )
        policy_scheduler = MaintenanceScheduler(log, self.maintenance)
        job_handlers: dict[str, JobHandler] = {
            deliveries.JOB_KIND: Deliverer(log, self.cipher, self.visibility, self.sender).deliver,
            deliveries.FAILED_EVENT_JOB_KIND: self.dispatcher().retry_event,
            alerts.REPEATS_JOB_KIND: self.alerts.send_repeats,
            notice_timers.JOB_KIND: partial(notice_timers.run_timer, log),
            slo_checks.DATA_JOB_KIND: slo_checker.check_data,
            slo_checks.FRESHNESS_JOB_KIND: slo_checker.check_freshness,
            view_checks.JOB_KIND: partial(view_checks.run, ViewMonitor(log, self.access, self.tables)),
            triggers.JOB_KIND: self.triggers.evaluate,
            pin_expiry.JOB_KIND: PinExpiry(log, self.runs).run,
            share_notices.JOB_KIND: self.share_notifier.update_signatures,
            indexing.JOB_KIND: SearchIndexer(log, self.access, self.tables).index_stale_tables,
            system_tables.JOB_KIND: self.system_tables.run_scheduled,
            tasks.JOB_KIND: self.maintenance.run_requested,
            scheduler.POLICY_JOB_KIND: policy_scheduler.run_policy,
            scheduler.BACKFILL_JOB_KIND: policy_scheduler.backfill_policy,
            rebuild_timers.JOB_KIND: partial(rebuild_timers.run_timer, self.pipeline),
            quarantines.JOB_KIND: QuarantineKeeper(log, self.maintenance).run,
        }
        return JobExecutor(log, self.warehouses, job_handlers)


def _access_control(settings: Settings, log: EventLog) -> AccessControl:
    if settings.cedar_policies:
        return CedarAccessControl(log, _authorizer(settings, log), settings.cedar_policies)
    return AccessControl(log, _authorizer(settings, log))


def _authorizer(settings: Settings, log: EventLog) -> Authorizer:
    if settings.openfga_url:
        openfga = OpenFgaClient(settings.openfga_url, settings.openfga_token.get_secret_value())
        return QueuedAuthorizer(log, openfga)
    return SqlAuthorizer(log.database)


def open_vault(settings: Settings, clock: Callable[[], float]) -> Vault | None:
    """It opens no connection yet, so a server starts even while Vault is down."""
    if not settings.vault_url:
        return None
    method = settings.vault_auth
    credential = settings.vault_credential.get_secret_value().strip()
    file = settings.vault_credential_file
    if (credential and file) or not (credential or file or method == "kubernetes"):
        raise ConfigurationError("Set either LAKEPACT_VAULT_CREDENTIAL or LAKEPACT_VAULT_CREDENTIAL_FILE")
    if method != "token" and not settings.vault_role:
        raise ConfigurationError(f"LAKEPACT_VAULT_AUTH={method} needs LAKEPACT_VAULT_ROLE")
    return Vault(
        settings.vault_url,
        settings.vault_prefix,
        VaultLogin(method, settings.vault_auth_mount or method, settings.vault_role, credential, file),
        settings.vault_cache,
        clock,
        settings.vault_namespace,
        settings.vault_ca_file,
    )


def _spark(settings: Settings) -> SparkServer | None:
    url = settings.spark_url.get_secret_value()
    return SparkServer(url, int(settings.spark_mib * 2**20), settings.spark_time) if url else None


def _system_warehouse(settings: Settings, database: Database) -> str:
    # On PostgreSQL the default warehouse may be a directory that only one of the machines has.
    name = settings.system_warehouse or (DEFAULT_WAREHOUSE if database.is_sqlite else "none")
    return "" if name == "none" else name
