"""Stand-ins for Okta, Entra ID, Google and Auth0, which cannot run here.

Each follows that provider's documentation where it differs from a plain OpenID provider. Everyone who visits one is
Alice, and confirms at once.
"""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jws, jwt
from joserfc.jwk import RSAKey

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"


class HostedProvider(ThreadingHTTPServer):
    """`id_claims` and `access_claims` go into the next tokens. `polls` are the replies before the user confirms."""

    address_field = "verification_uri"
    polls = ((400, "authorization_pending"),)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = RSAKey.generate_key(2048, {"kid": "key-1"})
        self.issuer = {
            "url": self.url,
            "audience": "api://lakepact",
            "client_id": "console",
            "client_secret": "secret",
            "device_client_id": "command",
        }
        self.id_claims = {"sub": "alice"}
        self.access_claims = {"sub": "alice"}
        self.authorization = {}  # the parameters with which the latest sign-in began
        self._waiting = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sign(self, claims, **header):
        now = int(time.time())
        claims = {"iss": self.url, "iat": now, "exp": now + 3600, "jti": uuid.uuid4().hex, **claims}
        registry = jws.JWSRegistry(strict_check_header=False)
        registry.check_header = lambda _: None  # so that a test can send a header that must be refused
        return jwt.encode(
            {"alg": "RS256", "kid": self.key.kid, **header}, claims, self.key, registry=registry
        )

    def access_token(self):
        return self.sign({"aud": self.issuer["audience"], **self.access_claims})

    def reply(self, path, form, headers):
        """Returns a status, and a JSON body or the address of a redirect."""
        match path:
            case "/.well-known/openid-configuration":
                return 200, {
                    "issuer": self.url,
                    "jwks_uri": f"{self.url}/keys",
                    "authorization_endpoint": f"{self.url}/authorize",
                    "device_authorization_endpoint": f"{self.url}/device",
                    "introspection_endpoint": f"{self.url}/introspect",
                    "token_endpoint": f"{self.url}/token",
                }
            case "/keys":
                return 200, {"keys": [self.key.as_dict(private=False)]}
            case "/authorize":
                self.authorization = form
                return 302, f"{form['redirect_uri']}?{urlencode({'code': 'code', 'state': form['state']})}"
            case "/device":
                self.authorization = form
                self._waiting = list(self.polls)
                codes = {"device_code": "device", "user_code": "ABCD", "expires_in": 1800, "interval": 5}
                return 200, codes | {self.address_field: f"{self.url}/activate"}
            case "/introspect":
                return 200, {
                    "active": True,
                    "aud": self.issuer["audience"],
                    "client_id": "console",
                    **self.access_claims,
                }
            case "/token" if form["grant_type"] == DEVICE_GRANT and self._waiting:
                status, code = self._waiting.pop(0)
                return status, {"error": code}
            case "/token":
                request = self.authorization
                id_token = self.sign(
                    {"aud": request["client_id"], "nonce": request.get("nonce"), **self.id_claims}
                )
                tokens = {"access_token": self.access_token(), "id_token": id_token}
                if form["grant_type"] == DEVICE_GRANT:
                    tokens["refresh_token"] = "refresh"
                return 200, {"token_type": "Bearer", "expires_in": 3600, **tokens}
        return 404, {}


class Okta(HostedProvider):
    """A custom authorization server. `sub` is the login in an access token, and the user's id in an ID token."""

    def __init__(self):
        super().__init__()
        self.id_claims = {"sub": "00u2yulup4eWbOttd1t7"}
        self.access_claims = {
            "sub": "alice@example.com",
            "uid": "00u2yulup4eWbOttd1t7",
            "groups": ["analysts"],
        }


class Entra(HostedProvider):
    """Alice is in too many groups for a token. This is also Microsoft Graph, which knows them."""

    object_id = "aaaaaaaa-0000-1111-2222-bbbbbbbbbbbb"

    def __init__(self):
        super().__init__()
        self.groups = [str(uuid.UUID(int=number)) for number in range(1000)]
        self.may_read_groups = True
        overage = {
            "oid": self.object_id,
            "_claim_names": {"groups": "src1"},
            "_claim_sources": {"src1": {"endpoint": f"{self.url}/retired-api/getMemberObjects"}},
        }
        self.id_claims = {"sub": "pairwise-for-the-console", **overage}
        self.access_claims = {"sub": "pairwise-for-the-api", **overage}

    def reply(self, path, form, headers):
        if form.get("grant_type") == "client_credentials":
            if (form["client_secret"], form["scope"]) != ("secret", f"{self.url}/.default"):
                return 401, {"error": "invalid_client"}
            return 200, {"access_token": "for-graph", "token_type": "Bearer", "expires_in": 3599}
        if path == f"/v1.0/directoryObjects/{self.object_id}/getMemberGroups":
            if headers["authorization"] != "Bearer for-graph" or not self.may_read_groups:
                return 403, {"error": {"code": "Authorization_RequestDenied"}}
            return (200, {"value": self.groups}) if "securityEnabledOnly" in form else (400, {})
        return super().reply(path, form, headers)


class Google(HostedProvider):
    """Access tokens are opaque, a device has a secret, and there is no scope `offline_access`."""

    address_field = "verification_url"
    polls = ((428, "authorization_pending"), (403, "slow_down"))

    def __init__(self):
        super().__init__()
        self.id_claims = {"sub": "1076915035", "email": "alice@example.com", "email_verified": True}
        self.issuer |= {
            "audience": "command",
            "device_client_secret": "not-confidential",
            "use_id_token": True,
            "scope": "openid profile email",
            "user_claim": "email",
        }

    def access_token(self):
        return "ya29.opaque"

    def reply(self, path, form, headers):
        if "offline_access" in form.get("scope", ""):
            return 400, {"error": "invalid_scope"}
        if (
            path == "/token"
            and form.get("client_id") == "command"
            and form.get("client_secret") != "not-confidential"
        ):
            return 401, {"error": "invalid_client"}
        return super().reply(path, form, headers)


class Auth0(HostedProvider):
    """An access token is a JWT only if the sign-in names an API in `audience`."""

    polls = ((403, "authorization_pending"), (429, "slow_down"))

    def __init__(self):
        super().__init__()
        self.id_claims = {"sub": "auth0|123"}
        self.access_claims = {"sub": "auth0|123", "https://example.com/groups": ["analysts"]}
        self.issuer["groups_claim"] = "https://example.com/groups"

    def access_token(self):
        if audience := self.authorization.get("audience"):
            return self.sign({"aud": [audience, f"{self.url}/userinfo"], **self.access_claims})
        return "opaque"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        form = json.loads(text) if text.startswith("{") else dict(parse_qsl(text or url.query))
        status, reply = self.server.reply(url.path, form, self.headers)
        body = b"" if status == 302 else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header(*(("location", reply) if status == 302 else ("content-type", "application/json")))
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass
