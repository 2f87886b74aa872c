"""Follows Python's statements. Where a condition cannot be worked out, every branch is followed."""

import ast
from collections.abc import Sequence
from functools import partial

from . import calls, expressions, members, modules
from .expressions import assign, holds
from .flow import bind, branch, loop
from .heap import Jump, Junction
from .locating import is_common_library
from .machine import Machine
from .objects import Class, External, Scope, exact_items, truth
from .operators import compare
from .values import ABSENT, UNKNOWN, Values, known, only

_PLAIN_BASES = ("builtins.object", "abc.ABC", "typing.NamedTuple")


def run(machine: Machine, scope: Scope, body: Sequence[ast.stmt]) -> None:
    for statement in body:
        machine.spend()
        _run(machine, scope, statement)


def _run(machine: Machine, scope: Scope, node: ast.stmt) -> None:
    of = partial(expressions.evaluate, machine, scope)
    match node:
        case ast.Expr(value=value):
            of(value)
        case ast.Assign(targets=targets, value=value):
            values = of(value)
            for target in targets:
                assign(machine, scope, target, values)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            assign(machine, scope, target, of(value))
        case ast.AugAssign(target=target, op=sign, value=value):
            assign(machine, scope, target, members.in_place(machine, sign, of(target), of(value)))
        case ast.Delete(targets=targets):
            for target in targets:
                assign(machine, scope, target, ABSENT)
        case ast.If(test=test, body=body, orelse=other):
            answer = holds(machine, scope, test)
            branch(machine, answer, partial(run, machine, scope, body), partial(run, machine, scope, other))
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            function = calls.define(machine, scope, node)
            bind(machine, scope, node.name, _decorated(machine, scope, node.decorator_list, function))
        case ast.ClassDef():
            bind(
                machine, scope, node.name, _decorated(machine, scope, node.decorator_list, _class(machine, scope, node))
            )
        case ast.Import() | ast.ImportFrom():
            _import(machine, scope, node)
        case ast.Return(value=result):
            raise Jump(scope.exit, of(result) if result else known(None))
        case ast.Raise():
            raise machine.throw()
        case ast.Break() | ast.Continue() if scope.loops:
            raise Jump(scope.loops[-1][isinstance(node, ast.Continue)])
        case ast.For(target=target, iter=iterable, body=body, orelse=other):

            def turn(item: Values) -> None:
                assign(machine, scope, target, item)
                run(machine, scope, body)

            loop(machine, scope, of(iterable), turn, partial(run, machine, scope, other))
        case ast.While(test=test, body=body, orelse=other):

            def repeat(_: Values) -> None:
                if holds(machine, scope, test) is not False:
                    run(machine, scope, body)

            loop(machine, scope, UNKNOWN, repeat, partial(run, machine, scope, other))
        case ast.With(items=items, body=body):
            _with(machine, scope, items, body)
        case ast.Try():
            _try(machine, scope, node)
        case ast.Match(subject=subject, cases=cases):
            _match(machine, scope, of(subject), cases)
        case ast.Global(names=names):
            scope.declared |= dict.fromkeys(names, scope.top)
        case ast.Nonlocal(names=names):
            for name in names:
                owner = scope.parent
                while owner and owner.parent and name not in owner.table.entries:
                    owner = owner.parent
                scope.declared[name] = owner or scope
        case ast.Pass() | ast.AnnAssign():
            pass
        case ast.Assert():
            machine.unknowns += 1
        case _:
            _unknown_names(machine, scope, node)


def _unknown_names(machine: Machine, scope: Scope, node: ast.AST) -> None:
    for inner in ast.walk(node):
        machine.spend()
        is_stored = isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
        if name := getattr(inner, "id" if is_stored else "name", None):
            bind(machine, scope, str(name), UNKNOWN)


def _with(machine: Machine, scope: Scope, items: list[ast.withitem], body: list[ast.stmt]) -> None:
    suppresses, managers = False, []
    for item in items:
        values = expressions.evaluate(machine, scope, item.context_expr)
        suppresses |= ast.unparse(getattr(item.context_expr, "func", item.context_expr)).endswith("suppress")
        managers.append(values)
        entered = members.entered(machine, values)
        if item.optional_vars:
            assign(machine, scope, item.optional_vars, entered)
    if suppresses:
        _try(machine, scope, ast.Try(body, [ast.ExceptHandler(None, None, [])], [], []))
    else:
        run(machine, scope, body)
    for values in reversed(managers):
        members.leave(machine, values)


def _try(machine: Machine, scope: Scope, node: ast.Try) -> None:
    machine.heap.finals.append(partial(run, machine, scope, node.finalbody))
    try:
        if all(handler.body and isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
            run(machine, scope, [*node.body, *node.orelse])
        else:
            _handled(machine, scope, node)
    except Jump:
        machine.heap.finals.pop()()
        raise
    machine.heap.finals.pop()()


def _handled(machine: Machine, scope: Scope, node: ast.Try) -> None:
    """A statement may raise if something in it is not known. It is taken to do so before or after its changes."""
    caught, end, depth = Junction(machine.heap), Junction(machine.heap), len(machine.handlers)

    def body() -> None:
        machine.handlers.append(caught)
        try:
            for statement in node.body:
                unknowns, position = machine.unknowns, len(caught.arrivals)
                caught.arrive()
                try:
                    run(machine, scope, [statement])
                finally:
                    caught.arrive() if machine.unknowns > unknowns else caught.arrivals.pop(position)
        finally:
            del machine.handlers[depth:]
        run(machine, scope, node.orelse)

    def handle(handler: ast.ExceptHandler) -> None:
        caught.join()
        if handler.name:
            bind(machine, scope, handler.name, UNKNOWN)
        run(machine, scope, handler.body)

    def pass_on() -> None:
        caught.join()
        raise machine.throw()

    end.attempt(body)
    end.attempt(pass_on)
    machine.undecided += 1
    for handler in node.handlers if caught.arrivals else ():
        end.attempt(partial(handle, handler))
    machine.undecided -= 1
    end.join()


def _match(machine: Machine, scope: Scope, subject: Values, cases: list[ast.match_case]) -> None:
    if not cases:
        return
    pattern, answer = cases[0].pattern, None
    if isinstance(pattern, ast.MatchValue):
        answer = truth(compare(ast.Eq(), subject, expressions.evaluate(machine, scope, pattern.value)))
    elif isinstance(pattern, ast.MatchAs) and not pattern.pattern:
        answer = True
    _unknown_names(machine, scope, pattern)
    branch(
        machine,
        None if answer and cases[0].guard else answer,
        partial(run, machine, scope, cases[0].body),
        partial(_match, machine, scope, subject, cases[1:]),
    )


def _decorated(machine: Machine, scope: Scope, decorators: list[ast.expr], values: Values) -> Values:
    for decorator in reversed(decorators):
        values = calls.decorate(machine, expressions.evaluate(machine, scope, decorator), values)
    return values


def _class(machine: Machine, scope: Scope, node: ast.ClassDef) -> Values:
    bases = [only(expressions.evaluate(machine, scope, base)) for base in node.bases]
    inner = Scope(machine.heap.new(), scope.module, scope)
    kept = [base for base in bases if not (isinstance(base, External) and base.path in _PLAIN_BASES)]
    made = inner.defines = Class(inner.table, node, scope.module, [b for b in kept if not isinstance(b, tuple)])
    made.is_dataclass, made.rewritten = External("typing.NamedTuple") in bases, bool(node.keywords)
    machine.budget.handle(len(made.order) / 4)
    run(machine, inner, node.body)
    return known(made)


def _import(machine: Machine, scope: Scope, node: ast.Import | ast.ImportFrom) -> None:
    importer = scope.module.source.path
    if isinstance(node, ast.Import):
        for alias in node.names:
            values, top = modules.import_module(machine, alias.name), alias.name.partition(".")[0]
            bind(machine, scope, alias.asname or top, values if alias.asname else modules.import_module(machine, top))
        return
    name = "." * node.level + (node.module or "")
    origin = modules.import_module(machine, name, importer)
    for alias in node.names:
        if alias.name != "*":
            bind(machine, scope, alias.asname or alias.name, members.attribute(machine, origin, alias.name))
        elif isinstance(module := only(origin), Scope):
            if module.table.open:
                machine.forget_keys(scope.table)
            listed = exact_items(only(module.table.get("__all__")))
            public = [key for key in module.table.entries if not key.startswith("_")]
            names = {key: module.table.get(key) for key in map(str, map(only, listed) if listed else public)}
            machine.heap.replace(scope.table, scope.table.entries | names, scope.table.open)
        elif "lightning" in name:
            for key in ("Trainer", "Fabric", "LightningCLI"):
                bind(machine, scope, key, members.attribute(machine, origin, key))
        elif not is_common_library(name):
            machine.forget_keys(scope.table)
