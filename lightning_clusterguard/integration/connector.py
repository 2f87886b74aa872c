"""Lightning's connector with the guard around it."""

from collections.abc import Callable
from typing import Any

from ..report import Reporter
from .flavours import Flavour
from .guard import Guard
from .inspection import named_arguments
from .request import Request, prepare
from .stages import Stages


def build(flavour: Flavour, init: Callable[..., None], connector: object, args: Any, kwargs: Any) -> None:
    reporter = Reporter()
    request: Request | None = None
    with reporter.stepping_aside():
        request = prepare(flavour, named_arguments(init, args, kwargs), reporter)
    if request is None:
        return init(*args, **kwargs)

    guard = Guard(flavour, connector, request, reporter)
    reporter.last_words = guard.tell_the_other_ranks
    try:
        init(**request.arguments)
    except Exception:
        # Lightning trips over some wrong launches first, and blames the machine or raises a KeyError.
        guard.explain_failure()
        raise
    with reporter.stepping_aside():
        guard.judge_connector()
        Stages(guard).hook_in()
    guard.ask_a_registered_environment()
