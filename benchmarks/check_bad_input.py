"""The time and the memory that `clusterguard check` takes on inputs that are made to be hard."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import show

HEAD, LAUNCH = "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=2\n", "\nsrun python train.py\n"
HUGE = "9" * 5000
EIGHT = "for a in 1 2 3 4 5 6 7 8; do "
SCRIPTS = {
    "a long word in loops": f"A={'x' * 90_000}\n{EIGHT * 3}srun python train.py $A{'; done' * 3}",
    "many words in loops": f"A='{'x ' * 45_000}'\n{EIGHT * 3}echo $A{'; done' * 3}",
    "a line of spaces": " " * 900_000,
    "spaces in a directive": "#SBATCH -t5" + " " * 900_000 + "-J x",
    "spaces in a command": "echo" + " " * 900_000 + "x",
    "late directives": "true\n" + "#SBATCH --time=5\n" * 8_000,
    "wrong directives": "#SBATCH --mem=x\n#SBATCH --ntask-per-node=2\n" * 900,
    "a long pipeline": "true" + " | cat" * 16_000,
    "a pipeline over many lines": "true" + " | # next\n cat" * 16_000,
    "many pipelines": ("true" + " | cat" * 190 + "\n") * 300,
    "host lists": "".join(f"srun -w n[1-{99_999 - n}] python train.py\n" for n in range(300)),
    "nested host lists": "".join(f"srun -w r{n}[1-300]n[1-300] python train.py\n" for n in range(3000)),
    "long numbers": f"#SBATCH -J {HUGE}\nA={HUGE}\nshift $A; srun -n $A -G $A python train.py $((A)) ${{{HUGE}}}",
    "many nodes": "#SBATCH -N100000\n" + "".join(f"srun python train.py {n}\n" for n in range(60)),
    "many commands": "a;" * 490_000,
    "a long chain": "a && " * 40_000 + "b",
    "many variables and branches": "".join(f"export V{n}=1; [ -f a ] && V{n}=2\n" for n in range(4000)),
    "many functions": "".join(f"f{n}() {{ :; }}; [ -f a ] && f{n}\n" for n in range(4000)),
    "many variables, often lost": "".join(f"V{n}=1\n" for n in range(4000)) + "read $A; source /site/a\n" * 2000,
    "many local names": "f() { local " + " ".join(f"V{n}" for n in range(14_000)) + "; }; f",
    "a long array, often assigned": f"A=({'x ' * 10_000})\nexport " + "A=1 " * 10_000,
    "many arguments, often read": f"set -- {'x ' * 10_000}\necho " + "${@:+x} " * 10_000,
    "nested while loops": "while a; do N=$((N+1)); " * 25 + "b" + "; done" * 25,
    "open quotes and brackets": '${a["$( ((' * 5000,
    "open braces": "echo " + "{a" * 45_000 + "}",
    "open brackets": "echo " + "[a" * 45_000,
    "here-documents": "cat <<E\n" * 8000,
    "a long here-document": "cat <<E\n" + "$(a)" * 20_000 + "\nE",
    "a long comment": "# " + "sbatch trap SLURM_GPUS_PER_TASK " * 28_000,
    "many blank lines": "\n" * 200_000,
    "many options": "mpirun " + "-mca a b -x A " * 7000 + "fabric run x.py " + "-a " * 5000,
    "many written files": "".join(f"echo >$A/f{n}; source s{n}\n" for n in range(5000)),
    "a long name": "tool " + "a" * 90_000 + "; for x in *; do " + "b" * 90_000 + "; done",
    "patterns": f"A={'a' * 999}\n{EIGHT * 3}B=${{A##*a*a*a*a*b}}{'; done' * 3}",
}


def numbered(line, count):
    return "".join(line.replace("#", str(number)) for number in range(count))


LARGE = "a = {" + numbered("'k#': [], ", 300) + "}\n"
OPTIONS = "import argparse\np = argparse.ArgumentParser()\n" + numbered("p.add_argument('--a#', default=1)\n", 300)
PROGRAMS = {
    "many statements": "a = 1\n" * 160_000,
    "a long function": "def f():\n" + " a\n" * 74_000,
    "many names and branches": numbered("v# = 1\nif x: v# = 2\n", 8000),
    "many functions in Python": numbered("def f#(): return 1\nif x: f#()\n", 6000),
    "many imports": numbered("import m#\n", 30_000),
    "many Trainers": "L.Trainer(devices=2, num_nodes=2).fit(model)\n" * 8000,
    "options parsed often": OPTIONS + "p.parse_args()\n" * 6000,
    "a dict copied often": LARGE + "dict(a)\n" * 6000,
    "a dict read often": LARGE + "list(a.items())\n" * 6000,
    "a dict changed in branches": LARGE + "if x: a['k0'] = 1\n" * 6000,
    "a dict lost often": LARGE + "update_it(a)\n" * 6000,
    "numbers as keys": "a = {" + numbered("#: [], ", 5000) + "}\n" + "if x: a[0] = 1\n" * 5000,
    "a list spread often": "a = [" + "[], " * 1000 + "]\n" + "f(*a)\n" * 8000,
    "a large dataclass": "from dataclasses import dataclass\n@dataclass\nclass C:\n"
    + numbered(" a#: int = 1\n", 5000)
    + "C()\n" * 5000,
    "nested loops in Python": "a = [0 " + "for x in range(8) " * 20 + "]",
}
CONFIGURATIONS = {
    "many keys": numbered("k#: 1\n", 90_000),
    "a long list": "a: [" + "1," * 490_000 + "]",
    "open lists": "a: " + "[" * 400_000,
    "doubling aliases": "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
}
TRAIN = "import lightning as L\n{}\nL.Trainer(devices=2, num_nodes=2).fit(model)\n"
HYDRA = "import hydra\n@hydra.main(config_path='.', config_name='c')\ndef main(c): pass\nmain()"
INPUTS = {
    **{name: (script, "", "") for name, script in SCRIPTS.items()},
    **{name: ("", program, "") for name, program in PROGRAMS.items()},
    **{name: ("", HYDRA, configuration) for name, configuration in CONFIGURATIONS.items()},
}

if __name__ == "__main__":
    seconds, megabytes = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (script, program, configuration) in INPUTS.items():
            Path(folder, "train.py").write_text(TRAIN.format(program))
            Path(folder, "c.yaml").write_text(configuration)
            Path(folder, "job.sh").write_text(HEAD + script + LAUNCH)
            command = ["prlimit", "--cpu=8", sys.executable, "-m", "lightning_clusterguard", "check", "job.sh"]
            child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
            errors, usage = child.stderr.read(), os.wait4(child.pid, 0)[2]
            seconds[name], megabytes[name] = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
            if "-v" in sys.argv:
                print(f"{seconds[name]:5.2f} s {megabytes[name]:4.0f} MB  {name}: {errors[-70:].strip()}")
            if "Traceback" in errors:
                sys.exit(f"{name}:\n{errors[-2000:]}")
    for what, values, target in (("seconds", seconds, 2), ("MB", megabytes, 200)):
        worst = max(values, key=values.get)
        show(f"check of {len(INPUTS)} hard inputs, most {what}", f"{values[worst]:.3g}", f"<= {target}", worst)
