"""Programs that can run any code, which no rule on arguments can bind."""

import re

from skillward_policies.commands.words import Word, Words, base_name
from skillward_policies.commands.wrappers import SHELLS

_ANY_CODE = {
    "shells": " ".join(SHELLS) + " busybox csh fish pwsh tcsh",
    "languages": "Rscript bun deno dotnet java julia lua luajit node nodejs perl php pypy python ruby tclsh",
    "tools with a command language": "awk ed emacs ex gawk gdb less man mawk nvim psql sed sqlite3 vi vim",
    "tools with an option or hook for a command": "fd git hg rg rsync scp sort split ssh tar zip",
    "builders": "bazel cargo cc clang cmake g++ gcc go gradle just make meson mvn ninja rake rustc",
    "package managers": "bundle composer conda gem hatch npm npx pdm pip pipx pnpm poetry uv uvx yarn",
    "runners of project code": "eslint ipython jest jupyter mypy nox pre-commit pytest tox tsx vitest",
    "wrappers that are not judged through": (
        "bwrap chroot docker ltrace nsenter parallel podman prlimit screen script setarch setpriv strace su "
        "tmux unshare valgrind xvfb-run"
    ),
}
_NAMES = frozenset(" ".join(_ANY_CODE.values()).split())
_MODULE = re.compile(r"-[bBdEiIOPqsSuv]*m(.*)")


def runs_any_code(program: str) -> bool:
    name = base_name(program)
    return name in _NAMES or name.rstrip("0123456789.-") in _NAMES


def module_command(arguments: Words) -> Words:
    """`python -m pip install` as `pip install`, so that the usual spelling meets pip's deny rules."""
    for at, word in enumerate(arguments):
        if word.known and (option := _MODULE.fullmatch(word.text)):
            module = [Word(option[1]), *arguments[at + 1 :]] if option[1] else arguments[at + 1 :]
            return module if module and module[0].known else []
        if not word.could_be_option() and not (at and arguments[at - 1].is_one_of("-W", "-X")):
            break
    return []
