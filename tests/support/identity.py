"""Runs a real OpenID provider, OpenFGA and Kubernetes API server."""

import base64
import json
import re
import shutil
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support import lakes
from tests.support.services import TOOLS, Program, free_port, needed


def unsigned(**claims):
    parts = (
        base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=")
        for each in ({"alg": "none"}, claims)
    )
    return ".".join(parts) + "."


class Provider(Program):
    def __init__(self):
        library = TOOLS / "node/node_modules/oidc-provider/lib/index.js"
        needed(shutil.which("node") and library.exists(), "oidc-provider", "oidc")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = ["node", Path(__file__).with_name("provider.mjs"), library, self.port]
        self.issuer = {
            "url": self.url,
            "audience": "lakepact",
            "client_id": "console",
            "client_secret": "secret",
        }
        self.new_key()

    def new_key(self):
        self.key = RSAKey.generate_key(2048, {"kid": uuid.uuid4().hex})
        (self.folder / "keys.json").write_text(json.dumps({"keys": [self.key.as_dict(private=True)]}))

    def token(self, name, **more):
        form = {"grant_type": "client_credentials", "client_id": name, "client_secret": "secret", **more}
        return lakes.ok(httpx.post(f"{self.url}/token", data=form))["access_token"]

    def claims(self, name, **more):
        return {"iss": self.url, "aud": "lakepact", "sub": name, "exp": time.time() + 600, **more}

    def signed(self, name, key=None, alg="RS256", **claims):
        """Returns a token with arbitrary claims, signed with the provider's key."""
        return jwt.encode(
            {"alg": alg, "kid": self.key.kid}, self.claims(name, **claims), key or self.key, [alg]
        )

    def confirm_device(self, address, name):
        """Submits each of the provider's forms, as a user would in a browser."""
        with httpx.Client(follow_redirects=True) as browser:
            page = browser.get(address)
            while form := re.search(r'<form[^>]*action="([^"]+)"', page.text):
                fields = dict(re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', page.text))
                page = browser.post(page.url.join(form[1]), data={**fields, "login": name, "password": "any"})
        assert "Success" in page.text


# For the tests that every authorizer must pass. These are evaluated for each decision, and change none.
IDLE_POLICIES = """
permit (principal, action, resource) when { resource.tags.contains("for everyone") };
forbid (principal, action, resource) when { resource.tags.contains("for nobody") };
"""


def authorizer(name, request):
    """Returns the settings for `openfga` or `cedar`. Any other name stands for the built-in authorizer."""
    if name == "cedar":
        folder = request.getfixturevalue("tmp_path_factory").mktemp("policies")
        (folder / "idle.cedar").write_text(IDLE_POLICIES)
        return {"cedar_policies": folder}
    return {"openfga_url": request.getfixturevalue("openfga").store()} if name == "openfga" else {}


class OpenFga(Program):
    def __init__(self):
        program = needed(shutil.which(TOOLS / "openfga/openfga"), "OpenFGA", "openfga")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        addresses = [f"--http-addr=127.0.0.1:{self.port}", f"--grpc-addr=127.0.0.1:{free_port()}"]
        self.command = [program, "run", *addresses, "--playground-enabled=false", "--metrics-enabled=false"]

    def ready(self):
        return httpx.get(f"{self.url}/healthz").is_success

    def store(self):
        return f"{self.url}/stores/{lakes.ok(httpx.post(f'{self.url}/stores', json={'name': 'test'}))['id']}"


@contextmanager
def kubernetes(certificates, more_flags=""):
    """Yields an administrator's HTTP client, and the issuer's settings."""
    programs = TOOLS / "kubernetes/bin"
    needed((programs / "kube-apiserver").exists(), "Kubernetes", "kubernetes")
    etcd, api, pem = Program(), Program(), certificates / "server.pem"
    store, peer = f"http://127.0.0.1:{etcd.port}", f"http://127.0.0.1:{free_port()}"
    etcd.command = [programs / "etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd.command += [
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    (api.folder / "accounts.pem").write_bytes(RSAKey.generate_key(2048).as_pem(private=True))
    (api.folder / "users.csv").write_text("admin-token,admin,1,system:masters\n")
    (api.folder / "token").write_text("admin-token\n")
    flags = f"""etcd-servers={store} secure-port={api.port} bind-address=127.0.0.1 advertise-address=127.0.0.1
        endpoint-reconciler-type=none tls-cert-file={pem} tls-private-key-file={pem} token-auth-file=users.csv
        service-account-issuer=https://kubernetes.default.svc service-account-key-file=accounts.pem
        service-account-signing-key-file=accounts.pem service-cluster-ip-range=10.0.0.0/24 {more_flags}"""
    api.command, url = (
        [programs / "kube-apiserver", *(f"--{each}" for each in flags.split())],
        f"https://127.0.0.1:{api.port}",
    )
    trust = httpx.create_ssl_context()
    trust.load_verify_locations(certificates / "ca.pem")
    admin = httpx.Client(
        base_url=url, verify=trust, headers={"authorization": "Bearer admin-token"}, timeout=30
    )
    api.ready = lambda: admin.get("/api/v1/namespaces/default").is_success
    with admin, etcd, api:
        files = {"ca_file": str(certificates / "ca.pem"), "token_file": str(api.folder / "token")}
        yield admin, {"kind": "kubernetes", "url": url, "audience": "lakepact", "prefix": "k8s", **files}


@contextmanager
def secured(data, provider, **settings):
    """Yields an administrator's client of a server with authentication. `lake.user(NAME)` acts as another user."""
    with lakes.in_thread(data, **{"issuers": [provider.issuer], "admins": "root", **settings}) as lake:
        lake.sign_in(provider.signed("root", exp=time.time() + 1e9))
        lake.user = lambda name, warehouse="default": lakes.TestServer(
            lake.url, warehouse, provider.token(name)
        )
        yield lake
