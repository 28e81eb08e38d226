"""The shares, each of which lets one outside party read some tables until it expires."""

from dataclasses import asdict, dataclass

from sqlalchemy import JSON, Column, Connection, Double, ForeignKey, Table, Text, delete, select

from lakepact_catalog.model.principals import SHARE, Principal
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, insert_new, metadata, put

CLIENT_PREFIX = "share~"  # no built-in client's name has a tilde

shares = Table(
    "shares",
    metadata,
    Column("name", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("digest", Text, nullable=False),
    Column("table_ids", JSON, nullable=False),
    Column("expires", Double, nullable=False),
    Column("holder", Text, nullable=False),
    Column("address", Text, nullable=False),
)


@dataclass(frozen=True, slots=True)
class Share:
    name: str  # in lower case
    warehouse_id: str
    digest: str  # of its secret
    table_ids: list[str]
    expires: float
    holder: str  # who holds its signatures
    address: str  # encrypted, or empty for none

    @property
    def subject(self) -> str:
        return SHARE + self.name

    @property
    def client_id(self) -> str:
        return CLIENT_PREFIX + self.name

    def principal(self, now: float) -> Principal:
        return Principal(self.subject, shared=frozenset(self.table_ids if now < self.expires else ()))


def lookup(connection: Connection, name: str) -> Share | None:
    if not name.isprintable():
        return None
    row = connection.execute(select(shares).where(shares.c.name == name.lower())).first()
    return Share(*row) if row else None


def list_all(connection: Connection, warehouse: Warehouse) -> list[Share]:
    query = select(shares).where(shares.c.warehouse_id == warehouse.id).order_by(shares.c.name)
    return [Share(*row) for row in connection.execute(query)]


def add(connection: Connection, share: Share) -> bool:
    """Returns False if the name is taken."""
    return insert_new(connection, shares, **asdict(share))


def save(connection: Connection, share: Share) -> None:
    put(connection, shares, **asdict(share))


def remove(connection: Connection, share: Share) -> None:
    connection.execute(delete(shares).where(shares.c.name == share.name))
