"""Random small scripts, run in real bash. Whatever the reader claims of a value has to be what bash gives."""

import contextlib
import os
import random
import re
import subprocess

import pytest

from lightning_clusterguard.jobscript.checker import Request, check
from tests.jobscript.conftest import WAITS

SEED, SCRIPTS = 15, 400
NAMES = ("A", "B", "N")
VALUES = [
    *("1", "4", "010", "''", "a", "ab", "A", "0,1,2", "'x y'", "' x  y '", "1+2", "'*'", "'f?'", "a:b:", "'a*'", "-n"),
    *("$V", '"$V"', "${V}x", '"$V $W"', "${V:-d}", "${V-d}", '"${V:-a b}"', "${V:-'a b' c}", "${V:+p}", "${V:=7}"),
    *("${#V}", "${V#a}", "${V%%,*}", "${V##*[0-1]}", "${V%[^a]}", "${V#$W}", '${V#"$W"}', "${V/a/b}", "${V^^}"),
    *("${V[0]}", "${V[1]}", "${V[-1]}", '"${V[*]}"', "${#V[@]}", "${#V[*]}", "${V:1}", "$1", '"$2"', "$#", '"$*"'),
    *("${1:-4}", "${2-z}", "$((V + 1))", "$(($V * 2))", "$((-2 ** 2))", "$((!0 + 2 ** 3 ** 2))", "$((V > 1 ? 2 : 3))"),
    *("$((V += 2))", "$((V++))", "$((7 - 2 - 1 < 5 == 1))", "$(echo $V)", '"$(seq 2)"', "$(echo 3 >/dev/null)"),
    *(
        "$(expr 6 / 4)",
        "$(echo a; echo b)",
        "$(echo 1 | cat)",
        "`echo 5`",
        "$'a\\tb'",
        "\\*",
        "$(cat f1)",
        "a\\ b",
        "x~",
    ),
]
WORDS = [
    *("f*", "f?", "f[12]", "@(f1|f2)", "{0..2}", "x{a,b}", "{}", "'{a,b}'", "$V*", '"$@"', "$@", "$*", '"${V[@]}"'),
    *("${V[@]}", "${V[*]}", '"x${V[@]}"', '"${@:2}"', "$(seq 3)", "$V$W", '""$V', "${V:+-x $W}", "z*z"),
    *("${@:1}", '"${@:1}"', "${@:3}", '"x${@:2}"', '"${@:0}"', '"${@:1:1}"', '"${@: -1}"', '"${@:010}"'),
    *('"${V[@]}x"', '"${V[@]}${W[@]}"', '"$@"x'),
]
CONDITIONS = [
    *("true", "false", "f", "g", "! f", "[ -f f1 ]", "[ -f none ]", "command -v none >/dev/null", "ls f1 >/dev/null"),
    *("[ $V = 1 ]", '[ "$V" != "$W" ]', "[ -n $V ]", '[ -z "$V" ]', "[ $V ]", "[ $V -gt 1 ]", "[ ! $V = a ]", "./fail"),
    *('[ "$V" = 1 -o "$W" = 4 -a a = b ]', "[[ $V == a* ]]", '[[ $V == "a*" ]]', "[[ $V == $W ]]", "[[ $V -eq 8 ]]"),
    *("[[ $V == @(a|1) ]]", "[[ -z $V || $W != 4 && -n $W ]]", "[[ ! ( $V == 1 ) ]]", "[[ $V =~ ^a ]]", "(( V > 1 ))"),
    *("test $V = a", "(exit 1)", "( [ -f f1 ] && exit 1; true )", "true | false", "V=$(false)", "shift", "[ $# = 2 ]"),
]
SIMPLE = [
    *["V=<value>"] * 12,
    *["<show>"] * 8,
    *("V=(<word> <word>)", "V+=(<word>)", "V+=<value>", "V[1]=<value>", "V=<value> W=<value>", "V=([2]=a)", "unset V"),
    *("unset 'V[0]'", "export V", "export V=<value> W=<value>", "export -n V", "declare V=<value>", "declare -i V"),
    *("declare -x V=<value>", "declare +x V", "declare -u V=a", "declare -g V=<value>", "declare -n R=V; R=9"),
    *("set -a", "set +a", "set -o allexport", "set +o allexport", "set -- <word> <word>", "set x <word>", "shift"),
    *("IFS=,", "IFS=", "IFS=$'\\n\\t'", "unset IFS", "IFS=: read V W <<<a:b", "read -ra V <<<'p q'", "printf -v V 6"),
    *("let W=2,V=3", "((V *= 2))", "((--V))", "shopt -s nullglob", "shopt -s nocasematch", "shopt -s lastpipe"),
    *("f <word>", "g", "V=<value> f", "V=<value> W=$V g <word>", "time f", "eval 'V=<number>'", "V=2 eval 'W=$V'"),
    *("source ./read.sh", "source ./read.sh p q", 'source "$(ls unread*)"', "export $(cat f2)", "echo 3 | read V"),
    *('bash -c \'python <id> "$V" "$W"\'', "V=<value> bash -c 'python <id> \"$V\"'", "command export V=3"),
    *("IFS=, read -ra V <<<<value>", "IFS=: read -r -a V <<<<value>", "read -a V <<<<value>", "read -ra V <<<p <f1"),
    *("V=(<value>)", "V=()", "declare -a V", "export V; V=(a); bash -c 'python <id> \"$V\"'"),
    *("set -f", "V=5 && true >/dev/null | true", "cat <<END >/dev/null && V=6\nx\nEND\n:"),
]
IN_A_FUNCTION = ["local V=<value>", "local V", "typeset V=<value> W", "return", "return 1", "return 0", "local V=(a b)"]
IN_A_LOOP = ["break", "continue", "break 2", "continue 2"]
COMPOUND = [
    *("if <if>; then <block>; fi", "if <if>; then <block>; elif <if>; then <block>; else <block>; fi"),
    *("<if> && <line>", "<if> || <line>", "<if> && <line> || <line>", "<if> || <if> && <line>", "{ <block>; }"),
    *("if <if> && <if> || <if>; then <block>; fi", "( <block> )", "{ <block>; } | cat", "for V; do <loop>; done"),
    *("for V in 1 2; do <loop>; done", "for V in <word>; do <loop>; done", "for ((I=0; I<2; I++)); do <loop>; done"),
    "while read -r line; do <loop>; done <f1",
    'case $V in 1|a*) <block>;; "*"|[^a]) <block>;; $W) <block>;; *) <block>;; esac',
    "case $V in @(4|ab)) <block>;; [[:digit:]]) <block>;; esac",
    "case a in a) <block>;& b) <block>;;& *) <block>;; esac",
]
FILES = {
    "f1": "2\n3\n",
    "f2": "A=5 B=6\n",
    "read.sh": "B=$1\n[ -f f1 ] && return\nN=8\n",
    "unread.sh": "A=9 N=9\n",
    "fail": "#!/bin/sh\nexit 1\n",
}
# A function is far quicker than a program, and the scripts do not define this one.
RUN_ALL = r"""
ulimit -t 20
python() { local IFS=$'\1'; printf '%s\1\2' "$*" >>"$log"; }; export -f python
for job in job*.sh; do log=$job.log bash -O extglob $job p 'q r' >/dev/null 2>$job.err </dev/null; done
"""


