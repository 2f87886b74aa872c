"""What keeps a job from starting, and what keeps a launch from being called ok."""

import pytest

from tests.jobscript.conftest import WAITS, codes, program, verdict

FOUR = "#SBATCH --nodes=1 --ntasks-per-node=4"
LAUNCH = "\nsrun python train.py"
TRAIN = program("Trainer(devices=4)")
OK = "1 node x 4 tasks = 4 ranks"
CLI = "from lightning.pytorch.cli import LightningCLI\nLightningCLI()\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *[(option, "CG608") for option in ("-o ~/x.out", "-e ${LOGS}/x", "-o $NAME.out", "-o logs/%j", "-o %j/x")],
        *[(option, "CG608") for option in ("-o logs/%x/x", "-o logs/a -e logs/b", "-D sub -o sub/x")],
        *[(option, "CG608") for option in ("-o sub", "-e logs/", "-J fit -o %x/%j")],
        *[(option, OK) for option in ("-o %x-%j.out", "-o sub/%j", "-o ./x~", "-o /dev/null", "-J sub -o %x/%j")],
        *[(option, OK) for option in ("-o sub/%u/x", "-D sub", "-J $NAME --comment=~")],
        *[(option, "CG618") for option in ("-D ~", "-D $WORK/a -o x", "-p $QUEUE", "-A ${PROJECT}")],
        ("-D elsewhere -o x", "CG619"),
    ],
)
def test_the_log_and_the_working_folder(check_job, options, expected):
    assert verdict(check_job(f"{FOUR} {options}{LAUNCH}", TRAIN, {"sub/train.py": TRAIN})) == expected


def test_a_variable_with_a_default_is_quoted_whole(check_job):
    (problem,) = check_job(f"{FOUR} --account=x${{PROJECT:-lab}}{LAUNCH}", TRAIN).problems
    assert problem.finding.headline.startswith("sbatch does not expand `${PROJECT:-lab}` in")


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        *[(f"srun {option}", True) for option in ("-o logs/%t", "--error=logs/x", "--output=~/x")],
        ("module load cuda; echo $(date); LOGS=logs; srun -o $LOGS/x", True),
        *[(f"srun {option}", False) for option in ("-o sub/%t", "-o %j.out", "-o ~/x", "-o $LOGS/x", "-o none")],
        *[(f"{before}; srun -o logs/x", False) for before in ("mkdir logs", "prepare", "python -c pass", ". site.sh")],
        *[(f"{before}; srun -o logs/x", False) for before in ("X=$(mkdir logs)", "srun mkdir logs", "cd $WORK")],
        ("[ -d logs ] && srun -o logs/x", False),
    ],
)
def test_the_log_of_a_step(check_job, script, warns):
    report = check_job(f"{FOUR}\n{script} python train.py", TRAIN, {"sub/train.py": TRAIN})
    assert codes(report) == ["CG608"] * warns


@pytest.mark.parametrize(
    ("script", "files", "elsewhere"),
    [
        (" -o /no/such/disk/x", {}, OK),
        (" -o /usr/nobody/x", {}, OK),
        (" -o logs/x", {}, "CG608"),
        (" -o logs/x", {".git/HEAD": ""}, OK),
        (" -o logs/x\nmkdir -p logs2 old/logs", {".git/HEAD": ""}, OK),
        (" -o ./logs/x\nmkdir -p data logs/", {".git/HEAD": ""}, "CG608"),
        (" -o ~/x", {".git/HEAD": ""}, "CG608"),
    ],
)
def test_a_missing_log_folder_away_from_the_cluster(check_job, monkeypatch, script, files, elsewhere):
    monkeypatch.setattr("shutil.which", {}.get)
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    assert verdict(check_job(FOUR + script + LAUNCH, TRAIN, files)) == elsewhere
    monkeypatch.setattr("shutil.which", {"sbatch": "/usr/bin/sbatch"}.get)
    assert verdict(check_job(FOUR + script + LAUNCH, TRAIN)) == (elsewhere if files else "CG608")
    assert verdict(check_job(FOUR + script + LAUNCH, TRAIN, {"slurm.conf": ""})) == "CG608"


@pytest.mark.parametrize(
    ("option", "status"),
    [
        *[(f"--gpus-per-node={value}", "error") for value in ("four", "4.0", "-1", "a100:four", "a100:")],
        *[(option, "error") for option in ("--gres=4", "--gres=nvme:9,gpu:Two", "--cpus-per-gpu=0", "--mincpus=x")],
        ("--gpus-per-task=one", "warning"),
        *[(f"--gpus-per-node={value}", "ok") for value in ("a100", "2080ti", "1g.5gb:4", "a100:2,v100:2", "4,")],
        ("--gpus-per-node=3090-24", "ok"),
        *[(f"--gres={value}", "ok") for value in ("gpu:4,tmp:1G", "gpu:3090:4", "gpu=4", "gpu:4,mps:a:b", "none")],
        ("--gpus=four --gpus=4", "ok"),
        ("--gres=gpu:a100:$N", "warning"),
        *[(f"\nsrun {option} python train.py", "not checked") for option in ("--gpus=four", "--mem=1.5G")],
    ],
)
def test_malformed_counts(check_job, option, status):
    assert check_job(f"{FOUR} {option}{LAUNCH}", TRAIN).status == status


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("srun python train.py &", True),
        ("source /site/env.sh; trap 'echo over' EXIT\nsrun python train.py &\nsqueue; conda deactivate", True),
        ("srun python train.py &\nsource /site/wait.sh", False),
        ("srun python train.py &\nnvidia-smi -l 5", False),
        ("srun python train.py 2>&1 | tee log &\necho started; date\nexit 0", True),
        ("for seed in 1 2; do srun python train.py $seed & sleep 5; done", True),
        ("go() { nohup srun python train.py; }\ngo &", True),
        ("srun python train.py &\nwait $!", False),
        ("srun python train.py &\nwhile [ ! -f done ]; do sleep 5; done", False),
        ("srun python train.py &\nsleep infinity", False),
        ("srun python train.py &\ntail --pid=$! -f /dev/null", False),
        ("trap wait EXIT\nsrun python train.py &", False),
        ("srun nvidia-smi -l 5 &\nsrun python train.py", False),
        *[(script % "srun python train.py", not waits) for script, waits in WAITS.items()],
    ],
)
def test_a_launch_in_the_background(check_job, script, warns):
    assert codes(check_job(f"{FOUR}\n{script}", TRAIN)) == ["CG609"] * warns


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("srun python trian.py", True),
        ("cd sub; srun python -u train.py", True),
        ("torchrun sub/train.py", True),
        ("srun python -m sub.trian", True),
        ("srun bash task.sh", True),
        ("git log -1; srun python trian.py", True),
        ("git pull; srun python trian.py", False),
        ("srun python elsewhere/train.py", False),
        ("cd $WORK; srun python trian.py", False),
        ("srun apptainer exec x.sif python trian.py", False),
        ("cp train.py copy.py; srun python copy.py", False),
        ("tar xf code.tar; srun python trian.py", False),
        ("if [ -f extra.py ]; then srun python extra.py; fi", False),
        ("srun installed.py", False),
    ],
)
def test_a_missing_program(check_job, script, warns):
    assert codes(check_job(f"{FOUR}\n{script}", TRAIN, {"sub/__init__.py": ""})) == ["CG610"] * warns


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        ("N=$((SLURM_NTASKS * SLURM_GPUS_PER_TASK))", True),
        ("N=${SLURM_GPUS_PER_TASK}", True),
        ("N=${SLURM_GPUS_PER_TASK:-1}", False),
        ("echo $SLURM_GPUS_PER_TASK", False),
    ],
)
def test_gpus_per_task_is_not_counted_on(check_job, line, warns):
    report = check_job(f"#SBATCH -n1 --gpus-per-task=2\n{line}\nsrun python train.py $N $SLURM_GPU_BIND", "")
    assert codes(report) == ["CG617"] * warns
    assert not any(word.text.known for word in report.trace.runs[0].arguments)


