"""Applies a Warehouse resource. Deleting the resource leaves the warehouse as it is."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ConfigDict

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact.results import WarehouseInfo
from lakepact_app.operator.resources import CamelModel, CustomResource, NotApplied, Reason, Target
from lakepact_app.operator.variables import Variables
from lakepact_common.json_types import Json
from lakepact_common.models import validate
from lakepact_iceberg.io import locations


class _WarehouseSpec(CamelModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    location: str
    project: str = "default"
    options: dict[str, str] = {}
    variables: Json = {}


@dataclass(frozen=True)
class WarehouseApplier:
    client: Client

    def apply(self, resource: CustomResource, variables: Variables, claim: Callable[[Target], None]) -> None:
        spec = validate(_WarehouseSpec, {"name": resource.address.name, **resource.spec}, "The spec")
        options = {name: variables.substitute(value) for name, value in spec.options.items()}
        status = resource.status
        # Every option is sent, because the server wants the secrets again with an endpoint.
        changes = dict.fromkeys(status.option_names or ()) | options
        if warehouse := self._find(spec.name):
            _check_same_place(spec, warehouse)
        claim(Target(warehouse=spec.name, name=spec.name))
        if warehouse is None:
            try:
                warehouse = self.client.warehouses.create(
                    spec.name, spec.location, project=spec.project, options=options
                )
            except LakepactError:
                status.managed = False  # nothing exists, so the name may still be corrected
                raise
        elif changes and (resource.is_edited or status.options_digest != _digest(warehouse, variables)):
            warehouse = self.client.warehouses.update(spec.name, changes)
        status.option_names = sorted(options)
        status.options_digest = _digest(warehouse, variables)

    def state(self, target: Target) -> Json | None:
        warehouse = self._find(target.name)
        return {"location": warehouse.location, "project": warehouse.project} if warehouse else None

    def _find(self, name: str) -> WarehouseInfo | None:
        try:
            return self.client.warehouses.get(name)
        except LakepactError as error:
            if error.status == 404:
                return None
            raise


def _check_same_place(spec: _WarehouseSpec, warehouse: WarehouseInfo) -> None:
    wanted = (locations.normalize(spec.location), spec.project.lower())
    if wanted != (warehouse.location, warehouse.project.lower()):
        raise NotApplied(
            Reason.INVALID,
            f"Warehouse {warehouse.name} is at {warehouse.location}, in project {warehouse.project}. "
            "Neither can change.",
        )


def _digest(warehouse: WarehouseInfo, variables: Variables) -> str:
    """It changes when the server's options or the Secrets do. The server shows no secret, so it holds none."""
    content = json.dumps([warehouse.options, variables.versions], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]
