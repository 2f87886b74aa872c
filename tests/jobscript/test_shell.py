"""The arguments that a script gives its program, against those that bash gives it."""

import subprocess

import pytest

DECIDED = [
    "python train.py a 'b c' \"d e\" f\\ g '' \"\" \\$x 'it'\"'\"'s' é",
    'python train.py a \\\n  b\\\nc \\\n\t"d \\\n e"',
    'A="x  y"; python train.py $A "$A" p$A"q" ${A}s "$A $A" " $A"',
    'A=; python train.py $A "$A" ${A:-d} ${A-d} ${A:+e} "${UNSET:-a b}" ${UNSET:-a b} ${1:-4}',
    ": ${N:=4}; python train.py $N ${N:-2} ${N:+--n=$N} ${#N}",
    "G=a100:4; P=/a/b/c.yaml; python train.py ${G##*:} ${G%%:*} ${P#*/} ${P%.*} ${P##*/}",
    "A=2 B=3; python train.py $((A * $B + ${A})) $[A+1] $(( (A + B) / 2 )) $((-7 / 2)) $((-7 % 2))",
    "B=3; python train.py $((2 ** B)) $((010))",
    "A=16; python train.py $((A < 8 ? A : 8)) $((1 + 2 * 3 - 4 - 1)) $((A > 1 && A < 4)) $(expr $A \\* 2)",
    'A=(1 "2 3"); A+=(4); python train.py "${A[@]}" ${A[@]} "${A[*]}" ${#A[@]} "${A[1]}" $A ${A[-1]}',
    'A=(\n  --x 1  # why\n  --y=2\n); E=(); python train.py "${A[@]}" "${E[@]}" last',
    'C="python train.py"; C+=" --a 1"; C="$C --b"; $C c',
    'C="python train.py \\\n  --a \'x y\'"; eval "$C"; bash -c "$C"',
    'C="python train.py\n  --a"; $C',
    "export A=1; B=2; bash -c 'python train.py $A $1 \"$@\"' name x 'y z'",
    'A=1; export B=2; bash -c "python train.py $A \\$B \\"a b\\""',
    "A=1 bash -c 'python train.py $A'; env B=2 sh -c 'python train.py $B'",
    "A=1; bash <<END\npython train.py $A\nEND",
    "C=$(cat <<END\npython train.py a\nEND\n); $C",
    "read -r -d '' C <<'END'\npython train.py b\nEND\n$C",
    'G=0,1,2; IFS=, read -ra A <<< "$G"; python train.py ${#A[@]} "${A[1]}" $G',
    'for G in "" , ",a, b,," a,; do IFS="," read -r -a A <<<"$G"; python train.py ${#A[@]} "${A[@]}"; done',
    'read -a A <<<"  a,b \t c "; IFS=" " read -ra B <<END\np\tq r\ns\nEND\npython train.py "${A[@]}" "${B[@]}"',
    "python train.py a > /dev/stdout b 2>&1",
    "N=2; if [ $N -gt 1 ]; then S=ddp; elif true; then S=x; else S=auto; fi; python train.py $S",
    'N=1; if [[ $N -gt 1 || "$N" == 2 ]]; then S=a; elif [ -z "$N" ]; then S=b; else S=c; fi; python train.py $S',
    "N=1; [ $N = 1 ] && S=a || S=b; (( N > 1 )) && S=c; test $N -eq 1 || S=d; python train.py $S",
    'N=1; if [ ! $N -eq 1 ]; then S=a; else S=b; fi; if ! [ -n "$N" ]; then S=c; fi; python train.py $S',
    "M=big; case $M in small) N=1;; b*|huge) N=8;; *) N=2;; esac; python train.py $N",
    "for s in 1 2; do python train.py $s; done; for s in $(seq 3 4); do python train.py $s; done",
    'N=1; go() { local N=$1; shift; python train.py $N "$@"; }; go 2 a b; python train.py $N',
    "N=1; (N=2); { N=$((N + 2)); }; true | N=9; python train.py $N",
    "python train.py a; exit 0; python train.py b",
    "set -- a b; set -a; N=3; sh -c 'python train.py $N'; python train.py $2 $#",
    "declare -x N=2; readonly M=$(echo 3); unset Q; python train.py $N $M $Q `echo 4`",
    'A=a B=b; python train.py $A/$B.py "$A"/$B/c $A/${B}/$A$B $((1+1))/$B',
    "python train.py a\n\\\npython train.py b",
    'E=; python train.py ${E:-"a b"} "${E:-}" ${E:-}',
    "shopt -s extglob; A=4\ng() { for N in @(f1|f2); do A=1; done; }\n"
    'N="$(seq 2)" A=2\npython train.py a\npython train.py "$A"',
    "echo N=5 >/dev/null; source ./settings.sh; python train.py $N",
]


