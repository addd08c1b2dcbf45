"""What command rules allow and refuse. Nothing here starts a process, except to watch an import."""

import shlex
import subprocess
import sys

import pytest

from skillward_policies.commands import CommandRules, check_rule

PROGRAMS = "cat chmod date env find git grep head ls nice npm pip python rm sed sudo timeout xargs"
OPEN = CommandRules(PROGRAMS.split(), [])
GUARDED = CommandRules(PROGRAMS.split(), ["git push", "rm -rf", "sudo", "format"])


@pytest.mark.parametrize(
    "line",
    [
        "cd src && git status | head",
        'grep -E "a|b" f 2>&1',
        'echo "format"',
        "rm f",
        "rm -r d",
        "rm -- -rf",
        "rm ./*.pyc",
        'rm -- "$f"',
        "bash -c 'git status'",
        "sh -ec 'git status'",
        "bash -euo pipefail -c 'git status'",
        "TZ=UTC date",
        "LC_ALL=C GIT_PAGER=cat git log",
        "cat ~/x",
        "/usr/bin/git status",
        "git log --grep push",
        'git -C "$dir" add $files *.py',
        "git -c user.name=A commit -m push",
        "git config --global user.email a@example.org",
        "git config --get remote.origin.url",
        "git show HEAD@{1} && git log @{u}..",
        "git commit -m \"$(cat <<'EOF'\nIt's done (really)\n\n`rm -rf` is only text\nEOF\n)\"",
        "cat <<EOF | head\n$(date) in $PWD\nEOF\nls",
        "cat > f <<'EOF'\n$(touch b)\nEOF",
        "ls \\\n  -l  # touch b",
        "echo café `date` $'a\\tb' ${x:-none} ${x%.*} ${#x} ${x:0:7}",
        'for f in *.txt; do cat "$f"; done',
        "i=0; while [ $i -lt 3 ]; do i=$((i + 1)); done",
        "for ((i = 0; i < 3; i++)); do echo $i; done",
        'while IFS= read -r line; do echo "$line"; done < f',
        'if [ "$a" = "$b" ]; then ls; elif [[ $a =~ ^(x|y)$ ]]; then date; else exit 1; fi',
        "case $x in a|b*) ls;; *) date;; esac",
        'files=(a "b c"); cat "${files[@]}"',
        "set -euo pipefail; export A=$(date) B",
        "trap 'rm -f t' EXIT; command -v touch",
        "ls & pid=$!; wait $pid",
        "time ls; ! ls; (ls); { ls; } >f; cat <(ls) <<< text",
        "printf '%d%%\\n' 5",
        "find . -name '*.pyc' -exec rm {} +",
        'find "$dir" -name "$pattern"',
        'find src -exec grep "$pattern" {} \\;',
        "ls | xargs rm --",
        "ls | xargs -I{} git add {}",
        "env -u A B=1 timeout -s KILL 5 nice -n 5 git status",
    ],
)
def test_everyday_lines_run(line):
    decision = GUARDED.judge_line(line)
    assert decision.allowed, decision.reason


@pytest.mark.parametrize(
    "line",
    [
        "echo a && touch b",
        "echo $(touch b)",
        "echo `touch b`",
        "echo `date` `touch b`",
        'echo "${x:-$(touch b)}"',
        "cat <(touch b)",
        "ls > $(touch b)",
        "x=$(touch b)",
        "x=($(touch b))",
        "cat <<EOF\n`touch b`\nEOF",
        "cat <<EOF && touch b\ntext\nEOF",
        "for x in $(touch b); do :; done",
        "case x in $(touch b)) ;; esac",
        "[[ -n $(touch b) ]]",
        "eval touch b",
        "trap 'touch b' EXIT",
        "command exec touch b",
        "time touch b",
        "sh -c 'touch b'",
        "env A=1 touch b",
        "find . -exec ls {} \\; -execdir touch b \\;",
        "ls | xargs -n 1 touch",
    ],
)
def test_every_command_needs_an_allow_rule(line):
    decision = OPEN.judge_line(line)
    assert not decision.allowed
    assert (decision.rule, decision.action) == ("commands.allow", 'run "touch"')
    assert decision.reason == 'add "touch" to {rule} to allow it'


