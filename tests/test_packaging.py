"""The package as users get it, installed away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.shell import ROOT
from tests.support.variables import srun

SOURCES = ("pyproject.toml", "README.md", "LICENSE", "lightning_clusterguard")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_is_all_that_a_user_does(site, source):
    copy = site.folder / "source"
    copy.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)

    def call(*words):
        subprocess.run(words, cwd=copy, check=True, stdout=subprocess.DEVNULL)

    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", site.folder / "dist")
        target = next(site.folder.glob("dist/*.whl"))
    else:
        call("git", "init", "--quiet")
        call("git", "add", ".")
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "copy")
        target = f"git+file://{copy}"
    venv = site.folder / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet", "--no-deps", target)
    shutil.rmtree(copy)

    # torch and Lightning are borrowed. Their folder's own .pth files, and with them the checkout, stay out.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    code = "import lightning_clusterguard as c, lightning; print(c.__file__); lightning.Trainer(devices=2)"
    result = site.run(f"venv/bin/clusterguard explain CG101 && venv/bin/python -c '{code}'", PYTHONPATH="", **srun(1))
    assert str(packages) in result.output
    assert "error[CG101]: Slurm started 1 task" in result.output
    assert (packages / "lightning_clusterguard/py.typed").exists()
    assert "lightning_clusterguard.autoload" in next(packages.glob("*.dist-info/entry_points.txt")).read_text()