@pytest.mark.parametrize(("read", "warns"), [("os.environ[%r]", True), ("os.environ.get(%r, 1)", False)])
def test_gpus_per_task_in_the_program(check_job, read, warns):
    train = program("Trainer(devices=1)", f"gpus = {read % 'SLURM_GPUS_PER_TASK'}")
    assert codes(check_job(f"#SBATCH -n1 --gpus-per-task=1{LAUNCH}", train)) == ["CG617"] * warns


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (" --tres-per-task=gres/gpu:1" + LAUNCH, "CG304"),
        (" --gres=gpu:4\nexport SLURM_GPUS_PER_TASK=1" + LAUNCH, "CG304"),
        (" --gres=gpu:4\nexport SLURM_TRES_PER_TASK=gres/gpu:1" + LAUNCH, "not checked: the script's GPU binding"),
        (" --gres=gpu:4\nsrun --accel-bind=g python train.py", "not checked: the script's GPU binding"),
        (" --gres=gpu:4\nsrun bash -c 'CUDA_VISIBLE_DEVICES=$SLURM_PROCID python train.py'", "CG305"),
        (" --gres=gpu:4\nsrun bash -c 'CUDA_VISIBLE_DEVICES=$((SLURM_PROCID % 4)) python train.py'", "not checked"),
        (" --gres=gpu:4\nsrun ./select_gpu python train.py", "CG305"),
        (" --tres-per-task=cpu=2,gres/gpu:a100=1" + LAUNCH, "CG304"),
        (" --gres=gpu:4 --tres-per-task=cpu=2" + LAUNCH, OK),
        (" --gres=gpu:4 --tres-bind=gres/gpu:verbose,per_task:1" + LAUNCH, "CG304"),
        *[
            (f" --gres=gpu:4 --gpu-bind={how}{LAUNCH}", "CG304")
            for how in ("single:1", "map_gpu:0,1", "mask_gpu:1,0x2")
        ],
        (" --gres=gpu:4 --gpu-bind=mask_gpu:0xf" + LAUNCH, OK),
        (" --gres=gpu:4 --gpu-bind=closest" + LAUNCH, "not checked: `--gpu-bind=closest` may hide"),
        (" --gres=gpu:4\nsrun --tres-per-task=gres/gpu:1 python train.py", "CG304"),
        (" --gres=gpu:4\nexport SLURM_GPU_BIND=single:1" + LAUNCH, "CG304"),
        (" --gres=gpu:4\nsrun bash -c 'CUDA_VISIBLE_DEVICES=$SLURM_LOCALID python train.py'", "CG305"),
        (" --gpus-per-task=1\nexport CUDA_VISIBLE_DEVICES=0,1,2,3" + LAUNCH, "CG304"),
        (" --gres=gpu:4\nexport CUDA_VISIBLE_DEVICES=0" + LAUNCH, OK),
        (" --gpus-per-task=1 --tres-bind=gres/gpu:none" + LAUNCH, OK),
        (" --gpus-per-task=1\nexport SLURM_GPU_BIND=none" + LAUNCH, "not checked"),
        (" --gpus-per-task=1\nsrun bash -c 'SLURM_LOCALID=0 python train.py'", OK),
    ],
)
def test_gpu_binding(check_job, script, expected):
    files = {"select_gpu": '#!/bin/bash\nexport CUDA_VISIBLE_DEVICES=$SLURM_LOCALID\nexec "$@"\n'}
    assert verdict(check_job(FOUR + script, TRAIN, files)).startswith(expected)


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        *[(line, True) for line in ("sed -i.bak s/8/4/ conf/fit.yaml", "cd conf; sed -i s/8/4/ *.yaml; cd ..")],
        *[(line, True) for line in ("cat >conf/fit.yaml <<E\nx\nE", "cat <<E | tee conf/fit.yaml\nx\nE")],
        *[(line, True) for line in ("cp /site/fit.yaml conf", "ln -sf a.yaml conf/fit.yaml", "rsync -a /site/ conf/")],
        *[(line, True) for line in ("yq -i .a=4 conf/fit.yaml", "envsubst <a >>$ROOT/conf/fit.yaml", "git checkout x")],
        *[(line, True) for line in ("python edit.py conf/fit.yaml", "python -c \"open('conf/fit.yaml', 'w')\"")],
        *[(line, True) for line in ("tool --out=conf/fit.yaml", "srun -n1 tool -o conf/fit.yaml", "cp $SITE/* conf")],
        *[(line, True) for line in ("for f in conf/*; do sed -i s/8/4/ $f; done", "find . | xargs sed -i s/8/4/")],
        *[(line, True) for line in ("tar xf a.tar", "unzip a.zip -d conf", "make", "git pull", "cp -r $SITE/* .")],
        *[(line, True) for line in ("X=$(python edit.py conf/fit.yaml)", "python -m edit conf/fit.yaml")],
        *[(line, True) for line in ("python /site/tool.py conf/fit.yaml", "awk '{print > \"conf/fit.yaml\"}' a")],
        ("sed -i s/8/4/ /on/the/cluster/conf/fit.yaml", True),
        *[(line, False) for line in ("tar xf a.tar -C $TMPDIR", "tar cf a.tar conf", "cp $WEIGHTS .", "find conf")],
        *[(line, False) for line in ("X=$(yq .seed conf/fit.yaml)", "X=$(python show.py conf/fit.yaml)")],
        *[(line, False) for line in ("cp conf/fit.yaml $OUT/", "cp -r conf $OUT/conf", "cat conf/fit.yaml >$LOG")],
        *[(line, False) for line in ("sed s/8/4/ conf/fit.yaml >other.yaml", "python show.py conf/fit.yaml")],
        *[(line, False) for line in ("cp conf/fit.yaml conf/old.yaml", "cp -r /data .", "date >logs/$ID", "git log")],
    ],
)
def test_a_file_that_the_job_changes_is_not_the_one_on_disk(check_job, line, changes):
    files = {"conf/fit.yaml": "trainer: {devices: 8}\n", "edit.py": "yaml.dump(a, b)\n", "show.py": "print(1)\n"}
    report = check_job(f"{FOUR}\n{line}{LAUNCH} fit -c conf/fit.yaml\nmv a conf/fit.yaml", CLI, files)
    assert report.status == ("not checked" if changes else "error")


