"""Keeps plaintext secrets out of the database: each is encrypted, or refers to a variable, a file or Vault."""

import base64
import hashlib
import hmac
import os
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_common.vault import Vault

# Without this prefix and the secrets directory, anyone who may create a warehouse could read any server secret.
VARIABLE_PREFIX = "LAKEPACT_STORAGE_"
SEALED = "sealed:"  # starts each encrypted value


class SecretCipher:
    def __init__(self, keys: list[str], folder: Path, vault: Vault | None = None) -> None:
        """The first key encrypts, and any of them decrypts. `folder` holds the files that may be referenced."""
        digests = (hashlib.sha256(key.encode()).digest() for key in keys)
        self._fernet = MultiFernet([Fernet(base64.urlsafe_b64encode(digest)) for digest in digests])
        self._keys, self._folder = keys, folder
        self._vault = vault

    def derive_keys(self, purpose: str) -> list[bytes]:
        """Derives one key for another purpose from each secret key, in the same order."""
        return [hmac.digest(key.encode(), purpose.encode(), "sha256") for key in self._keys]

    def encrypt(self, secret: str) -> str:
        return f"{SEALED}{self._fernet.encrypt(secret.encode()).decode()}"

    def encrypt_or_reference(self, value: str) -> str:
        kind, _, target = value.partition(":")
        if kind == "env" and not target.startswith(VARIABLE_PREFIX):
            raise BadRequestError(f"A secret's environment variable must start with {VARIABLE_PREFIX}")
        if kind == "file" and (".." in Path(target).parts or not Path(target).is_relative_to(self._folder)):
            raise BadRequestError(f"A secret's file must be in {self._folder} (LAKEPACT_SECRETS_DIR)")
        if kind == "vault":
            if self._vault is None:
                raise BadRequestError("A secret can be in Vault only if the server has LAKEPACT_VAULT_URL")
            self._vault.verify(target)
        return value if kind in ("env", "file", "vault") else self.encrypt(value)

    def can_decrypt(self, sealed: str) -> bool:
        try:
            self._fernet.decrypt(sealed.removeprefix(SEALED))
        except InvalidToken:
            return False
        return True

    def decrypt(self, stored: str) -> str:
        kind, _, target = stored.partition(":")
        if kind == "vault":
            if self._vault is None:
                raise UnavailableError(f"The secret {stored} needs LAKEPACT_VAULT_URL on this server")
            return self._vault.read(target)
        try:
            if kind == "sealed":
                return self._fernet.decrypt(target).decode()
            return os.environ[target] if kind == "env" else Path(target).read_text("utf-8-sig").strip()
        except InvalidToken:
            raise UnavailableError(
                "A stored secret cannot be decrypted: LAKEPACT_SECRET_KEY is not the key that encrypted it"
            ) from None
        except (KeyError, OSError, ValueError):
            raise UnavailableError(f"The secret {stored} is not available on this server") from None
