"""Signs, anywhere in a program's files, that it does not take the launch as Lightning would."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..sources import Source
from ..text import Word

_LIGHTNING = re.compile(r"^[ \t]*(import|from)[ \t][^#\n]*\b(pytorch_lightning|lightning|lightning_fabric)\b", re.M)
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)


def _changes(names: str) -> re.Pattern[str]:
    key = rf"""\s*f?["']({names})"""
    return re.compile(
        rf"del\s+\S*environ\[{key}|environ\[{key}[^\]\n]*\]\s*=[^=]|(\.pop|\.setdefault|env)\((?<!getenv\(){key}"
    )


_OWN_WAYS = {
    "changes Slurm's variables": _changes("SLURM_"),
    "changes variables by computed names": re.compile(
        r"\A(?=.*SLURM).*?(del\s+\S*environ\[|environ\.pop\()[^\"']", re.S
    ),
    "chooses its own cluster environment": re.compile(
        r"\.detect\s*=|(?<!Guarded)(Lightning|MPI|LSF|Kubeflow|Cluster)Environment\b"
        r"|^[ \t]*class \w+\([\w.]*Environment\)",
        re.M,
    ),
    "starts processes or jobs of its own": re.compile(
        r"\bsubmitit|\bray\.(train|tune)|\b(mp|multiprocessing)\.spawn\("
    ),
}
_MEETING = _changes("MASTER_|NODE_RANK|GROUP_RANK|LOCAL_RANK|RANK|WORLD_SIZE")
_VISIBLE_GPUS = _changes("CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Survey:
    imports_lightning: bool = False
    own_way: str = ""
    """What the program does that takes the launch out of the rules' sight."""
    sets_meeting_variables: bool = False
    chooses_gpus: bool = False
    own_signals: bool = False
    """Whether signals may not be left to the Trainer's default handling."""


def imports_lightning(sources: Sequence[Source]) -> bool:
    return any(_LIGHTNING.search(source.text.chars) for source in sources)


def survey(sources: Sequence[Source], arguments: Sequence[Word]) -> Survey:
    texts = [*(_COMMENT.sub("", source.text.chars) for source in sources), " ".join(word.chars for word in arguments)]

    def found(pattern: re.Pattern[str] | str) -> bool:
        return any(re.search(pattern, text) for text in texts)

    return Survey(
        imports_lightning(sources),
        next((way for way, pattern in _OWN_WAYS.items() if found(pattern)), ""),
        found(_MEETING),
        found(_VISIBLE_GPUS),
        found(r"signal\.|requeue|Fabric"),
    )
