import textwrap
from pathlib import Path

import pytest

from lightning_clusterguard.jobscript.checker import Request, check

# Whether the script lasts as long as the command in place of `%s`. test_against_bash.py asks bash.
WAITS = {
    "( %s & ); wait": False,
    "( %s & ) & wait": False,
    "( %s & wait ) &": False,
    "go() ( %s & ); go; wait": False,
    "bash -c '%s &'; wait": False,
    "%s & ( wait )": False,
    "%s & wait | cat": False,
    "%s & disown; wait": False,
    "%s & disown $!; wait": False,
    "( %s & ); echo started & wait": False,
    "( %s & wait )": True,
    "( %s & wait ) & wait": True,
    "{ %s & }; wait": True,
    "go() { %s & }; go; wait": True,
    "eval '%s &'; wait": True,
    "bash -c '%s & wait'": True,
    "bash -c '%s' & wait": True,
    "( %s & ) | cat": True,
    "%s | cat & wait": True,
    "%s & disown -h; wait": True,
    "%s & sleep 9 & disown; wait": True,  # Were the second job over by then, bash would disown the first.
    "%s & date & disown $!; wait": True,
}


def program(trainer, before=""):
    """A train.py around one `Trainer(...)`."""
    return f"import os\nimport torch\nfrom lightning import Trainer\n{textwrap.dedent(before)}\n{trainer}.fit(model)\n"


def codes(report):
    return [problem.finding.code for problem in report.problems]


def verdict(report):
    """The codes, or else what was not checked, or else the layout."""
    unchecked = [f"not checked: {outcome.not_checked}" for outcome in report.outcomes if outcome.not_checked]
    return " ".join(codes(report) or unchecked or [outcome.summary for outcome in report.outcomes])


@pytest.fixture
def check_job(tmp_path, monkeypatch):
    """Writes job.sh below a shebang, with any other files, and checks it."""
    monkeypatch.chdir(tmp_path)

    def write_and_check(script, train=None, files=(), **supplied):
        contents = {"job.sh": "#!/bin/bash\n" + textwrap.dedent(script).lstrip("\n") + "\n", **dict(files)}
        for name, content in (contents | ({} if train is None else {"train.py": train})).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return check("job.sh", Request(supplied))

    return write_and_check
