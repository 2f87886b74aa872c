"""python -m benchmarks.corpus FOLDER [--part development|fresh|held-out|further] [--list]

FOLDER holds a git checkout of each repository of repositories.txt at its commit, in the folder `owner/name`. Nothing in
them is run. The reader was developed against all parts, in this order. selection.txt says how the last two were chosen.
Use Python 3.12 or later, since some of the programs have its syntax.

A launch is a line of a file with `#SBATCH` lines that starts a program of the repository which names Lightning's
Trainer, Fabric or LightningCLI. It is compared if `check`, given no options, has no `not checked` for it. Where it has,
and the script reads arguments of its own, the script is checked again with those of arguments.toml after `--`.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import tomllib

LIGHTNING = re.compile(r"^\s*(import|from)\s+(pytorch_)?lightning\b|_target_\W+(pytorch_)?lightning\.", re.M)
TRAINER = re.compile(r"^[^#\n]*(\b(Trainer|Fabric|LightningCLI)\b|instantiate\(.*trainer)", re.M)
ABSENT_CONFIGURATION = re.compile(r"not composed: `[^`]*` was not found|\.(ya?ml|json)` was not read: it was not found")
TAKES_ARGUMENTS = re.compile(r"^[^#\n]*\$\{?[@*1-9]", re.M)
ARGUMENTS = tomllib.loads(Path(__file__).with_name("arguments.toml").read_text())
MISSED, WITH_ARGUMENTS = ("not compared", "absent configuration"), "compared with arguments"
PARTS = ("development", "fresh", "held-out", "further")
NOT_SCRIPTS = (".md", ".rst", ".txt", ".py", ".ipynb", ".yaml", ".yml", ".html", ".out", ".log")


def text_of(path):
    return path.read_text(errors="replace")


def job_scripts(root):
    files = (path for path in sorted(root.rglob("*")) if path.is_file() and path.suffix not in NOT_SCRIPTS)
    return [
        str(p.relative_to(root)) for p in files if ".git" not in p.parts and re.search("^#SBATCH", text_of(p), re.M)
    ]


def texts_of(path, modules, seen):
    """Its text and that of the repository's modules that it imports. `check` has no say in this."""
    seen.add(path)
    yield (text := text_of(path))
    names = {word for line in re.findall(r"^\s*(?:from|import) .*", text, re.M) for word in re.findall(r"\w+", line)}
    for other in modules:
        if other not in seen and (other.parent.name if other.stem == "__init__" else other.stem) in names:
            yield from texts_of(other, modules, seen)


def may_build_a_trainer(path, modules):
    texts = list(texts_of(path, modules, set()))
    return any(map(LIGHTNING.search, texts)) and any(map(TRAINER.search, texts))


def kind_of(launch, root, modules):
    if not launch["not_checked"]:
        return "other program" if "does not import Lightning" in launch["summary"] else "compared"
    # Behind a launcher that is not followed, the program is not seen. It may well be one that counts.
    if not (program := launch["program"]) or launch["not_checked"].startswith("the layout under"):
        return "not compared"
    name = Path(program).name if program.endswith(".py") else program.rpartition(".")[2] + ".py"
    named = [path for path in modules if path.name == name or path.match(f"{name[:-3]}/__main__.py")]
    packaging = "".join(text_of(path) for file in ("pyproject.toml", "setup.*") for path in root.glob(file))
    if not named and not re.search(rf"""\b{re.escape(program)}["']?\s*=\s*["']?[\w.]+:""", packaging):
        return "absent program"
    if named and not any(may_build_a_trainer(path, modules) for path in named):
        return "other program"
    return "absent configuration" if ABSENT_CONFIGURATION.search(launch["not_checked"]) else "not compared"


def check(root, *words):
    command = [sys.executable, "-P", "-m", "lightning_clusterguard", "check", "--format=json", *words]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"{root}: {done.stderr}")
    return json.loads(done.stdout)["scripts"]


def lines_of(script, root, modules):
    """A line in a loop counts once, and is compared only if every turn is."""
    lines = {}
    for launch in script["launches"]:
        place, kind = f"{launch['path']}:{launch['line']}", kind_of(launch, root, modules)
        if lines.get(place, ("compared",))[0] == "compared":
            lines[place] = kind, launch["not_checked"] or launch["summary"]
    return lines


def measure(name, root, listing):
    counts, modules = Counter(), list(root.rglob("*.py"))
    for script in check(root, *job_scripts(root)):
        counts["scripts"] += 1
        counts["scripts without a launch"] += not script["launches"]
        lines, findings = lines_of(script, root, modules), script["findings"]
        missed = [place for place, (kind, _) in lines.items() if kind in MISSED]
        if missed and TAKES_ARGUMENTS.search(text_of(root / script["path"])):
            (again,) = check(root, script["path"], "--", *ARGUMENTS.get(name, ()))
            findings += [finding for finding in again["findings"] if finding not in findings]
            for place, (kind, reason) in lines_of(again, root, modules).items():
                if place in missed and kind == "compared":
                    lines[place] = WITH_ARGUMENTS, reason
        counts.update(kind for kind, _ in lines.values())
        counts.update(finding["severity"] + "s" for finding in findings)
        if listing:
            for place, (kind, reason) in (lines or {script["path"]: ("no launch", "")}).items():
                print(f"{kind}: {root.name}/{place}: {reason}")
            for f in findings:
                print(f"{f['severity']}: {root.name}/{f['path']}:{f['line']}: {f['code']} {f['headline']}")
    return counts


def share(results, *compared):
    every = ("compared", WITH_ARGUMENTS, *MISSED)
    pairs = [[sum(counts[kind] for kind in kinds) for kinds in (compared, every)] for counts in results]
    some, launches = map(sum, zip(*pairs, strict=True))
    mean = statistics.mean(each := [own / whole for own, whole in pairs if whole])
    return f"{some} of {launches} ({some / launches:.1%}); mean over {len(each)} repositories {mean:.0%}"


def summarise(title, results):
    print(f"{title}, {len(results)} repositories: {dict(sum(results, Counter()))}")
    print("  compared from the files alone:", share(results, "compared"))
    print("  compared once scripts that take arguments are given them:", share(results, "compared", WITH_ARGUMENTS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--list", action="store_true", help="print each launch and finding")
    args = parser.parse_args()
    rows = [line.split() for line in Path(__file__).with_name("repositories.txt").read_text().splitlines()]
    results = [
        (part, measure(name, args.folder / name, args.list)) for name, _, part in rows if args.part in (None, part)
    ]
    for title in [args.part] if args.part else [*PARTS, "all"]:
        summarise(title, [counts for part, counts in results if title in (part, "all")])
