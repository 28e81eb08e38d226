"""The server's settings. Each field is read from an environment variable: `data` is `LAKEPACT_DATA`."""

import json
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lakepact_catalog.auth.issuer_settings import IssuerSettings
from lakepact_catalog.storage.storage_options import is_plain_url
from lakepact_common import durations
from lakepact_common.errors import ConfigurationError
from lakepact_common.new_files import create_atomically
from lakepact_common.vault import AuthMethod, is_plain_path
from lakepact_workers.resources.destinations import signing_key
from lakepact_workers.resources.specs import seconds


def _check_signing_secret(secret: SecretStr) -> SecretStr:
    if secret:
        signing_key(secret.get_secret_value())
    return secret


def _check_smtp_url(url: SecretStr) -> SecretStr:
    options = dict(parse_qsl(url.get_secret_value().partition("?")[2]))
    if options.get("starttls", "optional") not in ("optional", "required", "off"):
        raise ValueError("should have optional, required or off as its starttls")
    with suppress(ValueError):
        parts = urlsplit(url.get_secret_value())
        if not url or (parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0):
            return url
    raise ValueError("should look like smtp://user:password@host:587?from=lakepact@example.com")


def _check_spark_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    if text and not re.fullmatch(
        r"sc://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/(;[^;=]+=[^;=]*)*)?", text
    ):
        raise ValueError("should look like sc://host:15002, or sc://host:443/;use_ssl=true;token=TOKEN")
    if ";session_id=" in text:
        raise ValueError("cannot have a session_id, because each task has sessions of its own")
    return url


def _check_vault_path(path: str) -> str:
    if path and not is_plain_path(path.strip("/")):
        raise ValueError(
            "should be a path like secret/lakepact, whose parts hold letters, digits and _ . @ = + -"
        )
    return path.strip("/")


def _check_vault_url(url: str) -> str:
    if url and not is_plain_url(url):
        raise ValueError("should look like https://vault.example.com:8200")
    return url