@pytest.mark.parametrize(
    "options",
    [
        *("--npersocket 2", "--map-by ppr:2:socket", "-rf ranks", "--use-hwthread-cpus", "--app file"),
        *("-mca rmaps_base_n_pernode 2", "-np 8 -ppn 2"),
    ],
)
def test_mpirun_options_that_change_the_count(check_job, options):
    report = check_job(f"{FOUR}\nmpirun {options} python train.py", program("Trainer(devices=2)"))
    assert report.status == "not checked"


@pytest.mark.parametrize("line", ["srun neuron_parallel_compile python", "neuron_parallel_compile srun python"])
def test_neuron_parallel_compile_is_a_wrapper(check_job, line):
    assert verdict(check_job(f"{FOUR}\n{line} train.py", TRAIN)) == OK


@pytest.mark.parametrize(("name", "known"), [("~/.bashrc", True), ("$V/bin/activate", True), ("/profiles/a.sh", False)])
def test_a_sourced_file_that_cannot_be_read_may_set_anything(check_job, name, known):
    (run,) = check_job(f"A=1\nsource {name}\npython train.py $A ${{B:-2}}").trace.runs
    assert [word.text.known for word in run.arguments] == [known] * 2


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (" --export=ALL,N=4\nsrun python train.py ${N:-8}", "4"),
        (" --export-file=saved\nsrun python train.py ${N:-8}", "..."),
        ("\nexport N=8; srun --export=ALL,M=1 bash -c 'python train.py $N'", "8"),
        ("\nexport N=8; srun --export=N bash -c 'python train.py $N'", "8"),
        ("\nexport N=8; srun --export=PATH bash -c 'python train.py $N'", "..."),
        (" --export=NONE\nexport N=8; srun bash -c 'python train.py $N'", "..."),
        (" --export=NONE\nexport N=8 SLURM_EXPORT_ENV=ALL; srun bash -c 'python train.py $N'", "8"),
        ("\nN=8; read name; declare $name=4; srun python train.py $N", "..."),
        ("\nsource /site/tools.sh; N=8; pick_gpus; srun python train.py $N", "..."),
        ("\nsource /site/tools.sh; N=8; module list; srun python train.py $N", "8"),
        ('\nN=8; eval "$(conda shell.bash hook)"; source activate x; srun python train.py $N', "8"),
        ('\nN=8; eval "$(settings init)"; srun python train.py $N', "..."),
        ("\nN=8; source /etc/profile.d/gpus.sh; srun python train.py $N", "..."),
        ("\nN=8; source .profile; srun python train.py $N", "4"),
        ("\nN=(1 2); for N in 3; do :; done; srun python train.py ${#N[@]}", "2"),
        ("\nN=8; trap N=4 DEBUG; srun python train.py $N", "..."),
        ("\nshopt -s expand_aliases; alias four=N=4\nN=8; four; srun python train.py $N", "..."),
    ],
)
def test_variables_from_outside_the_script(check_job, script, expected):
    (run,) = check_job(FOUR + script, files={".profile": "N=4\n"}).trace.runs
    assert str(run.arguments[0].text) == expected


