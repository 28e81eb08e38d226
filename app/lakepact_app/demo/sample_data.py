"""Adds made-up data to the demo's catalog, so that every page of the console has something to show."""

import random
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import StringType
from pyiceberg.view.metadata import SQLViewRepresentation, ViewRepresentation, ViewVersion

from lakepact.client import Client
from lakepact_iceberg.io import locations

_CONTRACTS = Path(__file__).with_name("contracts")
_PAYMENTS = pa.schema(
    {"payment_id": pa.int64(), "customer_id": pa.int64(), "amount": pa.float64(), "currency": pa.string()}
)
_CUSTOMERS = pa.table(
    {"customer_id": [1, 2], "country": ["NO", "PT"], "email": ["a@example.com", "b@example.com"]}
)


def add(client: Client, receiver_url: str, folder: Path) -> None:
    """`folder` takes the files of another catalog, which a second warehouse stands in front of."""
    for namespace in ("crm", "finance", "sales", "web"):
        _catalog_as(client, "platform").create_namespace_if_not_exists(namespace)
    client.subscriptions.apply(
        "old-pager", {"events": ["commit.refused"], "to": {"webhook": {"url": f"{receiver_url}/gone"}}}
    )
    client.subscriptions.apply(
        "data-team",
        {"events": ["contract.*", "slo.*"], "to": {"webhook": {"url": f"{receiver_url}/data-team"}}},
    )
    _add_migration(client)
    _add_payments(client)
    _add_views(client)
    _add_quarantine(client)
    _add_rebuild(client)
    _add_access(client)
    _add_gateway(client, folder)


def _add_migration(client: Client) -> None:
    """A column is about to go. One signer has moved to the new version, and another has not."""
    catalog = _catalog_as(client, "crm-sync")
    catalog.create_table("crm.customers", _CUSTOMERS.schema).append(_CUSTOMERS)
    catalog.create_table("crm.leads", _CUSTOMERS.schema)
    catalog.drop_table("crm.leads")
    first = _contract("customers")
    client.contracts.apply(first)
    for consumer, column in (("newsletter", "email"), ("support-desk", "email"), ("finance", "country")):
        client.contracts.sign("customers", consumer, columns=[column])
    client.contracts.apply(first.replace("1.0.0", "2.0.0").rpartition("      - {name: email")[0])
    client.contracts.approve("customers", "support-desk")
    for reader, name in (
        ("newsletter", "customers__v1"),
        ("support-desk", "customers__v2"),
        ("notebook", "customers"),
    ):
        _catalog_as(client, reader).load_table(f"crm.{name}")


def _add_payments(client: Client) -> None:
    """A table with a history, a run, refused commits and a breach."""
    payments = _catalog_as(client, "nightly-load").create_table("sales.payments", _PAYMENTS)
    client.contracts.apply(_contract("payments"))
    client.contracts.sign("payments", "finance")
    client.triggers.apply(
        "fraud-model",
        {"inputs": ["sales.payments", "crm.customers"], "when": {"rowsChanged": 10**5}, "keepRuns": 10},
    )
    generator = random.Random(1)
    for day in range(8):
        ids = range(day * 1000, day * 1000 + generator.randrange(100, 900))
        payments.append(_payments(ids, [generator.randrange(100, 9000) / 100 for _ in ids]))
    client.runs.report(
        client.triggers.fire("fraud-model").id,
        status="succeeded",
        parameters={"depth": 6, "learning_rate": 0.1},
        metrics={"auc": 0.93, "precision": 0.81},
    )
    payments.refresh().append(_payments(range(1), [9.9]))  # its id is a duplicate
    payments.update_schema().add_column("method", StringType()).commit()
    _catalog_as(client, "revenue-dashboard").load_table("sales.payments")
    for _ in range(3):
        with suppress(ForbiddenError):
            payments.update_schema().rename_column("currency", "ccy").commit()
    with suppress(ForbiddenError):
        payments.append(_payments(range(9000, 9004), [12.5, -40.0, 8.0, -3.2]))
    client.governance.add_tags("sales.payments", "tier=gold")