@pytest.mark.parametrize(
    ("rule", "denied", "runs"),
    [
        ("git commit", "git -C repo commit", "git -C commit status"),
        ("git commit", "git --new-option value commit", "git --no-pager log commit"),
        ("git commit", "/usr/lib/git-core/git-commit", "git commit-graph write"),
        ("git add", "git stage f", "git status"),
        ("rm -rf", "rm -fr d", "rm -f d"),
        ("rm -rf", "rm -r -f d", "rm -r -- -f"),
        ("rm -rf", "rm --recursive --force d", "rm --recursive d"),
        ("rm -rf", "rm d -vR --f", "rm d -v --f"),
        ("rm -rf /", "rm -rf //.", "rm -rf build"),
        ("git push --force", "git push -uf origin", "git push -u origin"),
        ("git push --force", "git push origin +main", "git push origin main"),
        ("git push -f", "git push -o -- --force", "git push -o --force"),
        ("git commit --no-verify", "git commit -anm x", 'git commit -m "$message"'),
        ("git commit --no-verify", "git commit --trailer -m -n", "git commit -m -n"),
        ("git reset --hard", "git reset HEAD --har", "git reset --soft HEAD"),
        ("git branch -D", "git branch --delete --force x", "git branch -d x"),
        ("chmod 777", "chmod 0777 f", "chmod 755 f"),
        ("chmod -R 777", "chmod a+rwx --rec d", "chmod a+rwx d"),
        ("pip install", "pip3.12 --timeout 5 install x", "pip show install"),
        ("pip install", "python -I -m pip install x", "python -m pip list"),
        ("npm publish", "npm --otp 1 pub", "npm run publish"),
        ("npm publish", "npm --silent=publish", "npm --tag=publish test"),
        ("npm install -g", "npm --location=global i x", "npm i x"),
        ("sed -i", "sed -ni.bak p f", "sed -n p f"),
        ("find -delete", "find . -delete", "find . -depth -ls"),
        ("cat .env", "cat ./.env", "cat ./*.py"),
        ("cd", "builtin cd /", "pwd"),
        ("/bin/ls", "./ls", "date"),
    ],
)
def test_a_deny_rule_matches_by_meaning(rule, denied, runs):
    rules = CommandRules(PROGRAMS.split(), [rule])
    decision = rules.judge_line(denied)
    assert (decision.allowed, decision.rule) == (False, "commands.deny")
    assert (decision.action, decision.reason) == (f'run "{rule}"', "denied by {rule}")
    assert rules.judge_argv(shlex.split(denied)).allowed is False
    assert rules.judge_line(runs).allowed


@pytest.mark.parametrize(
    "line",
    [
        "git $x",
        'git "$(echo push)"',
        "git pu?h",
        "git {push,}",
        "git -C $dir status",
        "git $'\\x70ush'",
        "git ~-",
        "rm *",
        'rm -r "$f"',
        'rm "-r$x" d',
        "echo push | xargs git",
        "ls | xargs rm",
        "ls | xargs -I% rm % d",
        "find -files0-from list -exec rm {} +",
    ],
)
def test_run_time_words_pass_only_where_no_deny_rule_could_match(line):
    decision = GUARDED.judge_line(line)
    assert (decision.allowed, decision.rule) == (False, "commands.deny")
    assert "known only at run time" in decision.reason
    assert OPEN.judge_line(line).allowed


def test_a_home_path_gets_the_verdict_of_its_expansion():
    rules = CommandRules(["cat", "~/bin/tool"], ["cat /home/u/secret"])
    assert not rules.judge_line("cat ~/secret").allowed
    assert rules.judge_line("cat ~/x").allowed
    assert rules.judge_line("~/bin/tool").allowed
    assert not rules.judge_line("'~/bin/tool'").allowed


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("git status", True),
        ("git -C repo --no-pager status -s $more", True),
        ("git log", False),
        ("git", False),
        ("git $x status", False),
        ("git -C status log", False),
        ("git --new-option status log", False),
        ("git -c core.fsmonitor=x status", False),
        ("git push origin --dry-run", True),
        ("git push -o --dry-run", False),
        ("npm --silent run build", True),
        ("npm run deploy build", False),
        ("make test V=1", True),
        ("make -C test", False),
        ("/opt/x/bin/tool", True),
        ("tool", False),
        ("./git status", False),
        ("./bash -c 'git status'", False),
        ("bash script.sh", False),
        ("echo ls | bash", False),
        ("bash -lc 'git status'", False),
        ("env git status", False),
        ("kill 1", False),
    ],
)
def test_an_allow_rule_covers_only_what_it_names(line, allowed):
    rules = CommandRules(["git status", "git push -n", "npm run build", "make test", "/opt/x/bin/tool"], [])
    assert rules.judge_line(line).allowed is allowed


