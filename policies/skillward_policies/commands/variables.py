"""Variables that a line may not set, and variables that bash would evaluate as code.

Arithmetic evaluates a variable's text, and an array subscript in that text runs its substitutions:
`x='a[$(cmd)]'; echo $((x))` runs cmd. So a variable that is evaluated anywhere in a line may only ever be
given numbers by that line. The environment that the line starts with is the operator's and holds no such
text, but its values can be names: with USER=root, `$((USER))` evaluates whatever the line put in `root`.
"""

import re

from skillward_policies.commands.words import ANY_NUMBER, NAME, Effects, Refusal, Word, Words, quote

_PROTECTED = {
    "changes which program a name starts": r"PATH|EXECIGNORE",
    "makes programs load other code": r"LD_\w+|DYLD_\w+|GCONV_PATH|GLIBC_TUNABLES|LOCPATH|NLSPATH",
    "changes how a shell reads commands": (
        r"BASH.*|ENV|SHELL|SHELLOPTS|PS[0-4]|PROMPT_COMMAND|POSIXLY_CORRECT|SHLVL|SSH2?_CLIENT|ZDOTDIR"
    ),
    "is evaluated as arithmetic": r"S?RANDOM|SECONDS|OPTIND|HISTCMD|LINENO|MAILCHECK|E?UID|PPID",
    "chooses the configuration that programs obey": r"HOME|XDG_CONFIG_\w+",
    "can make git run another command": (
        r"GIT_(?!(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL|DATE)$|(?:TERMINAL_PROMPT|OPTIONAL_LOCKS|MERGE_AUTOEDIT"
        r"|LFS_SKIP_SMUDGE|TRACE|COMMIT|SHA|BRANCH|TAG|REF|REV|HASH|VERSION)$)\w+"
    ),
    "names a command for programs to run": r"(?:MAN)?PAGER|EDITOR|VISUAL|SSH_ASKPASS|LESS(?:OPEN|CLOSE)",
}
_HARMLESS_COMMAND = re.compile(r"(?:GIT_(?:SEQUENCE_)?|MAN)?(?:PAGER|EDITOR)")
_LOCALE = re.compile(r"LANG|LC_ALL|LC_CTYPE")
_SAFE_LOCALE = re.compile(r"|C|POSIX|\w+\.(?i:utf-?8)")
_SET_BY_BASH = re.compile(r"_|BASH_.*|(?:OLD)?PWD|DIRSTACK|REPLY|OPTARG|MAPFILE|FUNCNAME|SUDO_COMMAND")
_NOT_INHERITED = re.compile(r"(?!\w*_proxy$|npm_)[a-z_][a-zA-Z0-9_]*|S?RANDOM|SECONDS|LINENO|E?UID|PIPESTATUS")

# An expansion may not touch a name or another expansion: together they would spell a third name.
_TERM = re.compile(
    rf"(?:[0-9]\w*|\$?({NAME})|\$\{{({NAME})\}}|\$\{{#{NAME}(?:\[[@*]\])?\}}|\$[#?$])(?![\w$])"
    r"|[-+*/%<>=!&|^?:,;() \t]",
    re.ASCII,
)
_ASSIGNS = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
_LONE_VARIABLE = re.compile(rf"\$({NAME})|\$\{{({NAME})\}}|\$\{{#{NAME}(?:\[[@*]\])?\}}")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def note_arithmetic(expression: str, effects: Effects) -> None:
    names: set[str] = set()
    at = 0
    while at < len(expression):
        term = _TERM.match(expression, at)
        if not term:
            raise Refusal(
                f"arithmetic on {quote(expression)} could run a hidden command; "
                "use only numbers and plain variables, or use expr or [ ... ]"
            )
        names.update(filter(None, term.groups()))
        at = term.end()
    effects.evaluated |= names
    if _ASSIGNS.search(expression):
        effects.assigned += [(name, ANY_NUMBER) for name in sorted(names)]


def note_condition(words: Words, effects: Effects) -> None:
    """Inside `[[ ]]`, both sides of `-eq` and its kin are arithmetic, and `-v` takes a subscript."""
    for before, word, after in zip([Word(""), *words], words, words[1:], strict=False):
        if word.is_one_of(*_COMPARISONS):
            for side in (before, after):
                if not side.number:
                    note_arithmetic(side.text if side.known else side.text.strip('"'), effects)
        elif word.is_one_of("-v", "-R"):
            variable_name(after)


def note_split(word: Word, effects: Effects) -> bool:
    """Whether a word is a number, or a lone variable that the line may then not fill with text."""
    lone = None if word.known else _LONE_VARIABLE.fullmatch(word.text.strip('"'))
    if lone:
        effects.split.update(filter(None, lone.groups()))
    return bool(lone) or word.number


def variable_name(word: Word) -> str:
    if not word.known or not re.fullmatch(NAME, word.text):
        raise Refusal(f"{quote(word.text)} must be a plain variable name here")
    return word.text


def check_effects(effects: Effects) -> None:
    text_holders = set()
    for name, value in dict.fromkeys(effects.assigned):
        _check_assignment(name, value)
        if not value.number:
            text_holders.add(name)
    for name in sorted(effects.evaluated | effects.split):
        if name in text_holders or _SET_BY_BASH.fullmatch(name):
            raise Refusal(
                f"{quote(name)} may hold text, which arithmetic or an unquoted test could run as a command; "
                "put it in double quotes inside [ ... ], or use expr"
            )
        if text_holders and name in effects.evaluated and not _NOT_INHERITED.fullmatch(name):
            raise Refusal(
                f"{quote(name)} may come from the environment and name another variable, which arithmetic "
                "would evaluate; use a lower-case variable"
            )


def _check_assignment(name: str, value: Word) -> None:
    if _HARMLESS_COMMAND.fullmatch(name) and value.is_one_of("", "cat", "true", ":"):
        return
    # In encodings such as GBK a backslash can be half of a character, so quotes would end elsewhere.
    if _LOCALE.fullmatch(name) and not (value.known and _SAFE_LOCALE.fullmatch(value.text)):
        raise Refusal(f"{name} may only name C, POSIX or a UTF-8 locale")
    for danger, names in _PROTECTED.items():
        if re.fullmatch(names, name, re.DOTALL):
            raise Refusal(f"setting {quote(name)} {danger}; leave it as it is")