@pytest.mark.parametrize("script", DECIDED)
def test_arguments_are_those_that_bash_passes(check_job, tmp_path, script):
    report = check_job(script.replace("\n  ", "\n \t"), files={"settings.sh": "N=7\n"})
    stand_in = tmp_path / "python"
    stand_in.write_text("#!/bin/bash\nshift; printf '%s\\1' \"$@\"; printf '\\2'\n")
    stand_in.chmod(0o755)
    printed = subprocess.run(
        ["bash", "job.sh"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True
    )
    real = [line.split("\1")[:-1] for line in printed.stdout.split("\2")[:-1]]
    assert real
    assert [[word.chars for word in run.arguments] for run in report.trace.runs] == real


@pytest.mark.parametrize(
    "setup",
    [
        "",
        "N=$1",
        "N=$(nvidia-smi -L | wc -l)",
        "N=1; [ -f big ] && N=2",
        'N=1; if [ "$MODE" = big ]; then N=2; fi',
        "N=1; case $1 in big) N=2;; esac",
        "N=1; while getopts n: o; do N=$OPTARG; done",
        "N=1; for x in *.yaml; do ((N++)); done",
        "N=1; for ((i = 0; i < 3; i++)); do N=$((N * 2)); done",
        "N=1; let N=N+1",
        "N=1; read N <count",
        "read -ra N <<<1 <count",
        "read -ra N 3<<<1",
        "IFS=', ' read -ra N <<<'1 ,2'",
        "read -a N <<<'\\1'",
        "N=1; grep -q big config && N=2",
        "N=1; pick() { N=2; if [ -f a ]; then return; fi; N=3; }; pick",
        "source /site/settings.sh; N=${GPUS:-1}",
        "N=${SLURM_CPUS_ON_NODE:-1}",
        "A=(1 2); N=${A[$SLURM_ARRAY_TASK_ID]}",
        "A=12; N=${A/1/}",
        "N=$((1 / 0))",
        "N=1; A[N=4]=1",
        "N=1; declare -i N; f() { export $(cat settings); }; N=2 f",
        "for a in 1; do for ((i = 0; i < 2; i++)); do N=2; continue 2; done; N=1; continue 2; done",
        "A=(1 2); export 'A=3'; N=${#A[@]}",
        "N=1; f() { local N; source /site/settings.sh; }; f",
    ],
)
def test_what_the_text_does_not_decide_is_unknown(check_job, setup):
    (run,) = check_job(f"{setup}\npython train.py devices=$N").trace.runs
    assert not run.arguments[0].text.known


@pytest.mark.parametrize(
    "setup", ["N=(4)", "N=(); N=4", "declare -a N=4", "read -ra N <<<4", "N[1]=2; command export N=4"]
)
def test_an_array_of_one_element_is_not_inherited(check_job, setup):
    script = f"{setup}; export N; bash -c 'python train.py $N'"
    assert subprocess.check_output(["bash", "-c", script.replace("python", "echo")]) == b"train.py\n"
    (run,) = check_job(script).trace.runs
    assert not run.arguments[0].text.known


@pytest.mark.parametrize(
    ("array", "word"),
    [
        ("$(cat /dev/null) 1", '"2${A[@]}"'),
        ("$(cat /dev/null) $(cat /dev/null) 1", "2${A[@]}"),
        ("2 $(cat /dev/null)", '"${A[@]}1"'),
        ("2 $(cat /dev/null) $(cat /dev/null)", '"${A[@]}"1'),
    ],
)
def test_text_beside_an_array_has_no_sure_place_if_an_end_may_be_absent(check_job, array, word):
    script = f"A=({array}); python train.py {word}"
    assert subprocess.check_output(["bash", "-c", script.replace("python", "echo")]) == b"train.py 21\n"
    (run,) = check_job(script).trace.runs
    assert [str(word.text) for word in run.arguments] == ["..."]


def test_an_unknown_element_leaves_the_other_words_of_an_array_known(check_job):
    (run,) = check_job('A=($(cat a) 1 $(cat b)); B=(1 $(cat a) 2); python train.py "${A[@]}" "x${B[@]}y"').trace.runs
    assert [str(word.text) for word in run.arguments] == ["...", "1", "...", "x1", "...", "2y"]


def test_under_nullglob_an_unknown_value_may_take_its_word_away(check_job):
    (run,) = check_job('shopt -s nullglob; python train.py a$N "a$N"').trace.runs
    assert [str(word.text) for word in run.arguments] == ["...", "a..."]


def test_nothing_in_a_script_or_program_is_run(check_job, tmp_path):
    script = "#SBATCH -N1\ntouch a; X=$(touch b); eval 'touch c'; srun python train.py `touch d` --config c.yaml"
    train = "open('e', 'w')\nfrom lightning.pytorch.cli import LightningCLI\nLightningCLI()"
    check_job(script, train, {"c.yaml": "trainer: !!python/object/apply:os.system [touch f]"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.yaml", "job.sh", "train.py"]


def test_a_jump_inside_a_subshell_may_do_nothing(check_job):
    assert len(check_job("for i in 1; do (break; python train.py); done").trace.runs) == 1


def test_a_function_from_an_unread_file_may_change_the_folder(check_job):
    (run,) = check_job("source /site/tools.sh; enter_project; python train.py").trace.runs
    assert run.state.folder == "\0"
