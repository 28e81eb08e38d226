"""What the gateway needs from an upstream catalog.

Every method raises `UnavailableError` if the upstream cannot be reached or refuses Lakepact's own credentials, and
`RateLimitedError` if it throttles. Both mean that nothing has changed. A write that may have taken effect raises
`OutcomeUnknownError` instead, and is never repeated. No message holds a secret.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from lakepact_catalog.model.records import TableKind
from lakepact_common.names import Identifier
from lakepact_iceberg.metadata.metadata_file import MetadataFile


@dataclass(frozen=True, slots=True)
class UpstreamFeatures:
    views: bool
    transactions: bool
    nested_namespaces: bool = True
    register: bool = True
    history: bool = True  # without it, a table has only its current snapshot, and so no tags


@dataclass(frozen=True, slots=True)
class Pointer:
    """An Iceberg table or view, as the upstream lists it."""

    name: Identifier
    kind: TableKind
    metadata_location: str  # empty in the listing of a REST catalog


@dataclass(frozen=True, slots=True)
class PointerSwap:
    name: Identifier
    expected_location: str
    file: MetadataFile  # it is in storage already


class UpstreamCatalog(Protocol):
    """A missing namespace is a `NotFoundError`, a name that is taken is an `AlreadyExistsError`, and a name that
    the upstream does not allow is a `BadRequestError`.
    """

    @property
    def features(self) -> UpstreamFeatures: ...

    def list_namespaces(self, parent: Identifier) -> Iterator[Identifier]:
        """Yields the namespaces directly within `parent`."""

    def load_namespace(self, name: Identifier) -> dict[str, str]:
        """Returns the namespace's properties."""

    def create_namespace(self, name: Identifier, properties: Mapping[str, str]) -> None: ...

    def update_namespace(
        self, name: Identifier, updates: Mapping[str, str], removals: Collection[str]
    ) -> None: ...

    def drop_namespace(self, name: Identifier) -> None:
        """Raises a `ConflictError` of the kind `NamespaceNotEmptyException` if it holds anything."""

    def list_pointers(self, namespace: Identifier) -> Iterator[Pointer]:
        """Yields the Iceberg tables and views. A listing that is cut short raises, and never just ends."""

    def rename(self, pointer: Pointer, new_name: Identifier) -> None:
        """Raises `ConcurrentModificationError` if the table is gone."""

    def close(self) -> None: ...


class PointerCatalog(UpstreamCatalog, Protocol):
    """A catalog that only stores pointers. Its clients write the metadata files themselves."""

    def load_pointer(self, name: Identifier) -> Pointer | None:
        """Returns None unless the name is that of an Iceberg table or view."""

    def add(self, name: Identifier, file: MetadataFile) -> None: ...

    def swap(self, swaps: Sequence[PointerSwap]) -> None:
        """Moves all of the pointers or none. There are several only if the catalog has transactions.

        Raises `ConcurrentModificationError` if one has moved or is gone.
        """

    def remove(self, pointer: Pointer) -> None:
        """Removes the entry, and no file. Raises `ConcurrentModificationError` if it has moved or is gone."""
