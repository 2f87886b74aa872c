"""Whether a piece of a program runs, going by the conditions around it and around the calls of its function."""

import ast
from collections.abc import Callable, Iterator

from .modules import Module, Project, Site

_MOST_CALLERS = 8
_EXITS = ("sys.exit", "exit", "quit")


class Reach:
    def __init__(self, project: Project, truth: Callable[[Module, ast.expr], bool | None]) -> None:
        self._project, self._truth = project, truth

    def may_run(self, site: Site) -> bool:
        return self.runs(site) is not False

    def runs(self, site: Site, depth: int = 4) -> bool | None:
        """None where a condition cannot be worked out, or the function is only handed on as a value."""
        module, node = site.module, site.node
        answers: set[bool | None] = set()
        while (parent := module.parents.get(node)) is not None:
            answers.update(self._conditions(module, node, parent))
            if isinstance(parent, ast.FunctionDef):
                answers.add(self._is_called(parent, depth))
                break
            node = parent
        return False if False in answers else None if None in answers else True

    def _conditions(self, module: Module, node: ast.AST, parent: ast.AST) -> Iterator[bool | None]:
        if isinstance(parent, (ast.If, ast.IfExp)) and node is not parent.test:
            in_body = node in parent.body if isinstance(parent, ast.If) else node is parent.body
            answer = self._truth(module, parent.test)
            yield None if answer is None else answer == in_body
        elif isinstance(parent, ast.match_case):
            yield None
        elif isinstance(parent, (ast.FunctionDef, ast.Module)) and node in parent.body:
            for earlier in parent.body[: parent.body.index(node)]:
                if (
                    isinstance(earlier, ast.If)
                    and _leaves(module, earlier.body[-1])
                    and self._truth(module, earlier.test)
                ):
                    yield False

    def _is_called(self, function: ast.FunctionDef, depth: int) -> bool | None:
        mentions = self._project.callers.get(function, [])
        if function.name == self._project.entry_function or not mentions:  # The second is a method that is named.
            return True
        if not depth or len(mentions) > _MOST_CALLERS:
            return None
        answers = {self._calls(mention, depth) for mention in mentions}
        return True if True in answers else None if None in answers else False

    def _calls(self, mention: Site, depth: int) -> bool | None:
        answer = self.runs(mention, depth - 1)
        is_call = getattr(mention.module.parents[mention.node], "func", None) is mention.node
        return answer if is_call or answer is False else None


def _leaves(module: Module, statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(statement, ast.Return) or (isinstance(call, ast.Call) and module.dotted(call.func) in _EXITS)