def _add_views(client: Client) -> None:
    """Two views, one on the other, and a proposal for the first."""
    catalog = _catalog_as(client, "finance")
    joined = "sales.payments p JOIN crm.customers c USING (customer_id)"
    views = {
        "revenue": (
            f"SELECT c.country, sum(p.amount) AS total FROM {joined} GROUP BY c.country",
            "country",
            "total",
        ),
        "top_markets": (
            "SELECT country AS market, total FROM finance.revenue WHERE total > 1000",
            "market",
            "total",
        ),
    }
    for name, (sql, text_column, number_column) in views.items():
        definition = ViewRepresentation(SQLViewRepresentation(type="sql", sql=sql, dialect="spark"))
        version = ViewVersion(schema_id=0, representations=[definition], default_namespace=("finance",))
        catalog.create_view(
            f"finance.{name}", pa.schema({text_column: pa.string(), number_column: pa.float64()}), version
        )
    client.contracts.propose(_contract("revenue"), "board-report")


def _add_quarantine(client: Client) -> None:
    """Some rows are set aside, and a later revision lets one kind of them in."""
    rows = pa.table(
        {"page": ["/", "/cart", "/", "/help", "/cart"], "device": ["web", "ios", "tv", "tv", "toaster"]}
    )
    clicks = _catalog_as(client, "click-stream").create_table("web.clicks", rows.schema)
    client.contracts.apply(_contract("clicks"))
    clicks.append(rows)
    client.contracts.apply(_contract("clicks").replace("1.0.0", "2.0.0").replace("android]", "android, tv]"))


def _add_rebuild(client: Client) -> None:
    catalog = _catalog_as(client, "dbt")
    rows = pa.table({"currency": ["EUR", "NOK"], "rate": [1.0, 11.6]})
    catalog.create_table("finance.rates", rows.schema).append(rows)
    client.contracts.apply(_contract("rates"))
    catalog.drop_table("finance.rates")


def _add_access(client: Client) -> None:
    client.access.create_client("nightly-load")
    client.access.grant("write", on="namespace:sales", to="client:nightly-load")
    client.access.grant("read", on="table:crm.customers", to="client:nightly-load")
    client.access.grant("member", on="role:analysts", to="client:nightly-load")
    client.access.grant("read", on=f"warehouse:{client.warehouse}", to="role:analysts")


def _add_gateway(client: Client, folder: Path) -> None:
    """A writer goes straight to the other catalog, and drops a promised column."""
    uri = f"sqlite:///{folder / 'upstream.db'}"
    location = locations.from_path(folder / "upstream")
    upstream = SqlCatalog(
        "legacy", uri=uri, warehouse=location, **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    )
    upstream.create_namespace("crm")
    table = upstream.create_table("crm.customers", _CUSTOMERS.schema)
    table.append(_CUSTOMERS)
    client.warehouses.create(
        "legacy", location, upstream="sql", options={"upstream.uri": uri, "upstream.catalog-name": "legacy"}
    )
    with Client(client.url, "legacy", client.token) as gateway:
        gateway.gateway.poll()
        gateway.contracts.apply(_contract("customers"))
        table.update_schema().delete_column("country").commit()
        gateway.gateway.poll()
    upstream.close()


def _payments(ids: range, amounts: list[float]) -> Any:
    return pa.table([ids, [1 + number % 2 for number in ids], amounts, ["EUR"] * len(ids)], _PAYMENTS)


def _contract(name: str) -> str:
    return (_CONTRACTS / f"{name}.yaml").read_text(encoding="utf-8")


def _catalog_as(client: Client, actor: str) -> RestCatalog:
    login = {"token": client.token} if client.token else {}
    return RestCatalog("demo", uri=f"{client.url}/catalog", **{"header.X-Lakepact-Actor": actor}, **login)
