"""Runs a real Keycloak, with a realm that is set up as docs/guides/enable-authentication.md describes."""

import json
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

from tests.support import lakes
from tests.support.docs import snippets
from tests.support.services import TOOLS, Program, needed

GUIDE = "docs/guides/enable-authentication.md"
SECRET = "a-test-secret"  # of every client, and every user's password
_DOCUMENTED_URL = "https://id.example.com/realms/company"


class Keycloak(Program):
    """Has the users alice, bob and service-account-spark. Alice and Spark are in the group `analysts`."""

    marker = "keycloak"
    stop_signal = signal.SIGTERM  # its script passes this on to Java

    def __init__(self, engine_token_seconds=300):
        home = TOOLS / "jars/keycloak"
        javas = [*Path("/usr/lib/jvm").glob("*-2[1-9]-*/bin/java"), *TOOLS.glob("openjdk/lib/jvm/bin/java")]
        needed(javas and (home / "bin/kc.sh").exists(), "Keycloak, with Java 21 or later", self.marker)
        super().__init__()
        for name in ("bin", "conf", "lib", "providers", "themes"):  # Keycloak builds itself in place
            shutil.copytree(home / name, self.folder / name)
        (self.folder / "data/import").mkdir(parents=True)
        (self.folder / "data/import/company-realm.json").write_text(json.dumps(_realm(engine_token_seconds)))
        self.url = f"http://127.0.0.1:{self.port}/realms/company"
        self.token_url = f"{self.url}/protocol/openid-connect/token"
        self.environment = {
            "JAVA": str(max(javas)),
            "JAVA_OPTS": "-Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
        }
        self.command = [
            self.folder / "bin/kc.sh",
            "start-dev",
            "--import-realm",
            "--db=dev-mem",
            "--http-host=127.0.0.1",
            f"--http-port={self.port}",
        ]

    def ready(self):
        return "Listening on" in self.log

    def documented(self, lake):
        """Returns the guide's issuer, PyIceberg script and Spark settings."""
        return snippets(GUIDE, "Use Keycloak", lake, SECRET=SECRET, **{_DOCUMENTED_URL: self.url})[:3]

    @property
    def issuer(self):
        return json.loads(self.documented(self)[0])


@contextmanager
def secured(data, keycloak):
    """Yields an administrator's client of a server that trusts the realm."""
    credential = lakes.command("bootstrap", "--data", data).out.strip().partition("=")[2]
    with lakes.in_thread(data, issuers=[keycloak.issuer]) as lake:
        lake.sign_in(lake.cli("token", LAKEPACT_CREDENTIAL=credential).out.strip())
        yield lake


def _realm(engine_token_seconds):
    def mapper(kind, **config):
        config |= {"access.token.claim": "true"}
        return {"name": kind, "protocol": "openid-connect", "protocolMapper": kind, "config": config}

    # They are on each client, because a realm file with a client scope of its own gets none of the built-in ones.
    mappers = [
        mapper("oidc-audience-mapper", **{"included.custom.audience": "lakepact"}),
        mapper("oidc-group-membership-mapper", **{"claim.name": "groups", "full.path": "false"}),
    ]
    clients = [
        {
            "clientId": "lakepact-cli",
            "publicClient": True,
            "standardFlowEnabled": False,
            "attributes": {"oauth2.device.authorization.grant.enabled": "true"},
        },
        {
            "clientId": "lakepact-console",
            "secret": SECRET,
            "redirectUris": ["http://127.0.0.1/sign-in/done"],  # on loopback, this allows any port
            "attributes": {"pkce.code.challenge.method": "S256"},
        },
        {
            "clientId": "spark",
            "secret": SECRET,
            "standardFlowEnabled": False,
            "serviceAccountsEnabled": True,
            "attributes": {"access.token.lifespan": str(engine_token_seconds)},
        },
    ]
    users = [
        {
            "username": name,
            "email": f"{name}@example.com",
            "emailVerified": True,
            "firstName": name,
            "lastName": "Tester",
            "credentials": [{"type": "password", "value": SECRET}],
            "realmRoles": ["default-roles-company"],
            "groups": groups,
        }
        for name, groups in {"alice": ["analysts"], "bob": []}.items()
    ]
    users.append(
        {"username": "service-account-spark", "serviceAccountClientId": "spark", "groups": ["analysts"]}
    )
    return {
        "realm": "company",
        "enabled": True,
        "oauth2DevicePollingInterval": 1,
        "revokeRefreshToken": True,
        "groups": [{"name": "analysts"}],
        "clients": [client | {"protocolMappers": mappers} for client in clients],
        "users": [user | {"enabled": True} for user in users],
    }