@pytest.mark.parametrize(
    ("line", "because"),
    [
        ("PATH=. ls", "PATH"),
        ("env LD_PRELOAD=x ls", "LD_PRELOAD"),
        ("export BASH_ENV=x", "BASH_ENV"),
        ("read PATH", "PATH"),
        ("unset PATH", "PATH"),
        ("printf -v PATH x", "PATH"),
        ("printf %n PATH", "%n"),
        ("for PATH in .; do ls; done", "PATH"),
        (": ${PATH:=.}", "PATH"),
        ("((PATH = 0))", "PATH"),
        ("env 'BASH_FUNC_ls%%=() { :; }' bash -c ls", "BASH_FUNC"),
        ("LC_ALL=zh_CN.GBK bash -c ls", "UTF-8"),
        ("export $x", "run time"),
        ("command export A=$x", "run time"),
        ("GIT_CONFIG_COUNT=1 git x", "GIT_CONFIG_COUNT"),
        ("git -c alias.x=push x", "alias.x"),
        ("git --config-env alias.x=V x", "--config-env"),
        ("git config alias.x push", "alias.x"),
        ("git config --get --no-get alias.x push", "never see"),
        ("git config --rename-section user.x alias", "never see"),
        ("git rebase -x 'git push' main", "git rebase --exec"),
        ("git submodule foreach git push", "git submodule foreach"),
        ("source f", "cannot be checked"),
        ("alias ls=rm", "what a name means"),
        ("hash -p /bin/rm ls", "what a name means"),
        ("ls() { :; }", "what a name means"),
        ("declare -n x=PATH", "evaluate text"),
        ("set -k", '"-k"'),
        ("exec -a git-push git", '"-a"'),
        ("env -S 'git push'", '"-S"'),
        ("$x status", "run time"),
        ('eval "$x"', "run time"),
        ("ls | xargs env", "run time"),
        ("ls | xargs -I{} sh -c 'echo {}'", "run time"),
        ("find . $x", "-exec"),
        ('find . "$x" git push \\;', "-exec"),
        ("find . -fprintf -exec ls -exec git push \\;", "denied"),
        ("cat < /dev/tcp/host/80", "network"),
        ('echo > "/dev/udp/$host/53"', "network"),
        ("echo 'a", "does not parse"),
        ("", "empty"),
        ("ls\0", "NUL"),
        ("ls \ud800", "Unicode"),
        ("ls " + "a" * 100_000, "longer than"),
        ("echo " + "$(echo " * 17 + ")" * 17, "levels deep"),
        ("ls |" * 2001, "more than 2,000"),
        ("a=( " * 20_000, "too intricate"),
        ("env " * 18 + "ls", "levels deep"),
        ("env " * 10 + "ls " + "a" * 90_000, "too much text"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_what_cannot_be_checked_is_refused_with_the_reason(line, because):
    decision = GUARDED.judge_line(line)
    assert not decision.allowed
    assert because in decision.reason


def test_a_long_list_is_not_deep():
    assert OPEN.judge_line(" && ".join(["ls"] * 3000)).allowed


def test_deny_is_reported_before_a_missing_allow_rule():
    assert CommandRules([], ["git push"]).judge_line("touch b; git push").rule == "commands.deny"


def test_argv_has_no_shell_syntax_and_no_builtins():
    assert GUARDED.judge_argv(["git", "log", "$(touch b)", ";", "*"]).allowed
    assert GUARDED.judge_argv(["bash", "-c", "git push"]).rule == "commands.deny"
    assert not GUARDED.judge_argv(["echo", "a"]).allowed
    assert not GUARDED.judge_argv([]).allowed


def test_text_from_the_line_stays_text_in_a_refusal():
    decision = OPEN.judge_argv(["{rule}\x1b[2J\n" + "a" * 500])
    assert (decision.action + decision.reason).isprintable()
    assert decision.reason.count("{rule}") == 1
    assert len(decision.action) < 200


def test_programs_and_those_that_run_any_code():
    rules = CommandRules(["git status", "ls", "git log", ".venv/bin/python3.12 -m pytest"], ["node"])
    assert rules.programs == ("git", "ls", ".venv/bin/python3.12")
    assert rules.runs_any_code() == ("git", ".venv/bin/python3.12")


@pytest.mark.parametrize(
    "rule",
    ["", " ", "a | b", "a; b", "a > f", "a\nb", "git *", "ls $x", "a $(b)", "'a", "A=1 b", "-rf", "if", "d/"],
)
def test_a_rule_that_can_never_match_is_an_error(rule):
    with pytest.raises(ValueError, match="rule"):
        check_rule(rule)
    with pytest.raises(ValueError, match="rule"):
        CommandRules([], [rule])


def test_a_rule_may_quote_its_words():
    assert CommandRules([" grep 'a|b' "], []).judge_line('grep "a|b" f').allowed


def test_the_parser_loads_only_for_a_line():
    script = """if True:
        import sys
        from skillward_policies.commands import CommandRules
        rules = CommandRules(["git"], ["git push"])
        rules.judge_argv(["git", "log"])
        print("tree_sitter" in sys.modules)
        rules.judge_line("git log")
        print("tree_sitter" in sys.modules)
    """
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["False", "True"]
