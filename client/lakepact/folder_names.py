"""Works out the name under which a server remembers what a folder holds.

The name must be the same in every checkout, and differ between repositories whose folders are called the same.
"""

import os
import re
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lakepact.errors import LakepactError
from lakepact_common.names import is_readable
from lakepact_common.yaml_nodes import DocumentError, decode

NAME_FILE = ".lakepact-folder"
MAX_NAME_LENGTH = 200

_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/]*@)?([^/]*?)(?::\d*)?(/[^?#]*).*", re.IGNORECASE)
_SCP_ADDRESS = re.compile(r"(?:[^/]*@)?([^/:]+):(.*)")


@dataclass(frozen=True)
class FolderName:
    name: str
    enclosing: list[str] = field(default_factory=list)  # the names of the directories above, outermost first
    is_part: bool = False  # whether the directory lies inside the folder that has this name


def of(directory: Path) -> FolderName:
    """Uses a name file if there is one, else the place in a Git repository, else the place on this machine."""
    directory = directory.resolve()
    for candidate in (directory, *directory.parents):
        if (candidate / NAME_FILE).is_file():
            return FolderName(_read_name(candidate / NAME_FILE), is_part=candidate != directory)
    if remote := _git(directory, "config", "--local", "--get", "remote.origin.url"):
        origin = repository_name(remote)
        path = PurePosixPath(_git(directory, "rev-parse", "--show-prefix"))
    else:
        origin = socket.gethostname()
        path = PurePosixPath(directory.as_posix())
    return FolderName(f"{origin}:{path}", [f"{origin}:{parent}" for parent in reversed(path.parents)])


def repository_name(remote: str) -> str:
    """Returns the host and path of a remote, which HTTPS and SSH addresses share. Credentials are left out."""
    if match := _URL.fullmatch(remote) or _SCP_ADDRESS.fullmatch(remote):
        remote = f"{match[1]}/{match[2].lstrip('/')}".lower()
    return remote.rstrip("/").removesuffix(".git")


def _read_name(file: Path) -> str:
    try:
        with file.open("rb") as source:
            name = decode(source.read(4096)).strip()
    except OSError as error:
        raise LakepactError(f"{file}: {error.strerror}") from None
    except DocumentError as error:
        raise LakepactError(f"{file}: {error.message}. {error.suggestion}") from None
    if not (0 < len(name) <= MAX_NAME_LENGTH and is_readable(name)):
        raise LakepactError(f"{file} must hold a name, on one line of at most {MAX_NAME_LENGTH} characters.")
    return name


def _git(directory: Path, *arguments: str) -> str:
    """Returns a command's output, or nothing if it fails or Git is not installed."""
    # Git sets these for a hook, and would then take any directory for the top of the repository.
    environment = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        result = subprocess.run(
            ["git", "-C", directory, *arguments], capture_output=True, env=environment, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return ""
    return result.stdout.decode(errors="replace").rstrip("\r\n")
