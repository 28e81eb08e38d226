"""Connects PyIceberg to Lakepact with a client's login, and renews tokens and vended credentials."""

from functools import partial

from pyiceberg.catalog.rest import RestCatalog, TableResponse
from pyiceberg.catalog.rest.auth import AuthManager
from pyiceberg.table import StagedTable, Table

from lakepact import vended_io
from lakepact.client import Client


class Auth(AuthManager):
    """A PyIceberg auth manager that takes its tokens from a `Client`."""

    def __init__(self, client: Client | None = None, url: str | None = None) -> None:
        self._client = client or Client(url)

    def auth_header(self) -> str | None:
        return f"Bearer {token}" if (token := self._client.token) else None


class RenewingCatalog(RestCatalog):
    """A PyIceberg REST catalog whose tables renew their vended credentials. Name it in `py-catalog-impl`."""

    def _response_to_table(self, identifier_tuple: tuple[str, ...], table_response: TableResponse) -> Table:
        table = super()._response_to_table(identifier_tuple, table_response)
        self._renew_credentials_of(table, table_response)
        return table

    def _response_to_staged_table(
        self, identifier_tuple: tuple[str, ...], table_response: TableResponse
    ) -> StagedTable:
        table = super()._response_to_staged_table(identifier_tuple, table_response)
        self._renew_credentials_of(table, table_response)
        return table

    def _renew_credentials_of(self, table: Table, response: TableResponse) -> None:
        if response.storage_credentials and vended_io.expiry(table.io.properties):
            location = response.metadata_location or response.metadata.location
            table.io = vended_io.RenewingFileIO(
                table.io, location, partial(self.load_credentials, table.name())
            )


def catalog(client: Client, **properties: str) -> RestCatalog:
    """Returns a PyIceberg catalog for the client's warehouse."""
    auth = {"type": "custom", "impl": f"{__name__}.Auth", "custom": {"client": client}}
    uri = f"{client.url}/catalog"
    return RenewingCatalog("lakepact", uri=uri, warehouse=client.warehouse, auth=auth, **properties)  # type: ignore[arg-type]
