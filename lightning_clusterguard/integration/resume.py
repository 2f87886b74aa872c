"""Under Slurm, Lightning resumes from any `hpc_ckpt` file that it finds."""

import contextlib
import inspect
import os
import re
from typing import Any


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
