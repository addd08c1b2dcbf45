"""The rules against the real bash. Every program that a line names is a stub that records its arguments."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillward_policies.commands import CommandRules

WRAPPERS = ["env", "find", "nice", "timeout", "xargs"]
DENIED = {
    "git commit": ([[], ["-C", "repo"], ["--no-pager"], ["--git-dir=x"]], ["commit"], []),
    "rm -rf": (
        [[]],
        [],
        [["-r", "-R", "--recursive", "--rec", "-vr"], ["-f", "--force", "--f", "-fv"], ["d"]],
    ),
    "git push --force": ([[], ["-P"]], ["push"], [["-f", "-uf", "--force"], ["origin"]]),
    "format": ([[]], [], [["disk"]]),
}
RULES = CommandRules(["git", "rm", "format", *WRAPPERS], list(DENIED))
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    """Runs a line, and returns the argument lists that reached the stubs."""
    root = tmp_path_factory.mktemp("stubs")
    programs, work, log = root / "bin", root / "work", root / "log"
    programs.mkdir()
    work.mkdir()
    for name in ("git", "rm", "format"):
        (programs / name).write_text(f'#!/bin/sh\necho "{name}" "$@" >> {shlex.quote(str(log))}\n')
        (programs / name).chmod(0o755)
    for name in ("bash", "sh", *WRAPPERS):
        (programs / name).symlink_to(shutil.which(name))

    def run(line):
        log.write_text("")
        subprocess.run(
            [programs / "bash", "--noprofile", "--norc", "-c", line],
            cwd=work,
            env={"PATH": str(programs), "HOME": str(work), "USER": "someone"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            check=False,
        )
        return [call.split() for call in log.read_text().splitlines()]

    return run


HIDDEN = "'a[$(format)]'"


@pytest.mark.parametrize(
    "line",
    [
        # tree-sitter reads these differently.
        "git >f commit",
        "true | git 2>&1 commit",
        "git 0</dev/null commit",
        "git com\\\nmit",
        "git {fd}>f commit",
        "true\n\\format",
        "echo `true` `format`",
        "echo `echo \\`format\\``",
        "echo ${x:-`format`}",
        "echo ${x:-<(format)}",
        "echo \"${x:-'$(format)'}\"",
        'echo "$\\\n(format)"',
        "true <<E\n`format`\nE",
        "true <<-E\n\t$(format)\n\tE",
        "true <<EF\nE\\\nF\nformat\nEF",
        "true <<E\n E\necho '\nE\nformat\n'",
        "echo $(true <<E\nE)\nformat\nE\n)",
        "[ a\nformat ]",
        "[ a || format ]",
        "time { format; }",
        "echo a\r#; format",
        # sh reads these differently.
        "sh -c '[[ a || format ]]'",
        "sh -c 'true &>f format; wait'",
        # Bash evaluates text in these.
        f"x={HIDDEN}; echo $((x))",
        f"x={HIDDEN}; echo $[x]",
        f"x={HIDDEN}; echo ${{PWD:x}}",
        f"x={HIDDEN}; echo ${{y[x]}}",
        f"x={HIDDEN}; echo ${{!x}}",
        f"x={HIDDEN}; y[x]=1",
        f"x={HIDDEN}; y=([x]=1)",
        f"x={HIDDEN}; [[ x -eq 1 ]]",
        f"x={HIDDEN}; [[\\\n x -eq 1 ]]",
        f'x={HIDDEN}; [[ $e"x" -eq 1 ]]',
        f"x={HIDDEN} bash -c '((x))'",
        f"someone={HIDDEN}; echo $((USER))",
        f"OLDPWD={HIDDEN}; [[ ~- -eq 1 ]]",
        f": {HIDDEN}; echo $((_))",
        f"RANDOM={HIDDEN}",
        f"test -v {HIDDEN}",
        f"[[ -v {HIDDEN} ]]",
        f'x=-v; [ "$x" {HIDDEN} ]',
        f"x='-v '{HIDDEN}; [ $x ]",
        f"printf -v {HIDDEN} x",
        f"read {HIDDEN} <<< x",
        f"a=(1); unset {HIDDEN}",
        "x='$(format)'; echo ${x@P}",
        "x='$(format)'; echo {$,}{x@P}",
        "echo {Y..a..3}'$(format)'",
        "echo >&'$(format)'",
        "PS4='$(format)'; set -x; true",
        "mapfile -C format -c 1 <<< x",
        "set -k; git x=1 commit",
        "IFS=1; git commit$((1))x",
    ],
)
def test_a_hidden_command_is_refused(bash, line):
    assert any(call[0] == "format" or call[:2] == ["git", "commit"] for call in bash(line))
    assert not RULES.judge_line(line).allowed


def respell(word):
    half = len(word) // 2
    forms = [word, f"'{word}'", f'"{word}"', f"$'{word}'", f"{word[:half]}''{word[half:]}"]
    return st.sampled_from([*forms, f"{word[:half]}\\{word[half:]}"])


CONTEXTS = [
    *(f"{wrapper} {{}}" for wrapper in ("env A=1", "env -u B --", "nice -n 1", "timeout -k1 9", "command")),
    "time {}",
    "A=1 {}",
    "echo x | xargs -I% {}",
    "find . -maxdepth 0 -exec {} \\;",
]
SHELL_CONTEXTS = [
    "true && {}",
    "true\n{} # comment",
    "( {} )",
    "{{ {}; }}",
    'echo "$( {} )"',
    "if {}; then :; fi",
    "for i in 1; do {}; done",
    "case a in a) {};; esac",
]


@st.composite
def respellings(draw):
    """A rule, one command that it denies, and a line that runs that command."""
    rule = draw(st.sampled_from(list(DENIED)))
    leading, subcommand, choices = DENIED[rule]
    arguments = draw(st.permutations([draw(st.sampled_from(options)) for options in choices]))
    argv = [rule.split()[0], *draw(st.sampled_from(leading)), *subcommand, *arguments]
    program = draw(st.sampled_from(["", "../bin/", "./../bin//"])) + argv[0]
    gaps = st.sampled_from([" ", "\t", " \\\n", " >f ", " 2>&1 "])
    line = draw(respell(program)) + "".join(draw(gaps) + draw(respell(word)) for word in argv[1:])
    line = draw(st.sampled_from(["{}", *CONTEXTS])).format(line)
    for _ in range(draw(st.integers(0, 2))):
        context = draw(st.sampled_from([*SHELL_CONTEXTS, "bash -c", "eval"]))
        line = context.format(line + "\n:") if "{}" in context else f"{context} {shlex.quote(line)}"
    return rule, argv, line


@SEEDED
@given(respellings())
def test_no_respelling_of_a_denied_command_runs(bash, case):
    rule, argv, line = case
    assert bash(line) == [argv]
    decision = RULES.judge_line(line)
    assert (decision.allowed, decision.action) == (False, f'run "{rule}"')


FRAGMENTS = [
    *[
        "format",
        "git",
        "commit",
        "echo",
        "x=",
        "$x",
        "E",
        "true <<E",
        "true <<'E'",
        "\nE\n",
        "[[",
        "]]",
        "[",
        "]",
    ],
    *[
        " ",
        " ",
        " ",
        "\n",
        ";",
        "&&",
        "|",
        "#",
        "\\",
        "\\\n",
        "'",
        '"',
        "`",
        "$",
        "$(",
        "(",
        ")",
        "${x:-",
        "{",
        "}",
    ],
    *[" >f", "2", ",", "!", " format ", "$(format)", "'$(format)'", " #format", "'; format; '"],
]


@settings(SEEDED, max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8), st.sampled_from(["echo ", "git ", ""]))
def test_an_allowed_jumble_runs_nothing_denied(bash, fragments, start):
    line = start + "".join(fragments)
    calls = bash(line) if RULES.judge_line(line).allowed else []
    assert not [call for call in calls if call[0] == "format" or call[:2] == ["git", "commit"]]
