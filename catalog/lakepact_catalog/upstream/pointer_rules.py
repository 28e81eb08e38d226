"""What the clients of pointer catalogs have in common: their timeout, and the errors that they raise."""

import math
from collections.abc import Mapping

from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    ConcurrentModificationError,
    ConflictError,
    NotFoundError,
)
from lakepact_common.names import Identifier, format_name


def timeout_seconds(options: Mapping[str, str]) -> float:
    try:
        seconds = float(options["timeout"])
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise BadRequestError("upstream.timeout must be a number of seconds above 0, and at most a day")
    return seconds


def no_such_namespace(name: Identifier) -> NotFoundError:
    return NotFoundError("Namespace", format_name(name))


def namespace_taken(name: Identifier) -> AlreadyExistsError:
    return AlreadyExistsError(f"Namespace already exists: {format_name(name)}")


def namespace_not_empty(name: Identifier) -> ConflictError:
    return ConflictError(
        f"Namespace {format_name(name)} is not empty in the upstream catalog", "NamespaceNotEmptyException"
    )


def name_taken(name: Identifier) -> AlreadyExistsError:
    return AlreadyExistsError(f"The name {format_name(name)} already exists in the upstream catalog")


def pointer_moved(name: Identifier) -> ConcurrentModificationError:
    return ConcurrentModificationError(f"{format_name(name)} has changed in the upstream catalog")