def _parse_issuers(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        issuers = json.loads(value.encode().decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise ValueError(
            'should be JSON, like [{"url": "https://id.example.com", "audience": "lakepact"}]'
        ) from None
    return issuers if isinstance(issuers, list) else [issuers]


# Makes the generated reference page show a default with its unit.
_DURATION = Field(json_schema_extra={"format": "duration"})

Seconds = Annotated[
    float,
    BeforeValidator(lambda value: durations.parse_duration(value) if isinstance(value, str) else value),
    Field(gt=0),
    _DURATION,
]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LAKEPACT_", env_ignore_empty=True, frozen=True)

    data: Path = Field(
        Path(".lakepact"),
        description="The directory for the SQLite database, the default warehouse and the generated "
        "secret key. `--data` overrides it.",
    )
    database_url: SecretStr = Field(
        SecretStr(""),
        description="A PostgreSQL URL, `postgresql://user:password@host/name`. It needs the `postgres` "
        "extra. Without it, Lakepact uses SQLite.",
    )
    database_connections: int = Field(
        10,
        gt=0,
        description="The size of the connection pool. Under load, a process opens up to twice this "
        "number, plus seven for table loads, the event feed and leases.",
    )
    broker_url: SecretStr = Field(
        SecretStr(""),
        description="The [Kafka or NATS URL](brokers.md) to publish events to. It needs the `kafka` or "
        "`nats` extra.",
    )
    workers: bool = Field(
        True, description="Whether workers run inside the server. `--no-workers` turns them off."
    )
    secret_key: SecretStr = Field(
        SecretStr(""),
        description="The key that encrypts stored secrets. Without it, a key is generated in the data "
        "directory. Of several keys, separated by commas, the first encrypts and all decrypt, which allows a "
        "[rotation](../guides/deploy.md#keep-the-secret-key).",
    )
    secrets_dir: Path = Field(
        Path("/run/secrets"), description="The only directory that `file:` secrets may be read from."
    )
    vault_url: Annotated[str, AfterValidator(_check_vault_url)] = Field(
        "",
        description="The address of the [Vault](../guides/vault.md) that `vault:` secrets are read from. It "
        "needs the `vault` extra.",
    )
    vault_prefix: Annotated[str, Field(min_length=1), AfterValidator(_check_vault_path)] = Field(
        "secret/lakepact", description="The only path, with its mount, that `vault:` secrets may be under."
    )
    vault_auth: AuthMethod = Field(
        "token", description="How the server logs in to Vault: `token`, `approle` or `kubernetes`."
    )
    vault_auth_mount: Annotated[str, AfterValidator(_check_vault_path)] = Field(
        "", description="The path at which that method is mounted, if it is not the method's name."
    )
    vault_role: str = Field("", description="The AppRole's role id, or the name of the Kubernetes role.")
    vault_credential: SecretStr = Field(
        SecretStr(""), description="The Vault token, or the AppRole's secret id."
    )
    vault_credential_file: Path | None = Field(
        None,
        description="A file that holds the credential, and is read at each login. For `kubernetes`, it is "
        "the pod's service account token unless it is set.",
    )
    vault_namespace: Annotated[str, AfterValidator(_check_vault_path)] = Field(
        "", description="The Vault namespace, if there is one."
    )
    vault_ca_file: FilePath | None = Field(
        None, description="The PEM file with the authority that signed Vault's certificate."
    )
    vault_cache: Seconds = Field(
        60, description="How long a value from Vault may be used before it has to be read again."
    )
    event_retention: Seconds = Field(7 * durations.DAY, description="How long the event log keeps events.")
    cache_mib: int = Field(128, gt=0, description="The memory for cached table metadata, in MiB.")
    check_mib: float = Field(
        256, ge=0, description="How much data the checks of one commit may read, in MiB."
    )
    check_time: Seconds = Field(10, description="How long the data checks of one commit may take.")
    query_mib: int = Field(512, ge=32, description="The memory limit for one uniqueness or SQL rule, in MiB.")
    query_time: Seconds = Field(60, description="The time limit for one uniqueness or SQL rule.")
    spark_url: Annotated[SecretStr, AfterValidator(_check_spark_url)] = Field(
        SecretStr(""),
        description="The Spark Connect server, `sc://host:15002`, that takes [large compactions and "
        "checks](../guides/maintain-tables.md#hand-large-tables-to-spark). It needs the `spark` extra.",
    )
    spark_mib: float = Field(
        10240,
        ge=0,
        allow_inf_nan=False,
        description="The size from which work goes to Spark, in MiB: that of the files to compact, or of the "
        "table to check.",
    )
    spark_time: Seconds = Field(6 * 3600, description="The time limit for one rewrite or query in Spark.")
    webhook_allow: str = Field(
        "", description="The private hosts and networks that deliveries may call, separated by commas."
    )
    webhook_secret: Annotated[SecretStr, AfterValidator(_check_signing_secret)] = Field(
        SecretStr(""), description="The secret that signs webhooks that have no secret of their own."
    )
    webhook_timeout: Seconds = Field(15, description="The time limit for one delivery attempt.")
    smtp_url: Annotated[SecretStr, AfterValidator(_check_smtp_url)] = Field(
        SecretStr(""),
        description="The mail server for alerts: `smtp://user:password@host:587?from=ADDRESS`, or "
        "`smtps://`. Logging in requires TLS. Without a login, `&starttls=` is `optional`, `required` or `off`.",
    )
    alert_window: Seconds = Field(
        900,
        description="The window in which repeats of the same refusal, or quarantined commits, are grouped into one alert.",
    )
    issuers: Annotated[list[IssuerSettings], NoDecode, BeforeValidator(_parse_issuers)] = Field(
        [],
        description="A JSON list of the [identity providers](authentication.md#issuers) whose tokens are "
        "accepted.",
    )
    admins: str = Field(
        "",
        description="The users and groups that are made administrators at each start, separated by commas.",
    )
    openfga_url: str = Field(
        "",
        description="The address of an [OpenFGA server](../guides/grant-access.md#keep-grants-in-openfga) "
        "that stores and evaluates grants.",
    )
    openfga_token: SecretStr = Field(SecretStr(""), description="The token for the OpenFGA server.")
    cedar_policies: Path | None = Field(
        None,
        description="The directory of the [Cedar policies](../guides/cedar.md) that permit and forbid access, "
        "beside the grants. It needs the `cedar` extra.",
    )
    rate_limit: float = Field(
        1000,
        gt=0,
        description="The requests per second that each principal may send to each process. Bursts of "
        "twice this number are allowed.",
    )
    audit_retention: Seconds = Field(
        400 * durations.DAY,
        description="How long the audit trail, usage records, and the history of tables and promises are kept.",
    )
    refusal_retention: Seconds = Field(30 * durations.DAY, description="How long a refused commit is kept.")
    refused_rows_retention: Seconds = Field(
        7 * durations.DAY,
        description="How long the failing rows of a refused commit are kept, unless the refusal expires first.",
    )
    delivery_retention: Seconds = Field(
        7 * durations.DAY, description="How long the record of a successful delivery is kept."
    )
    dead_retention: Seconds = Field(
        30 * durations.DAY, description="How long a dead delivery is kept, and so can be retried."
    )
    task_retention: Seconds = Field(
        30 * durations.DAY, description="How long the record of a maintenance task is kept."
    )
    run_retention: Seconds = Field(
        400 * durations.DAY,
        description="How long a released run is kept, counted from its start. A run that is not released is never deleted.",
    )
    count_retention: Seconds = Field(
        30 * durations.DAY,
        description="How long the counts that checks have made of a file are kept after their last use.",
    )
    group_retention: Seconds = Field(
        30 * durations.DAY,
        description="How long an idle consumer group is kept, beyond the retention of events.",
    )
    sequence_retention: Seconds = Field(
        90 * durations.DAY,
        description="How long the event counter of a purged table is kept, beyond the retention of events. If the table "
        "is registered again later, its `sequence` starts from 1.",
    )
    drop_grace: Annotated[float, BeforeValidator(lambda value: seconds(str(value))), _DURATION] = Field(
        7 * durations.DAY,
        validate_default=False,
        description="How long a dropped table can be recovered. `0` purges it immediately.",
    )
    system_warehouse: str | None = Field(
        None,
        description="The warehouse that holds the [system "
        "tables](../guides/governance.md#query-the-catalog-as-tables), or `none`. Without it, "
        "this is `default` on SQLite and `none` on PostgreSQL.",
    )
    system_refresh: Seconds = Field(300, description="How often the system tables are refreshed.")
    public_url: str = Field(
        "",
        pattern=r"^(https?://[\w.:\[\]-]+/?)?$",
        description="The address at which users reach the server. It is used for links and for signing in "
        "to the console.",
    )
    tls_cert: FilePath | None = Field(None, description="The PEM file with the server's TLS certificate.")
    tls_key: FilePath | None = Field(
        None,
        description="The PEM file with the TLS private key, unless the key is in the certificate's file.",
    )

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        """Reads the environment. Overrides that are not `None` take precedence."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problems = []
            for detail in error.errors():
                name, *path = map(str, detail["loc"])
                variable = ".".join([f"LAKEPACT_{name.upper()}", *path])
                problems.append(f"{variable}: {detail['msg'].removeprefix('Value error, ')}")
            raise ConfigurationError("\n".join(problems)) from None

    def folder(self) -> Path:
        """Returns the data directory, creating it if necessary."""
        try:
            self.data.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(
                f"The data directory {self.data} cannot be created: {error.strerror}"
            ) from None
        return self.data.resolve()

    def database(self) -> str:
        """Returns the database's URL."""
        from sqlalchemy import URL

        return self.database_url.get_secret_value() or str(
            URL.create("sqlite", database=str(self.folder() / "catalog.db"))
        )

    def secret_keys(self) -> list[str]:
        """Returns the configured keys, newest first, or else a key that is generated once in the data directory."""
        if self.secret_key:
            return self.secret_key.get_secret_value().split(",")
        file = self.folder() / "secret.key"
        if not file.exists():
            # The first of two servers wins.
            with (
                suppress(FileExistsError),
                create_atomically(file) as stream,
            ):
                stream.write(secrets.token_urlsafe(32).encode())
        return [file.read_text().strip()]
