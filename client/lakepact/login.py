"""Gets a client's token from `LAKEPACT_TOKEN`, `LAKEPACT_CREDENTIAL`, or the login that `lakepact login` saved."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lakepact import oauth
from lakepact.errors import LakepactError

_EXPIRY_MARGIN_SECONDS = 30


class Login:
    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = url
        self._fixed_token = (token or os.environ.get("LAKEPACT_TOKEN") or "").strip()
        self._credential = os.environ.get("LAKEPACT_CREDENTIAL", "").strip()
        self._session: dict[str, Any] = {}
        home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111 - never raises
        self._file = home / "lakepact" / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"

    def token(self, rejected: str | None = None) -> str | None:
        """Returns a valid token. `rejected` is one that the server has refused before it expired."""
        if self._fixed_token:
            return self._fixed_token
        if not (self._credential or self._is_usable(rejected)):
            # Another process may have logged in again, or used up this one's refresh token.
            with suppress(OSError, ValueError):
                self._session = json.loads(self._file.read_text(encoding="utf-8-sig"))
        if not self._is_usable(rejected):
            self._renew()
        return self._session.get("access_token")

    def by_device(
        self,
        issuer: str,
        client_id: str,
        scope: str,
        show: Callable[[str], None],
        *,
        audience: str | None = None,
        client_secret: str | None = None,
        use_id_token: bool = False,
    ) -> None:
        """Logs in with the device flow and saves the login. `show` prints the instructions for the user."""
        device_endpoint, token_endpoint = oauth.discover_device_flow(issuer)
        tokens = oauth.run_device_flow(
            device_endpoint, token_endpoint, client_id, scope, show, audience=audience, secret=client_secret
        )
        session = {
            "endpoint": token_endpoint,
            "client_id": client_id,
            "client_secret": client_secret,
            "use_id_token": use_id_token,
        }
        self._keep(session, tokens)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def _is_usable(self, rejected: str | None) -> bool:
        expires_at: float = self._session.get("expires_at", 0)
        is_fresh = expires_at >= time.time() + _EXPIRY_MARGIN_SECONDS
        return is_fresh and self._session.get("access_token") != rejected

    def _renew(self) -> None:
        session = self._session
        if self._credential:
            client_id, _, secret = self._credential.partition(":")
            self._session = oauth.client_credentials(
                f"{self._url}/catalog/v1/oauth/tokens", client_id, secret
            )
        elif "refresh_token" in session:
            try:
                tokens = oauth.refresh(
                    session["endpoint"],
                    session["client_id"],
                    session["refresh_token"],
                    session.get("client_secret"),
                )
            except oauth.TokenDeniedError:
                raise LakepactError("Your login has expired. Run: lakepact login", 401) from None
            self._keep(session, tokens)

    def _keep(self, session: dict[str, Any], tokens: dict[str, Any]) -> None:
        if session.get("use_id_token"):
            tokens = oauth.with_id_token_as_bearer(tokens)
        self._session = session | tokens
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only its owner can read a temporary file.
        with tempfile.NamedTemporaryFile("w", dir=self._file.parent, delete=False) as temporary:
            json.dump(self._session, temporary)
        Path(temporary.name).replace(self._file)
