"""The errors that the catalog reports. `lakepact_catalog.rest.error_responses` maps each to an HTTP status."""

from collections.abc import Sequence
from typing import Any


class CatalogError(Exception):
    """`kind` is the error type that Iceberg clients switch on. `details` are added to the error's body."""

    kind = "BadRequestException"

    def __init__(self, message: str, kind: str = "", **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind or self.kind
        self.details = details


class BadRequestError(CatalogError):
    """The request can never succeed as it stands."""


class InvalidContractError(BadRequestError):
    """A contract file has errors, which are listed in the detail `problems`."""

    kind = "InvalidContractException"


class UnsupportedError(BadRequestError):
    """An upstream catalog owns the table, and cannot do this."""

    kind = "UnsupportedOperationException"


class UnprocessableError(CatalogError):
    kind = "UnprocessableEntityException"


class PayloadTooLargeError(CatalogError):
    kind = "RequestTooLargeException"


class ForbiddenError(CatalogError):
    kind = "ForbiddenException"


class UnauthenticatedError(CatalogError):
    kind = "NotAuthorizedException"


class RateLimitedError(CatalogError):
    kind = "TooManyRequestsException"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class AccessDeniedError(ForbiddenError):
    """The caller lacks a privilege on `about`. The denial goes into the audit log."""

    def __init__(self, message: str, about: str) -> None:
        super().__init__(message)
        self.about = about


class ContractViolationError(ForbiddenError):
    """A commit is refused, because it would break a contract."""

    kind = "ContractViolationException"

    def __init__(self, message: str, violations: Sequence[dict[str, Any]]) -> None:
        super().__init__(message, violations=list(violations))


class NotFoundError(CatalogError):
    def __init__(self, noun: str, name: str, hint: str = "") -> None:
        kind = f"NoSuch{noun.title().replace(' ', '')}Exception"
        super().__init__(f"{noun} does not exist: {name}{hint}", kind)
        self.about = f"{noun.lower()} {name}"


class MaskedNotFoundError(NotFoundError):
    """A denial that does not reveal whether the object exists. Engines that probe for a name go on after a 404."""

    audit_note = ""  # what the audit log is told, and the caller is not


class MetadataFileLostError(CatalogError):
    """A load found the table but not its metadata file. Clients tell this from a missing table by its type."""

    kind = "NotFoundException"


class ConflictError(CatalogError):
    """The request does not fit the catalog's present state."""

    kind = "CommitFailedException"


class AlreadyExistsError(ConflictError):
    kind = "AlreadyExistsException"


class UnavailableError(CatalogError):
    """The server or its storage failed. This is never a 4xx, on which clients delete the files that they wrote."""

    kind = "ServiceUnavailableException"


class DamagedMetadataError(UnavailableError):
    """A table's current metadata file is missing or cannot be parsed, so trying again will not help."""


class OutcomeUnknownError(CatalogError):
    kind = "CommitStateUnknownException"


class ConcurrentModificationError(Exception):
    """The rows that a transaction was prepared from have changed. It is rolled back and prepared again."""


class DuplicateRequestError(Exception):
    """Another request with the same idempotency key finished first."""


class ConfigurationError(Exception):
    """A setting cannot be used. The message says which, and never repeats a value that may be secret."""