def generate(rng):
    shown = iter(range(10_000))

    def fill(template, extra=(), depth=0, calls=True):
        def line(extra, depth):
            choices = COMPOUND if depth < 2 and rng.random() < 0.3 else [*SIMPLE, *extra * 3]
            return fill(pick(choices), extra, depth + 1, calls)

        def pick(choices):
            return rng.choice([c for c in choices if calls or not re.search(r"\b[fg]\b(?![*?[])", c.replace("-f", ""))])

        def part(match):
            match match[1]:
                case "value" | "word" | "if" as kind:
                    return fill(pick({"value": VALUES, "word": VALUES + WORDS * 2, "if": CONDITIONS}[kind]))
                case "show":
                    return fill("python <id> " + rng.choice(['"$V"', '"$V" "$W"', "<word>"]), calls=calls)
                case "id":
                    return f"{next(shown)}.py"
                case "number":
                    return str(rng.randint(1, 9))
                case "line":
                    return f"{{ {line(extra, depth)}; }}" if rng.random() < 0.5 else line(extra, 2)
            more = (*extra, *IN_A_LOOP) if match[1] == "loop" else extra
            return "; ".join(line(more, depth) for _ in range(rng.randint(1, 3)))

        names = dict(zip("VW", rng.sample(NAMES, 2), strict=True), I=f"i{next(shown)}")
        named = re.sub(r"\b[VWI]\b", lambda match: names[match[0]], template)
        return re.sub(r"<(value|word|if|show|id|number|line|block|loop)>", part, named)

    lines = [f"{name}={rng.choice(VALUES[:16])}" for name in NAMES]
    lines += [fill(f"{name}() {{ <block>; }}", IN_A_FUNCTION, 1, calls=False) for name in "fg"]
    lines += [fill("<block>") + "\n" + fill("<show>") for _ in range(3)]
    return "\n".join([*lines, fill('python <id> "$A" "$B" "$N"'), ""])


