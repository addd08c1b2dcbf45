"""The option grammars of wrappers, builtins and common programs, in one table.

An entry lists options between blanks, and an option's spellings between commas. `=` marks one that takes a
value, and `=?` one whose value is optional and so must be attached.

An entry need not be complete. A wrapper with an unlisted option is refused. In any other program an
unlisted option is read both ways, as taking the next word and as not.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, slots=True)
class Option:
    spellings: tuple[str, ...]
    needs_value: bool
    may_have_value: bool


@dataclass(frozen=True)
class Grammar:
    spec: str = ""
    subcommands: Mapping[str, "Grammar"] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    # A pattern for an argument, and the other arguments that it amounts to.
    implies: Mapping[str, str] = field(default_factory=dict)
    # npm's habits: abbreviated subcommands, long options with one dash, and `--flag true`.
    loose: bool = False
    # For a wrapper, how many operands come before the command that it runs.
    wraps_after: int | None = None

    @cached_property
    def options(self) -> dict[str, Option]:
        options = {}
        for entry in self.spec.split():
            option = Option(tuple(entry.rstrip("=?").split(",")), entry.endswith("="), "=" in entry)
            options.update(dict.fromkeys(option.spellings, option))
        return options

    def named(self, flag: str) -> list[Option]:
        """The option with this spelling, or else every long option that it abbreviates."""
        if flag in self.options:
            return [self.options[flag]]
        if not flag.startswith("--"):
            return []
        return list({option: None for name, option in self.options.items() if name.startswith(flag)})


def _wrapper(spec: str, operands: int = 0) -> Grammar:
    return Grammar(spec + " --help --version", wraps_after=operands)


def _aliases(**names: str) -> dict[str, str]:
    return {alias: name for name, aliases in names.items() for alias in aliases.split()}


_TALK = " -q,--quiet -v,--verbose"
_PIP = (
    "-h,--help -V,--version --isolated --require-virtualenv --no-input --no-cache-dir --no-color --python= "
    "--disable-pip-version-check --log,--log-file,--local-log= --proxy= --retries= "
    "--timeout,--default-timeout= --exists-action= --trusted-host= --cert= --client-cert= "
    "--cache-dir=" + _TALK
)
_PIP_FETCH = (
    _PIP + " -r,--requirement= -c,--constraint= -e,--editable= -i,--index-url,--pypi-url= --extra-index-url= "
    "-f,--find-links= --no-index --no-deps,--no-dependencies --pre"
)
_NPM = (
    "-g,--global -f,--force -D,--save-dev -S,--save -E,--save-exact -y,--yes -s,--silent -q,--quiet "
    "-C,--prefix= -w,--workspace= --registry,--reg= --tag= --loglevel= -L,--location= --ignore-scripts"
)

GRAMMARS: Mapping[str, Grammar] = {
    # Wrappers
    "busybox": _wrapper(""),
    "chrt": _wrapper("-b,--batch -f,--fifo -i,--idle -o,--other -r,--rr -v,--verbose", 1),
    "doas": _wrapper("-n -u="),
    "env": _wrapper("-i,--ignore-environment -0,--null -u,--unset= -C,--chdir= -v,--debug"),
    "flock": _wrapper("-s,--shared -x,-e,--exclusive -n,--nonblock,--nb -w,--wait,--timeout= -o,--close", 1),
    "ionice": _wrapper("-c,--class= -n,--classdata= -t,--ignore"),
    "nice": _wrapper("-n,--adjustment= -0 -1 -2 -3 -4 -5 -6 -7 -8 -9"),
    "nohup": _wrapper(""),
    "setsid": _wrapper("-c,--ctty -f,--fork -w,--wait"),
    "stdbuf": _wrapper("-i,--input= -o,--output= -e,--error="),
    "sudo": _wrapper("-u,--user= -g,--group= -n,--non-interactive -H,--set-home -E --preserve-env=?"),
    "taskset": _wrapper("-c,--cpu-list -a,--all-tasks", 1),
    "time": _wrapper("-p,--portability -f,--format= -o,--output= -a,--append" + _TALK),
    "timeout": _wrapper("-s,--signal= -k,--kill-after= --preserve-status --foreground -v,--verbose", 1),
    "watch": _wrapper("-n,--interval= -d,--differences=? -t,--no-title -e,--errexit -g,--chgexit -c,--color"),
    "xargs": _wrapper(
        "-0,--null -a,--arg-file= -d,--delimiter= -E= -e,--eof=? -I= -i,--replace=? -L= -l,--max-lines=? "
        "-n,--max-args= -P,--max-procs= -r,--no-run-if-empty -s,--max-chars= -t,--verbose -x,--exit "
        "-o,--open-tty"
    ),
    # Builtins
    "builtin": Grammar(),
    "command": Grammar("-v -V"),
    "exec": Grammar(),
    "export": Grammar("-n -p"),
    "mapfile": Grammar("-t -d= -n= -s= -u="),
    "read": Grammar("-r -s -a= -d= -n= -N= -p= -t= -u="),
    "readarray": Grammar("-t -d= -n= -s= -u="),
    "readonly": Grammar("-p"),
    "shopt": Grammar("-s -u -q -p"),
    "trap": Grammar("-l -p"),
    "unset": Grammar("-v -f"),
    "wait": Grammar("-n -f"),
    # Programs
    "rm": Grammar(
        "-r,-R,--recursive -f,--force -d,--dir -i -I --interactive=? -v,--verbose --one-file-system "
        "--no-preserve-root --preserve-root=?"
    ),
    "chmod": Grammar(
        "-R,--recursive -c,--changes -f,--silent,--quiet -v,--verbose --reference= --no-preserve-root",
        implies={
            r"0+([0-7]+)": r"\1",
            r"(?:a|[ugo]{3})[+=][rwx]{3}": "777",
            r".*[+=][rwXst]*x.*": "+x",
            r".*[+=][rwxXt]*s.*|0*[2-7][0-7]{3}": "+s",
        },
    ),
    "chown": Grammar("-R,--recursive -c,--changes -f,--silent,--quiet -v,--verbose -h,--no-dereference"),
    "git": Grammar(
        "-C= -c= --git-dir= --work-tree= --namespace= --config-env= --exec-path=? -p,--paginate --bare "
        "-P,--no-pager --no-replace-objects --literal-pathspecs --no-optional-locks -v,--version -h,--help",
        aliases=_aliases(add="stage", blame="annotate", init="init-db"),
        subcommands={
            "add": Grammar("-A,--all -f,--force -u,--update -p,--patch -n,--dry-run -v,--verbose"),
            "branch": Grammar(
                "-d,--delete -D -f,--force -m,--move -M -c,--copy -C -a,--all -r,--remotes" + _TALK,
                implies={"-D": "-d -f", "-M": "-m -f", "-C": "-c -f", "-d -f": "-D", "-m -f": "-M"},
            ),
            "checkout": Grammar("-f,--force -b= -B= -d,--detach -m,--merge -p,--patch -q,--quiet"),
            "clean": Grammar("-f,--force -d -x -X -n,--dry-run -i,--interactive -e,--exclude= -q,--quiet"),
            "clone": Grammar("-c,--config= -u,--upload-pack= -b,--branch= --depth= --template=" + _TALK),
            "commit": Grammar(
                "-m,--message= -F,--file= -a,--all -n,--no-verify --amend -s,--signoff -S,--gpg-sign=? "
                "--author= --date= -C,--reuse-message= --allow-empty --no-edit -e,--edit" + _TALK
            ),
            "config": Grammar(
                "--global --system --local --worktree -f,--file= -l,--list --get --get-all --get-regexp "
                "--add --replace-all --unset --unset-all --show-origin --bool --int --type= -z,--null"
            ),
            "difftool": Grammar("-x,--extcmd="),
            "fetch": Grammar("-f,--force -p,--prune -t,--tags --all --depth= --upload-pack=" + _TALK),
            "grep": Grammar("-O,--open-files-in-pager=? -e= -n -i -l -w -E -F"),
            "pull": Grammar("-f,--force -r,--rebase=? --ff-only --upload-pack=" + _TALK),
            "push": Grammar(
                "-f,--force --force-with-lease=? -d,--delete -u,--set-upstream -n,--dry-run --all --mirror "
                "--tags --no-verify -o,--push-option= --repo= --receive-pack,--exec=" + _TALK,
                implies={r"\+.*|--force-with-lease|--mirror": "-f", r"\+?:.+|--mirror": "-d"},
            ),
            "rebase": Grammar("-i,--interactive -x,--exec= --onto= --continue --abort --skip" + _TALK),
            "reset": Grammar("--hard --soft --mixed --merge --keep -p,--patch -q,--quiet"),
            "restore": Grammar("-S,--staged -W,--worktree -s,--source= -p,--patch -q,--quiet"),
            "rm": Grammar("-r -f,--force --cached -n,--dry-run -q,--quiet"),
            "status": Grammar("-s,--short -b,--branch --porcelain=? -u,--untracked-files=? -v,--verbose"),
            "switch": Grammar("-f,--force,--discard-changes -c,--create= -C,--force-create= -d,--detach"),
            "tag": Grammar("-d,--delete -f,--force -a,--annotate -s,--sign -m,--message= -l,--list"),
        },
    ),
    "pip": Grammar(
        _PIP,
        subcommands={
            "download": Grammar(_PIP_FETCH + " -d,--dest="),
            "install": Grammar(
                _PIP_FETCH + " -U,--upgrade --user -t,--target= --prefix= --root= --force-reinstall "
                "-I,--ignore-installed --break-system-packages --dry-run"
            ),
            "uninstall": Grammar(_PIP + " -r,--requirement= -y,--yes"),
        },
    ),
    "npm": Grammar(
        _NPM,
        loose=True,
        implies={"--location global": "-g"},
        aliases=_aliases(
            install="add i in ins inst insta instal isnt isnta isntal isntall",
            uninstall="unlink remove rm r un",
            ci="clean-install ic install-clean isntall-clean",
            run="run-script rum urn",
            test="t tst",
            update="up upgrade udpate",
            exec="x",
            init="create innit",
            config="c",
            link="ln",
            ls="list",
            view="v info show",
            search="s se find",
            adduser="add-user",
            owner="author",
        ),
        subcommands={},
    ),
}

_VERSIONED = re.compile(r"(pip|python)[0-9.]+")


def family(name: str) -> str:
    """`pip3.12` obeys the grammar and the deny rules of `pip`."""
    versioned = _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else name
