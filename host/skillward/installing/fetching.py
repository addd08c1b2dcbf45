"""Getting what an operator names onto the disk: bytes, a path, a URL or a git repository."""

import os
import re
import shutil
import subprocess
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from skillward.installing.store import InstallError
from skillward.installing.unpacking import MAX_SIZE, copy_folder, is_archive, unpack

Given = str | os.PathLike[str] | bytes

_PATIENCE = 600
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w, .-]+\])?\s*([<>=!~][\w\s<>=!~,.*+-]*)?(;[^\n@]*)?")
_FILE_NAME = re.compile(r".*\.(whl|zip|skill|md|tar\.\w+|tgz)", re.IGNORECASE)
_GIT = re.compile(r"git\+.*|(git|ssh)://.*|[\w.-]+@[\w.-]+:.*|\w+://.*\.git/?(@[^#]*)?(#.*)?")
# A repository's own page, or that of a folder or a SKILL.md in it.
_FORGE = re.compile(
    r"(?P<url>https://(?:github\.com|gitlab\.com|codeberg\.org)/[^/]+/[^/?#]+)"
    r"(?:/(?:-/)?(?:tree|blob|src/branch)/(?P<ref>[^/]+)(?:/(?P<folder>.*?))?)?/?(?i:skill\.md)?"
)


@dataclass(frozen=True)
class Fetched:
    """A folder or a wheel of our own; or, with neither, a requirement for the package index."""

    origin: str | None
    path: Path | None
    title: str = "skill"  # what its folder was called


def is_requirement(text: str) -> bool:
    """A package by name. A URL or an option would let a stranger choose what the installer does."""
    return bool(_REQUIREMENT.fullmatch(text)) and not _FILE_NAME.fullmatch(text)


def fetch(given: Given, scratch: Path) -> Fetched:
    if isinstance(given, bytes):
        (file := scratch / "given").write_bytes(given)
        return _from_file(file, None, scratch)
    text = os.fspath(given)
    if os.path.exists(path := os.path.expanduser(text)):
        found = Path(path).resolve()
        if found.is_dir():
            copy_folder(found, scratch / "tree")
            return Fetched(str(found), scratch / "tree", found.name)
        return _from_file(found, str(found), scratch)
    origin = re.sub(r"(?<=://)[^/@]*:[^/@]*@|(?<=https://)[^/@]*@", "", text)  # a token is not recorded
    if _GIT.fullmatch(text) or _FORGE.fullmatch(text):
        return _from_git(text, origin, scratch)
    if text.startswith(("https://", "http://", "file://")):
        return _from_file(_download(text, scratch), origin, scratch)
    if isinstance(given, str) and is_requirement(text):
        return Fetched(text, None)
    raise InstallError(f"{origin} does not exist, and is not a URL or the name of a package")


def _from_file(file: Path, origin: str | None, scratch: Path) -> Fetched:
    if not file.is_file() or file.stat().st_size > MAX_SIZE:
        raise InstallError(f"{origin or 'it'} is not a file of at most {MAX_SIZE // 10**6}MB")
    tree, title = scratch / "tree", file.parent.name if file.name.lower() == "skill.md" else file.name.partition(".")[0]
    if file.suffix == ".whl":
        unpack(file, tree)  # only to hold it to the limits
        return Fetched(origin, file)
    if is_archive(file):
        unpack(file, tree)
    elif file.suffix.lower() in (".zip", ".skill", ".gz", ".tgz"):
        raise InstallError(f"{file.name} is damaged, or is not an archive")
    else:
        tree.mkdir()
        shutil.copyfile(file, tree / "SKILL.md")
    return Fetched(origin, tree, title)


def _download(url: str, scratch: Path) -> Path:
    (folder := scratch / "download").mkdir()
    file = folder / (os.path.basename(unquote(urlsplit(url).path)).strip(".\0") or "skill")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, file.open("wb") as output:
            while file.stat().st_size <= MAX_SIZE and (chunk := response.read(1 << 20)):
                output.write(chunk)
            if file.stat().st_size <= MAX_SIZE and getattr(response, "length", None):
                raise InstallError("the download was cut short")
    except (OSError, HTTPException) as error:
        raise InstallError(f"it cannot be downloaded: {error}") from None
    return file


def locate_in_git(text: str) -> tuple[str, str, str]:
    """The repository, the commit and the folder that a URL names, as pip or a forge's page spells them."""
    if page := not _GIT.fullmatch(text) and _FORGE.fullmatch(text):
        return page["url"], page["ref"] or "HEAD", unquote(page["folder"] or "")
    url, _, fragment = text.removeprefix("git+").partition("#")
    pinned = re.fullmatch(r"((?:\w+://[^/]*/|[^/:]+:(?!//))[^@]+)@(.+)", url)
    return (
        (pinned[1] if pinned else url),
        (pinned[2] if pinned else "HEAD"),
        parse_qs(fragment).get("subdirectory", [""])[0],
    )


def _from_git(text: str, origin: str, scratch: Path) -> Fetched:
    url, ref, folder = locate_in_git(text)
    if ref.startswith("-"):
        raise InstallError(f"{ref!r} is not a branch, a tag or a commit")
    clone = scratch / "clone"
    clone.mkdir()
    # A checkout runs hooks and the filters that the repository's attributes name, so it gets no settings at all.
    unset = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for words, variables in (
        (["init", "--quiet", "--template="], {}),
        (["fetch", "--quiet", "--depth=1", "--no-recurse-submodules", "--", url, ref], {}),
        (["checkout", "--quiet", "FETCH_HEAD"], unset),
    ):
        environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        environment |= {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "GIT_TERMINAL_PROMPT": "0", **variables}
        try:
            subprocess.run(
                ["git", *words], cwd=clone, env=environment, capture_output=True, check=True, timeout=_PATIENCE
            )
        except subprocess.CalledProcessError as error:
            raise InstallError(f"git could not fetch it: {error.stderr.decode(errors='replace').strip()}") from None
        except (FileNotFoundError, subprocess.TimeoutExpired):
            raise InstallError(f"git is not installed, or took over {_PATIENCE}s") from None
    (clone / ".git/FETCH_HEAD").unlink()  # it holds the URL, which may hold a token
    chosen = inside(clone, folder)
    copy_folder(chosen, scratch / "tree")
    return Fetched(origin, scratch / "tree", os.path.basename((folder or url).rstrip("/")).removesuffix(".git"))


def inside(tree: Path, folder: str) -> Path:
    if not (chosen := (tree / folder).resolve()).is_relative_to(tree) or not chosen.is_dir():
        raise InstallError(f"it has no folder {folder!r}")
    return chosen