@pytest.mark.parametrize(("code", "status"), [("import mine; mine.fit()", "not checked"), ("print(1)", "ok")])
def test_code_on_a_launch_line_may_train(check_job, code, status):
    assert check_job(f"{FOUR}\nsrun python -c '{code}'{LAUNCH}", TRAIN).status == status


def test_an_alias_is_not_taken_for_the_command(check_job):
    script = f"#SBATCH -n1\nshopt -s expand_aliases; alias srun='srun -n4'{LAUNCH}"
    assert "error" not in check_job(script, TRAIN).status


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("if [ -d /big ]; then srun -n2 python train.py; else srun python train.py; fi", "warning"),
        ("[ -f full ] && { srun python train.py; exit; }\nsrun -n2 python train.py", "warning"),
        ("if [ -f last ]; then srun -n2 python train.py last; else srun -n2 python train.py; fi", "error"),
        ("[ -d data ] || exit\nsrun -n2 python train.py", "error"),
        ("[ -d data ] || mkdir data\nsrun python train.py; srun -n2 python train.py test", "error"),
    ],
)
def test_a_file_may_decide_for_the_launch_that_works(check_job, script, status):
    assert check_job(f"#SBATCH -N1 -n4\n{script}", TRAIN).status == status


@pytest.mark.parametrize("end", ["\\", " \\\n"])
def test_a_continuation_at_the_end_of_the_file(check_job, end):
    assert verdict(check_job("", TRAIN, {"job.sh": f"#!/bin/bash\n{FOUR}{LAUNCH}{end}"})) == OK


@pytest.mark.parametrize(
    "guard",
    [
        'if [ -z "${TOKEN:-}" ]; then echo "set TOKEN" >&2; exit 1; fi',
        '[[ -n ${TOKEN+x} ]] || exit 2; [ "${KEY-}" ] || exit 2',
        'die() { exit 1; }; NAME=${1:-""}; [ -n "$NAME" ] || die',
        'python --version; python prepare.py; [ -z "${TOKEN:-}" ] && exit 1',
    ],
)
@pytest.mark.parametrize("inside", [False, True], ids=["the job", "a script that it runs"])
def test_a_launch_behind_a_test_for_a_required_value_is_compared(check_job, guard, inside):
    body = f"{guard}\nsrun python train.py ${{DEVICES:-2}}"
    train = program("Trainer(devices=int(sys.argv[1]))", "import sys")
    files = {"prepare.py": "", "run.sh": body}
    (problem,) = check_job(f"{FOUR}\n{'bash run.sh $@' if inside else body}", train, files).problems
    assert (problem.finding.code, problem.finding.severity) == ("CG101", "error")


@pytest.mark.parametrize("name", ["DEVICES", "1"])
def test_a_required_value_does_not_take_its_default(check_job, name):
    script = f'{FOUR}\n[ -z "${{{name}:-}}" ] && exit 1\nsrun python train.py ${{{name}:-2}}'
    train = program("Trainer(devices=int(sys.argv[1]))", "import sys")
    assert verdict(check_job(script, train)).startswith("not checked: `devices` could not be determined")


def test_an_optional_value_stays_empty_in_a_script_that_ends_with_a_failure(check_job):
    train = program("Trainer(devices=len(sys.argv) + 3)", "import sys")
    assert verdict(check_job(f"{FOUR}\nsrun python train.py ${{MORE:-}}\nexit 1", train)) == OK
