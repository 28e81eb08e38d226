"""Every container image that the project names is pinned to one release."""

import re

import pytest

from tests.support.services import ROOT

_IMAGE = re.compile(r"""\bimage: +["']?([^\s"'{$,}]+)|^FROM +(\S+)|\bdocker://(\S+)""", re.MULTILINE)
_DOCKER_COMMAND = re.compile(r"\bdocker (?:run|pull)\b(?:.*\\\n)*.*")
# The releases of these two have two numbers. For the others, a tag such as 3.13 moves with each patch.
_PINNED = re.compile(
    r"(postgres|chrislusf/seaweedfs):\d+\.\d+(-\S+)?|\S+:v?\d+\.\d+\.\d+\S*|\S+@sha256:\w{64}"
)


def texts(*folders):
    for folder in folders:
        for file in sorted((ROOT / folder).rglob("*")):
            if file.suffix in (".yaml", ".yml", ".tpl", ".md") or file.name == "Dockerfile":
                text = file.read_text(encoding="utf-8")
                # In the other files, FROM starts a line of SQL.
                yield text if file.name == "Dockerfile" else text.replace("\nFROM ", "\n")


def images(text):
    return ["".join(groups) for groups in _IMAGE.findall(text)]


def test_every_image_is_pinned():
    named = {image for text in texts("compose", ".github", "docs", "examples") for image in images(text)}
    assert {"postgres", "python", "lakepact"} <= {image.partition(":")[0] for image in named}
    assert [image for image in named if not _PINNED.fullmatch(image)] == []


def test_every_docker_command_in_the_docs_names_a_pinned_image():
    pages = [(ROOT / "README.md").read_text(encoding="utf-8"), *texts("docs", "examples")]
    commands = [command for page in pages for command in _DOCKER_COMMAND.findall(page)]
    assert [command for command in commands if not any(map(_PINNED.fullmatch, command.split()))] == []


@pytest.mark.parametrize(
    "line",
    [
        "image: minio/minio",
        "image: 'nats:2'",
        "image: postgres:17",
        "FROM python:3.13-slim",
        "image: a:latest",
    ],
)
def test_a_moving_tag_does_not_count_as_pinned(line):
    (image,) = images(line)
    assert not _PINNED.fullmatch(image)


def test_compose_and_the_chart_name_our_image_by_the_projects_version():
    (version,) = re.findall(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    ours = [image for text in texts("compose") for image in images(text) if image.startswith("lakepact")]
    assert ours == [f"lakepact:{version}"] * 2
