"""Reads the values of a resource's `${NAME}` variables from the Secrets of its own namespace."""

import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from lakepact_app.operator.cluster import Cluster, ClusterError
from lakepact_app.operator.resources import GROUP, CustomResource, NotApplied, Reason
from lakepact_common.json_types import Json
from lakepact_common.yaml_nodes import VARIABLE

# Without it, anyone who may create a Subscription could have any Secret of the namespace sent to a webhook.
SECRET_LABEL = f"{GROUP}/readable"
# The server shows the other fields to other users, and puts them in events.
_SECRET_FIELDS = ("notify", "options", "to")


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict, repr=False)
    versions: list[str] = field(default_factory=list)  # they change when a Secret does, and reveal nothing

    def load(self, cluster: Cluster, resource: CustomResource) -> None:
        declared = resource.spec.get("variables", {})
        _check_uses(resource.spec, declared)
        for variable, source in sorted(declared.items()):
            name, key = source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]
            secret = _read_secret(cluster, resource.address.namespace, name)
            try:
                value = base64.b64decode(secret.get("data", {}).get(key, "")).decode().strip()
            except UnicodeError:
                value = ""
            if not value:
                raise NotApplied(Reason.WAITING, f"Secret {name} has no text under the key {key!r}.")
            self.values[variable] = value
            self.versions.append(secret["metadata"]["resourceVersion"])

    def substitute(self, text: str) -> str:
        return VARIABLE.sub(lambda match: match[0][1:] if match[1] else self.values[match[2]], text)

    def hide(self, text: str) -> str:
        """Replaces each value in a message, and the host of a URL, which the server's messages name."""
        secrets = set()
        for value in self.values.values():
            secrets |= {value, repr(value)[1:-1]}
            with suppress(ValueError):
                secrets.add(urlsplit(value).hostname or value)
        pattern = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        return re.sub(pattern, "***", text) if secrets else text


def _check_uses(spec: Json, declared: Json) -> None:
    for key, value in spec.items():
        if key == "source":  # a contract has no variables
            continue
        for escape, name in VARIABLE.findall(json.dumps(value)):
            if not escape and key not in _SECRET_FIELDS:
                raise NotApplied(
                    Reason.INVALID, f"spec.{key} is not kept secret, so it cannot use a variable."
                )
            if not escape and name not in declared:
                raise NotApplied(
                    Reason.INVALID, f"spec.{key} uses ${{{name}}}, which is not in spec.variables."
                )


def _read_secret(cluster: Cluster, namespace: str, name: str) -> Json:
    try:
        secret = cluster.secret(namespace, name)
    except ClusterError as error:
        raise NotApplied(Reason.UNAVAILABLE, f"Secret {name} cannot be read. {error}") from None
    if secret is None or secret["metadata"].get("labels", {}).get(SECRET_LABEL) != "true":
        raise NotApplied(
            Reason.WAITING, f"Namespace {namespace} has no Secret {name} with the label {SECRET_LABEL}=true."
        )
    return secret