def as_regex(run):
    """A hole stands for any text, and for any number of words."""
    words = "".join(re.escape(word.chars) + "\x01" * (word.text[-1:].known or word.text.has_characters) for word in run)
    return re.sub("\0\x01?|\x02", ".*", words)


def disagreements(folder, seed, scripts):
    """The scripts on which a claim is wrong, and how many of bash's commands were known in full, of how many."""
    rng, wrong, exact, total = random.Random(seed), [], 0, 0
    for name, content in {**FILES, **{f"job{index}.sh": generate(rng) for index in range(scripts)}}.items():
        (folder / name).write_text(content)
        (folder / name).chmod(0o755)
    subprocess.run(["bash", "-c", RUN_ALL], cwd=folder, env={"PATH": "/usr/bin:/bin"}, check=False)
    for job in (folder / f"job{index}.sh" for index in range(scripts)):
        log = folder / f"{job.name}.log"
        # After these errors bash drops the rest of the line, and the script is broken anyway.
        if not log.exists() or re.search("error|bad |recursion|circular", (folder / f"{job.name}.err").read_text()):
            continue
        trace = check(job.name, Request(arguments=["p", "q r"])).trace
        for printed in log.read_text().split("\2")[:-1]:
            name, _, real = printed.partition("\1")
            claims = [run.arguments for run in trace.runs if run.program.chars == name]
            total += 1
            exact += any(real == "".join(word.chars + "\1" for word in claim) for claim in claims)
            if not any(re.fullmatch(as_regex(claim), real, re.S) for claim in claims) and (
                claims or not trace.unparsed
            ):
                claimed = [[word.chars for word in claim] for claim in claims]
                wrong.append(f"{job.read_text()}{name}: bash gives {real.split(chr(1))[:-1][:20]}, we claim {claimed}")
                break
    return wrong, exact, total


@pytest.mark.slow
def test_no_value_is_claimed_that_bash_does_not_give(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong, exact, total = disagreements(tmp_path, SEED, SCRIPTS)
    assert not wrong, min(wrong, key=len)
    assert exact > total / 3 > SCRIPTS  # Giving up on everything would pass as well.


@pytest.mark.slow
@pytest.mark.parametrize(("script", "waits"), WAITS.items())
def test_which_scripts_outlast_their_background_command(tmp_path, script, waits):
    os.mkfifo(tmp_path / "gate")
    # The command ends once the gate is opened, which is only after a script that does not wait would have ended.
    with subprocess.Popen(["bash", "-c", script % "cat gate"], cwd=tmp_path) as shell:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(0.3 if waits else 10)
        is_waiting = shell.poll() is None
        (tmp_path / "gate").write_text("")
    assert is_waiting == waits
