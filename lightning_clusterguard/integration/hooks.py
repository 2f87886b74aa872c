"""Hooks on single objects. They leave Lightning's classes alone, and travel with a pickled or copied Trainer."""

import inspect
from collections.abc import Callable
from typing import Any


class Hook:
    """Stands in for the method `name` of `owner`, and calls `around(method, *args, **kwargs)`."""

    def __init__(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        self.owner, self.name, self.around = owner, name, around
        earlier = vars(owner).get(name)
        # A strategy that serves a second Trainer still has the hooks of the first.
        self.patched: Any = earlier.patched if isinstance(earlier, Hook) else earlier

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.around(self.__wrapped__, *args, **kwargs)

    @property
    def __wrapped__(self) -> Any:
        method = inspect.getattr_static(type(self.owner), self.name)
        # A test's mock on the class does not bind.
        return self.patched or (method.__get__(self.owner) if hasattr(type(method), "__get__") else method)


def hook(owner: object, name: str, around: Callable[..., Any]) -> None:
    if hasattr(type(owner), name):
        setattr(owner, name, Hook(owner, name, around))


def skip(method: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    pass
