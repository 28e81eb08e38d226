"""Uploads that take longer than the storage may otherwise stay silent."""

import os
import time
import uuid

import pytest

from lakepact_common.errors import UnavailableError
from lakepact_iceberg.io import object_store
from lakepact_iceberg.io.object_store import ObjectStore
from tests.support.faulty_proxy import FaultyProxy


@pytest.fixture
def proxy(minio):
    with FaultyProxy(minio.port) as running:
        running.root = f"s3://lake/{uuid.uuid4().hex}"
        options = minio.options | {"s3.endpoint": f"http://127.0.0.1:{running.port}"}
        running.store = ObjectStore(running.root, lambda: options)
        yield running


@pytest.mark.parametrize(("method", "mib"), [("write", 2), ("upload", 2), ("upload", 11)])
def test_a_slow_upload_succeeds_at_its_first_attempt(proxy, tmp_path, method, mib):
    content = os.urandom(mib << 20)
    (tmp_path / "file").write_bytes(content)
    proxy.before(b"PUT /", lambda: time.sleep(object_store.STALL_SECONDS + 1))
    getattr(proxy.store, method)(f"{proxy.root}/file", content if method == "write" else tmp_path / "file")
    assert len(proxy.sent) < len(content) + 100_000
    assert proxy.store.read(f"{proxy.root}/file") == content


def test_a_small_write_still_gives_up_on_a_silent_store(proxy):
    proxy.answer(b"PUT /")
    with pytest.raises(UnavailableError, match="Storage failed"):
        proxy.store.write(f"{proxy.root}/file", b"metadata")
