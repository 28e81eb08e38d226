"""A table of people, with values that masks and row filters must keep from its readers."""

from contextlib import contextmanager

import pyarrow as pa

from lakepact import Client
from lakepact_catalog.model.caller import SYSTEM_CALLER
from tests.support import lakes
from tests.support.lakes import TestServer, ok

NAME = "hr.people"
PROMISED = """
- {name: id, logicalType: integer, logicalTypeOptions: {minimum: 0}}
- {name: email, logicalType: string, classification: pii}
- {name: region, logicalType: string}
"""


def people(*rows):
    """Each row is an id and a region. Every e-mail address contains `hush`."""
    ids = [number for number, _ in rows]
    return pa.table(
        {
            "id": ids,
            "email": [f"hush{abs(number)}@example.org" for number in ids],
            "region": [region for _, region in rows],
        }
    )


ROWS = people((1, "EU"), (2, "US"), (3, "EU"))


def create(lake, name=NAME):
    lake.catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
    table = lake.catalog.create_table(name, ROWS.schema)
    table.append(ROWS)
    return table


def client(lake):
    return Client(lake.url, warehouse=lake.warehouse, token=lake.token)


def signed_in(lake, credential):
    client_id, _, secret = credential.partition(":")
    form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
    token = ok(TestServer(lake.url).http.post("/catalog/v1/oauth/tokens", data=form))["access_token"]
    return TestServer(lake.url, lake.warehouse, token)


@contextmanager
def secured(data, **settings):
    """Yields an administrator of a server with built-in clients only. `lake.user(NAME)` acts as `client:NAME`."""
    with lakes.in_thread(data, **settings) as lake:
        secret = lake.container.clients.bootstrap(SYSTEM_CALLER, None)
        lake.sign_in(signed_in(lake, f"admin:{secret}").token)

        def user(name):
            made = ok(lake.http.post("/management/v1/clients", json={"name": name}))
            return signed_in(lake, f"{name}:{made['client_secret']}")

        def skip(seconds):
            lake.clock.ahead += seconds
            lake.sign_in(signed_in(lake, f"admin:{secret}").token)

        lake.user, lake.skip = user, skip
        yield lake
