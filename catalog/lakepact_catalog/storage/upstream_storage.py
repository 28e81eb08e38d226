"""Chooses what an engine gets of the storage settings and credentials that an upstream REST catalog has sent."""

import re

from lakepact_common.json_types import Json

# Anything else may be a token for the upstream catalog itself, with which an engine could go around Lakepact.
_FOR_STORAGE = ("s3.", "adls.", "gcs.", "client.region")
_CALLS_THE_UPSTREAM = re.compile("signer|signing|refresh-credentials")
_IS_SECRET = re.compile("secret|token|key")


def passed_on(offered: Json, table_location: str) -> Json:
    """Returns the spec's `config` and `storage-credentials`. Older catalogs send their credentials only in `config`."""
    config = _for_storage(offered["config"])
    credentials = [
        {"prefix": credential["prefix"], "config": _for_storage(credential["config"])}
        for credential in offered["storage-credentials"]
    ]
    if not credentials and any(map(_IS_SECRET.search, config)):
        credentials = [{"prefix": table_location, "config": config}]
    return {"config": config, "storage-credentials": credentials}


def _for_storage(config: Json) -> Json:
    return {
        key: value
        for key, value in config.items()
        if key.startswith(_FOR_STORAGE) and not _CALLS_THE_UPSTREAM.search(key)
    }
