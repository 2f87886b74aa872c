"""The evidence for the requeue rules, and requeueing from a batch shell."""

import contextlib
import inspect
import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ..launch import Launch, Starts
from ..launchers.slurm_task import command_line
from ..settings import Requeue
from .inspection import class_names

_SIGNAL_OPTION = re.compile(r"(?P<flags>[RB]{1,2}:)?(?:SIG)?(?P<signal>\w+)(@[0-9]+)?", re.IGNORECASE)
_DEFAULT_SPOOLS = ("/var/spool/slurmd", "/var/lib/slurm/slurmd")


def requeue_evidence(job: Launch, environment: Any) -> Requeue | None:
    """What the job asked for with `--signal`, as far as this host shows it. Slurm keeps that out of the variables."""
    from ..jobscript.directives import option_value

    script = _job_script()
    option = os.environ.get("SBATCH_SIGNAL") or (option_value(script, "--signal") if script else None)
    in_shell = job.starts is Starts.SHELL
    on_srun = re.search(r"^[^#\n]*\bsrun\b[^#\n]*?--signal[= ]([\w:@]+)", script.replace("\\\n", " "), re.MULTILINE)
    option = option or (on_srun[1] if on_srun and not in_shell else None)
    parts = _SIGNAL_OPTION.fullmatch(option or "")
    asked = _signal_named(parts["signal"]) if parts else None
    # These end a job on purpose.
    if not parts or asked is None or asked in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        return None
    listens = _lightning_signal(environment)
    return Requeue(
        option=parts[0],
        signal=asked.name.removeprefix("SIG"),
        to_batch_shell="B" in (parts["flags"] or "").upper(),
        in_batch_shell=in_shell and os.environ.get("SLURM_TASK_PID") == str(os.getpid()),
        script_traps=bool(re.search(r"^[^#\n]*\btrap\b", script, re.MULTILINE)),
        handled=signal.getsignal(asked) not in (None, signal.SIG_DFL),
        lightning_signal=listens.name.removeprefix("SIG") if listens and _lightning_handles(listens) else None,
        scontrol_found=shutil.which("scontrol") is not None,
    )


def _signal_named(name: str) -> signal.Signals | None:
    with contextlib.suppress(KeyError, ValueError):
        return signal.Signals(int(name)) if name.isdecimal() else signal.Signals[f"SIG{name.upper()}"]
    return None


def _lightning_signal(environment: Any) -> signal.Signals | None:
    requeues = "SLURMEnvironment" in class_names(environment) and environment.auto_requeue
    return signal.Signals(environment.requeue_signal) if requeues else None


def _lightning_handles(number: signal.Signals) -> bool:
    """Lightning leaves a handler that was there first, such as submitit's."""
    return type(signal.getsignal(number)).__name__ in ("_HandlersCompose", _Forwarder.__name__)


def _job_script() -> str:
    for path in _job_script_candidates():
        with contextlib.suppress(OSError):
            return Path(path).read_text(errors="replace")
    return ""


def _job_script_candidates() -> Iterator[str]:
    """Slurm runs a copy of the script from the spool folder of the job's first node."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        return
    tail = f"/job{int(job_id):05}/slurm_script"
    with contextlib.suppress(OSError):
        conf = Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).read_text(errors="replace")
        for spool in re.findall(r"^\s*SlurmdSpoolDir=(\S+)", conf, re.MULTILINE | re.IGNORECASE):
            yield re.sub("%[nh]", lambda _: os.environ.get("SLURMD_NODENAME", ""), spool) + tail
    yield from (spool + tail for spool in _DEFAULT_SPOOLS)
    for process in Path("/proc").glob("[0-9]*"):
        yield from (word for word in command_line(int(process.name))[:4] if word.endswith(tail))


def unasked_hpc_checkpoint(path: object, trainer: Any) -> str:
    """`path`, if Lightning is resuming from it unasked although this job never wrote it."""
    if not re.search(r"hpc_ckpt_[0-9]+\.ckpt$", str(path)) or os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
        return ""
    import psutil

    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "fit" and frame.f_locals.get("self") is trainer):
        frame = frame.f_back
    if frame is None or frame.f_locals.get("ckpt_path") is not None:
        return ""
    with contextlib.suppress(OSError):
        if os.path.getmtime(str(path)) > psutil.Process().create_time() + 1:
            return ""
    return str(path)


class _Forwarder:
    def __init__(self, handler: Any, launcher: Any) -> None:
        self.handler, self.launcher = handler, launcher

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.launcher.kill(number)
        self.handler(number, frame)


def forward_requeue_signal(environment: Any, launcher: Any) -> None:
    """Slurm signals only the batch shell's own process, but saving a checkpoint takes every rank."""
    number = _lightning_signal(environment)
    if number and getattr(launcher, "procs", None) and threading.current_thread() is threading.main_thread():
        if _lightning_handles(number):
            signal.signal(number, _Forwarder(signal.getsignal(number), launcher))
