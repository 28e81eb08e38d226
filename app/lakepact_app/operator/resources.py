"""The custom resources, and what the operator records in their `status`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from lakepact_common.json_types import Json
from lakepact_common.names import fold_case

GROUP = "lakepact.io"
VERSION = "v1alpha1"
FINALIZER = f"{GROUP}/release"


class Kind(StrEnum):
    WAREHOUSE = "Warehouse"
    CONTRACT = "DataContract"
    SIGNATURE = "Signature"
    SUBSCRIPTION = "Subscription"
    TRIGGER = "Trigger"

    @property
    def plural(self) -> str:
        return f"{self.lower()}s"


class Reason(StrEnum):
    """The reason of the `Ready` condition."""

    APPLIED = "Applied"
    INVALID = "Invalid"
    REFUSED = "Refused"
    WAITING = "Waiting"
    CONFLICT = "Conflict"
    ENDED = "Ended"
    UNAVAILABLE = "Unavailable"


class NotApplied(Exception):
    """The resource cannot take effect now. Whatever it applied before stays in force."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class CamelModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Target(CamelModel):
    """The object in Lakepact that a resource names."""

    warehouse: str
    name: str  # for a signature, the consumer
    contract: str | None = None  # that a signature is on

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(map(fold_case, (self.warehouse, self.contract or "", self.name)))

    def __str__(self) -> str:
        on_contract = f" on {self.contract!r}" if self.contract else ""
        return f"{self.name!r}{on_contract} in warehouse {self.warehouse}"


class Condition(CamelModel):
    type: str = "Ready"
    status: str
    reason: Reason
    message: str
    observed_generation: int
    last_transition_time: str


class ResourceStatus(CamelModel):
    conditions: list[Condition] = []
    observed_generation: int | None = None
    applied_generation: int | None = None
    target: Target | None = None
    managed: bool = False  # whether this resource, and no other, decides about the target
    state: dict[str, Any] = {}
    warnings: list[str] = []
    drift: list[str] = []
    option_names: list[str] | None = None  # that a Warehouse has set, and so removes when they leave its spec
    options_digest: str | None = None

    @property
    def reason(self) -> Reason | None:
        return self.conditions[0].reason if self.conditions else None

    def check_target(self, target: Target) -> None:
        if self.managed and self.target and self.target.key != target.key:
            raise NotApplied(
                Reason.INVALID,
                f"This resource manages {self.target}, so it cannot name {target}. Create another resource for that.",
            )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


@dataclass(frozen=True)
class ResourceAddress:
    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass
class CustomResource:
    address: ResourceAddress
    metadata: Mapping[str, Any]
    spec: Json
    status: ResourceStatus
    stored_status: Json  # as the API server has it

    @classmethod
    def from_json(cls, kind: Kind, body: Json) -> Self:
        metadata, status = body["metadata"], body.get("status", {})
        address = ResourceAddress(kind, metadata["namespace"], metadata["name"])
        return cls(address, metadata, body.get("spec", {}), ResourceStatus.model_validate(status), status)

    @property
    def generation(self) -> int:
        return int(self.metadata["generation"])

    @property
    def is_edited(self) -> bool:
        """Whether the present spec has yet to be applied."""
        return self.generation != self.status.applied_generation

    @property
    def is_deleted(self) -> bool:
        return "deletionTimestamp" in self.metadata

    @property
    def finalizers(self) -> list[str]:
        return list(self.metadata.get("finalizers", ()))
