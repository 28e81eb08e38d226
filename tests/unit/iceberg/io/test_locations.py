"""Tests normalizing and comparing storage locations."""

import ntpath
from pathlib import PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import pytest

from lakepact_common.errors import BadRequestError
from lakepact_iceberg.io import locations


@pytest.mark.parametrize(
    ("location", "normalized"),
    [("s3a://lake/orders/", "s3://lake/orders"), ("file:/lake/orders", "file:///lake/orders")],
)
def test_a_location_has_one_normal_form(location, normalized):
    assert locations.normalize(location) == normalized


@pytest.mark.parametrize("path", ["a/../b", "a/%2e%2E/b", "a//b", "a?b", "a#b"])
def test_an_ambiguous_location_is_rejected(path):
    with pytest.raises(BadRequestError):
        locations.normalize(f"s3://lake/{path}")


@pytest.mark.parametrize(
    ("path", "is_within"), [("orders/data", True), ("orders", False), ("orders2", False)]
)
def test_only_a_location_below_a_prefix_is_within_it(path, is_within):
    assert locations.is_within(f"s3://lake/{path}", "s3://lake/orders") is is_within


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(locations, "_IS_WINDOWS", True)
    monkeypatch.setattr(locations, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(locations, "normalize", locations.normalize.__wrapped__)  # without its cache


@pytest.mark.parametrize("path", ["/my lake/100%", "/C:/lake"])
def test_a_posix_path_is_its_location_as_it_stands(path):
    assert locations.from_path(PurePosixPath(path)) == f"file://{path}"
    assert locations.to_path(f"file://{path}") == path


def test_a_windows_path_is_rejected_on_other_platforms():
    with pytest.raises(BadRequestError):
        locations.normalize(r"C:\lake")


@pytest.mark.parametrize(
    "location",
    [
        r"C:\my lake\t",
        "c:/my lake/t/",
        "/C:/my lake/t",
        "file:/C:/my lake/t",
        r"file://C:\my lake\t",
        "file:///c:/my lake/t",
    ],
)
def test_a_location_on_a_drive_has_one_normal_form(windows, location):
    assert locations.normalize(location) == locations.resolve(location) == "file:///C:/my lake/t"
    assert "/C:/my lake/t" in locations.spellings([location])  # or its file would count as an orphan


@pytest.mark.parametrize("path", [r"C:\Users\Zoë\my lake", "D:\\"])
def test_a_windows_path_survives_the_round_trip(windows, path):
    location = locations.normalize(locations.from_path(PureWindowsPath(path)))
    assert PureWindowsPath(locations.to_path(location)) == PureWindowsPath(path)


@pytest.mark.parametrize(
    "location", [r"C:\lake\..\Windows", "C:lake", r"\\server\share", "file://server/share", r"s3://lake/a\b"]
)
def test_an_ambiguous_or_remote_windows_path_is_rejected(windows, location):
    with pytest.raises(BadRequestError):
        locations.normalize(location)


def test_a_network_share_has_no_location(windows):
    with pytest.raises(BadRequestError, match="network share"):
        locations.from_path(PureWindowsPath(r"\\server\share\lake"))


def test_an_hdfs_location_keeps_the_case_of_its_name_service():
    assert locations.normalize("HDFS://Main/lake/") == "hdfs://Main/lake"


@pytest.mark.parametrize(
    "location",
    [
        "hdfs:///lake",
        "hdfs://main",
        "hdfs://root@main/lake",
        "hdfs://host:08020/lake",
        "hdfs://host:65536/lake",
        "hdfs://main/a:b",
        "hdfs://main/.reserved/raw/lake",
        "hdfs://main/lake/.snapshot/monday",
    ],
)
def test_an_ambiguous_hdfs_location_is_rejected(location):
    with pytest.raises(BadRequestError, match="HDFS"):
        locations.normalize(location)


@pytest.mark.parametrize(
    ("other", "overlaps"),
    [
        ("hdfs://host/lake", True),
        ("hdfs://Main/lake/inner", True),
        ("hdfs://host:8020/lake2", False),
        ("s3://host/lake", False),
    ],
)
def test_hdfs_locations_overlap_by_their_paths_alone(other, overlaps):
    assert locations.overlap("hdfs://host:8020/lake", other) == overlaps
