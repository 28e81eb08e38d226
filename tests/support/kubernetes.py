"""Installs the chart's operator on a real Kubernetes API server, and runs it as the chart's service account."""

import base64
import json
import shutil
import subprocess
import sys

from ruamel.yaml import YAML

from tests.support.lakes import ok
from tests.support.services import ROOT, TOOLS, Program, eventually, needed

API = "lakepact.io/v1alpha1"
KINDS = ("Signature", "Subscription", "Trigger", "DataContract", "Warehouse")


def render_chart(values):
    helm = needed(shutil.which(TOOLS / "kubernetes/bin/helm"), "Helm", "helm")
    command = [helm, "template", "lake", ROOT / "compose/helm", "--set", values]
    rendered = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return list(filter(None, YAML(typ="safe").load_all(rendered)))


class Kubectl:
    """Acts as the cluster's administrator. A resource is named as `Kind/name`."""

    def __init__(self, http, ca_file, namespace="sales"):
        self.http, self.ca_file, self.namespace = http, ca_file, namespace

    def within(self, namespace):
        return Kubectl(self.http, self.ca_file, namespace)

    def apply(self, document):
        """Creates an object of any kind, or replaces what an earlier call has set."""
        version, kind, metadata = document["apiVersion"], document["kind"], document["metadata"]
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        if not kind.startswith(("Cluster", "Custom", "Namespace")):
            path += f"/namespaces/{metadata.get('namespace', self.namespace)}"
        return ok(
            self.http.patch(
                f"{path}/{kind.lower()}s/{metadata['name']}?fieldManager=test&fieldValidation=Strict",
                content=json.dumps(document),
                headers={"content-type": "application/apply-patch+yaml"},
            )
        )

    def declare(self, resource, **spec):
        kind, name = resource.split("/")
        self.apply({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec})

    def secret(self, name, is_labelled=True, **values):
        metadata = {"name": name, "labels": {"lakepact.io/readable": "true"} if is_labelled else {}}
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def path(self, resource):
        kind, _, name = resource.partition("/")
        return f"/apis/{API}/namespaces/{self.namespace}/{kind.lower()}s/{name}".rstrip("/")

    def get(self, resource):
        response = self.http.get(self.path(resource))
        return None if response.status_code == 404 else ok(response)

    def delete(self, resource, wait=True):
        ok(self.http.delete(self.path(resource)))
        if wait:
            eventually(lambda: self.get(resource) is None, what=f"the deletion of {resource}")

    def wait(self, resource, reason="Applied", **state):
        """Returns the status, with its `message`, once it is about the present spec and shows these values."""
        seen = {}

        def is_reached():
            body = self.get(resource)
            seen.clear()
            seen.update(body.get("status", {}))
            return (
                seen.get("observedGeneration") == body["metadata"]["generation"]
                and seen["conditions"][0]["reason"] == reason
                and state.items() <= seen["state"].items()
            )

        eventually(is_reached, what=[resource, reason, seen])
        return seen | {"message": seen["conditions"][0]["message"]}

    def token(self, account):
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        return ok(self.http.post(path, json={"spec": {}}))["status"]["token"]

    def write_config(self, folder, token):
        cluster = {"server": str(self.http.base_url).rstrip("/"), "certificate-authority": self.ca_file}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        return str(folder / "kubeconfig")


class Operator(Program):
    """Runs with the arguments of the chart's Deployment, except that its health check listens on loopback."""

    def __init__(self, kubectl, deployment, **environment):
        super().__init__()
        pod = deployment["spec"]["template"]["spec"]
        arguments = [each for each in pod["containers"][0]["args"] if not each.startswith("--health-")]
        self.command = [sys.executable, "-m", "lakepact", *arguments, f"--health-port={self.port}"]
        token = kubectl.token(pod["serviceAccountName"])
        self.environment = {"KUBECONFIG": kubectl.write_config(self.folder, token), **environment}


class NamespaceController(Program):
    """Empties the namespaces that are deleted, which the API server alone does not."""

    def __init__(self, kubectl):
        super().__init__()
        self.command = [
            TOOLS / "kubernetes/bin/kube-controller-manager",
            f"--kubeconfig={kubectl.write_config(self.folder, 'admin-token')}",
            *("--controllers=namespace", "--leader-elect=false", "--secure-port=0"),
        ]

    def ready(self):
        return True
