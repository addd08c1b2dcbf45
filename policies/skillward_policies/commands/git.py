"""The ways in which one git command line can run a command that it does not name as its subcommand."""

import re
from functools import cache

from skillward_policies.commands.arguments import Reading, readings
from skillward_policies.commands.grammars import GRAMMARS
from skillward_policies.commands.index import RuleIndex
from skillward_policies.commands.words import Refusal, Word, quote

# Too many settings name a command, an alias or another file of settings to list those instead.
_HARMLESS_SETTING = re.compile(
    r"(?:user|author|committer|color|advice|log|status|safe)\.[^=]+|gc\.auto|pull\.(?:ff|rebase)"
    r"|core\.(?:autocrlf|eol|filemode|ignorecase|longpaths|quotepath|safecrlf|symlinks|whitespace|abbrev)"
    r"|(?:commit|tag)\.gpgsign|init\.defaultbranch|push\.(?:default|autosetupremote)|protocol\.version"
    r"|merge\.(?:ff|conflictstyle)|rebase\.auto(?:squash|stash)|diff\.(?:renames|algorithm|noprefix)"
    r"|blame\.ignorerevsfile|http\.postbuffer|fetch\.prune",
    re.IGNORECASE,
)
_HARMLESS_COMMAND = re.compile(r"(?:core\.(?:pager|editor)|sequence\.editor)=(?:cat|true|:|)", re.IGNORECASE)
_READS_SETTINGS = {"--get", "--get-all", "--get-regexp", "--list", "--unset", "--unset-all"}
_RUN_COMMANDS = (
    "archive --exec",
    "bisect run",
    "clone --config",
    "clone --template",
    "clone --upload-pack",
    "difftool --extcmd",
    "fetch --upload-pack",
    "filter-branch",
    "for-each-repo",
    "grep --open-files-in-pager",
    "ls-remote --upload-pack",
    "pull --upload-pack",
    "push --receive-pack",
    "rebase --exec",
    "submodule foreach",
)


@cache
def _command_runners() -> RuleIndex:
    index = RuleIndex()
    for text in _RUN_COMMANDS:
        index.add(readings(GRAMMARS["git"], [Word(word) for word in text.split()])[-1].written, f"git {text}")
    return index


def check_git(reading: Reading, *, has_own_rules: bool) -> None:
    """Refuse what could get around the rules. Run-time words count only if rules bind git itself."""
    for flag, value in reading.leading:
        if flag == "--config-env" or (flag == "--exec-path" and value):
            raise _gets_around(flag)
        if value and (flag == "-c" or (not flag and has_own_rules)):
            _check_setting(value)
    if reading.subcommand == "config":
        _check_config(reading)
    guesses = [guess for guess in reading.guesses if guess.cause.known or has_own_rules]
    match = _command_runners().find(reading.facts, guesses)
    if match and match.cause:
        raise Refusal(
            f"{quote(match.cause.text)} is known only at run time and could make it {quote(match.rule)}, "
            "which runs other commands; write it out"
        )
    if match:
        raise _gets_around(match.rule)


def _check_setting(word: Word) -> None:
    key, equals, _ = word.start.partition("=")
    harmless = (word.known or equals) and _HARMLESS_SETTING.fullmatch(key)
    if not harmless and not (word.known and _HARMLESS_COMMAND.fullmatch(word.text)):
        raise _gets_around(word.text)


def _check_config(reading: Reading) -> None:
    """`git config` may read any setting, and write a harmless one."""
    operands = reading.operands
    action = operands[0].text if operands and f"0={operands[0].text}" in reading.certain else ""
    reads = action in ("get", "list", "unset") or (len(operands) == 1 and "." in action)
    # An option that the table lacks could undo these, as `--no-get` does.
    if reading.complete and (reads or reading.facts & _READS_SETTINGS):
        return
    place = 1 if action == "set" else 0
    key = operands[place].text if len(operands) > place else "git config"
    if f"{place}={key}" not in reading.certain or not _HARMLESS_SETTING.fullmatch(key):
        raise _gets_around(key)


def _gets_around(what: str) -> Refusal:
    return Refusal(f"{quote(what)} can make git run commands that the rules never see; leave it out")
