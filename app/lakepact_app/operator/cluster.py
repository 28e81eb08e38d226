"""Reads and updates resources, and reads Secrets, through Kubernetes' API."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx
import kopf

from lakepact_app.operator.resources import GROUP, VERSION, CustomResource, Kind, ResourceAddress
from lakepact_common.json_types import Json


class ClusterError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 if the API server did not answer


class Cluster:
    """Kopf only watches, and has no client to offer. Reads are never cached, so that a claim is never stale."""

    def __init__(self, login: Callable[[], kopf.ConnectionInfo]) -> None:
        self._login = login
        connection = login()
        self._http = httpx.Client(
            base_url=connection.server,
            verify=connection.as_ssl_context(),
            proxy=connection.proxy_url,
            trust_env=connection.trust_env,
            timeout=30,
        )

    def get(self, address: ResourceAddress) -> CustomResource | None:
        body = self._find(_path(address.kind, address.namespace, address.name))
        return None if body is None else CustomResource.from_json(address.kind, body)

    def list_all(self, kind: Kind, namespace: str) -> list[CustomResource]:
        return [
            CustomResource.from_json(kind, body)
            for body in self._send("GET", _path(kind, namespace))["items"]
        ]

    def secret(self, namespace: str, name: str) -> Json | None:
        return self._find(f"/api/v1/namespaces/{namespace}/secrets/{quote(name, safe='')}")

    def save_status(self, resource: CustomResource) -> None:
        if (status := resource.status.to_json()) != resource.stored_status:
            self._patch(resource, "uid", "/status", status, "status")
            resource.stored_status = status

    def set_finalizers(self, resource: CustomResource, finalizers: list[str]) -> None:
        self._patch(resource, "resourceVersion", "/metadata/finalizers", finalizers)

    def _patch(
        self, resource: CustomResource, unchanged: str, field: str, value: Any, *subresource: str
    ) -> None:
        """Sets a field, unless the metadata's key `unchanged` has changed since the resource was read."""
        address = resource.address
        operations = [
            {"op": "test", "path": f"/metadata/{unchanged}", "value": resource.metadata[unchanged]},
            {"op": "add", "path": field, "value": value},
        ]
        path = _path(address.kind, address.namespace, address.name, *subresource)
        metadata = self._send("PATCH", path, operations)["metadata"]
        if metadata["generation"] == resource.generation:  # a newer one does not describe `resource.spec`
            resource.metadata = metadata

    def _find(self, path: str) -> Json | None:
        try:
            return self._send("GET", path)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise

    def _send(self, method: str, path: str, patch: list[Json] | None = None) -> Json:
        headers = self._login().as_http_headers()  # a pod's token is replaced every hour
        if patch:
            headers["content-type"] = "application/json-patch+json"
        try:
            response = self._http.request(method, path, json=patch, headers=headers)
        except httpx.HTTPError as error:
            raise ClusterError(f"Kubernetes' API server did not answer ({type(error).__name__}).") from None
        if not response.is_success:
            message = (
                f"Kubernetes answered {response.status_code} {response.reason_phrase} to {method} {path}."
            )
            raise ClusterError(message, response.status_code)
        body: Json = response.json()
        return body


def _path(kind: Kind, namespace: str, *rest: str) -> str:
    return "/".join([f"/apis/{GROUP}/{VERSION}/namespaces/{namespace}", kind.plural, *rest])
