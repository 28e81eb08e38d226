"""`client.warehouses` and `client.projects`."""

from collections.abc import Mapping, Sequence

from lakepact.api.base import ApiGroup, parse, parse_all
from lakepact.results import WarehouseInfo


class WarehousesApi(ApiGroup):
    def list(self) -> Sequence[WarehouseInfo]:
        """Returns all warehouses that you may see."""
        return parse_all(WarehouseInfo, self._call("GET", "warehouses")["warehouses"])

    def get(self, name: str) -> WarehouseInfo:
        """Returns a warehouse, without its secrets."""
        return parse(WarehouseInfo, self._call("GET", "warehouses", name))

    def create(
        self,
        name: str,
        location: str,
        *,
        project: str = "default",
        options: Mapping[str, str] | None = None,
        upstream: str | None = None,
    ) -> WarehouseInfo:
        """Creates a warehouse, after the server has tested its storage. `upstream` is rest, glue, hive or sql."""
        all_options = {**(options or {}), **({"upstream.type": upstream} if upstream else {})}
        body = {"name": name, "location": location, "project": project, "options": all_options}
        return parse(WarehouseInfo, self._call("POST", "warehouses", body=body))

    def update(self, name: str, options: Mapping[str, str | None]) -> WarehouseInfo:
        """Changes the given storage options. `None` removes an option."""
        return parse(WarehouseInfo, self._call("PATCH", "warehouses", name, body={"options": dict(options)}))

    def delete(self, name: str) -> None:
        """Deletes an empty warehouse. No files are deleted."""
        self._call("DELETE", "warehouses", name)


class ProjectsApi(ApiGroup):
    def list(self) -> Sequence[str]:
        """Returns the names of all projects that you may see."""
        return list(self._call("GET", "projects")["projects"])

    def create(self, name: str) -> None:
        """Creates an empty project."""
        self._call("POST", "projects", body={"name": name})

    def delete(self, name: str) -> None:
        """Deletes a project that has no warehouses."""
        self._call("DELETE", "projects", name)
