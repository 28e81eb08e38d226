"""Reads the parts of dbt's `manifest.json` that describe models and their tests."""

import json
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from lakepact_common.json_types import Json

MAX_BYTES = 512 << 20
_ADVICE = "`dbt parse` writes one to target/manifest.json."


class DbtManifestError(ValueError):
    """The file is not a manifest that can be read."""


class DbtObject(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class DbtConstraint(DbtObject):
    type: str
    expression: str | None = None
    columns: list[str] | None = None


class DbtColumn(DbtObject):
    name: str
    description: str | None = None
    data_type: str | None = None
    quote: bool | None = None
    constraints: list[DbtConstraint] = []
    tags: list[str] = []
    meta: Json = {}


class DbtContractConfig(DbtObject):
    enforced: bool = False


class DbtConfig(DbtObject):
    materialized: str | None = None
    full_refresh: bool | None = None
    contract: DbtContractConfig = DbtContractConfig()
    meta: Json = {}
    severity: str = "error"
    where: str | None = None
    error_if: str = "!= 0"
    fail_calc: str = "count(*)"


class DbtTestMetadata(DbtObject):
    name: str
    namespace: str | None = None
    arguments: Json = Field({}, validation_alias=AliasChoices("kwargs"))


class DbtDependencies(DbtObject):
    nodes: list[str] = []


class DbtNode(DbtObject):
    """A model, a seed, a snapshot or a test."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str = ""
    alias: str | None = None
    schema_name: str | None = Field(None, alias="schema")
    description: str | None = None
    config: DbtConfig = DbtConfig()
    depends_on: DbtDependencies = DbtDependencies()
    columns: dict[str, DbtColumn] = {}
    constraints: list[DbtConstraint] = []
    tags: list[str] = []
    meta: Json = {}
    group: str | None = None
    version: str | None = None
    deprecation_date: str | None = None
    test_metadata: DbtTestMetadata | None = None
    attached_node: str | None = None


class DbtSource(DbtObject):
    freshness: Json | None = None

    @property
    def has_freshness(self) -> bool:
        """dbt writes both thresholds for every source, with no count if they are not set."""
        thresholds = ((self.freshness or {}).get(key) for key in ("warn_after", "error_after"))
        return any(isinstance(limit, dict) and limit.get("count") is not None for limit in thresholds)


class DbtOwner(DbtObject):
    name: str | None = None
    email: str | list[str] | None = None


class DbtGroup(DbtObject):
    name: str
    owner: DbtOwner = DbtOwner()


class DbtMetadata(DbtObject):
    project_name: str | None = None
    adapter_type: str | None = None


class DbtManifest(DbtObject):
    metadata: DbtMetadata
    nodes: dict[str, DbtNode]
    sources: dict[str, DbtSource] = {}
    groups: dict[str, DbtGroup] = {}
    disabled: dict[str, Any] | None = None
    unit_tests: dict[str, Any] = {}


def read_manifest(content: bytes) -> DbtManifest:
    if len(content) > MAX_BYTES:
        raise DbtManifestError(f"the manifest is larger than {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DbtManifestError(f"it is not JSON ({error}). {_ADVICE}") from None
    metadata = document.get("metadata") if isinstance(document, dict) else None
    if not isinstance(metadata, dict) or "/manifest/" not in str(metadata.get("dbt_schema_version")):
        raise DbtManifestError(f"it is not a dbt manifest. {_ADVICE}")
    try:
        return DbtManifest.model_validate(document)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise DbtManifestError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
