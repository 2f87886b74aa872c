"""The values that a Python expression may have. Order is ignored: every assignment that may run counts."""

import ast
import operator
from collections.abc import Callable

from ..limits import MAX_NESTING
from . import hydra_config
from .argparse_values import namespace
from .changes import Changes
from .invocation import Invocation
from .modules import Module, Project, Site
from .reach import Reach
from .values import (
    ABSENT,
    UNKNOWN,
    Instance,
    Missing,
    Table,
    Value,
    Values,
    compute,
    known,
    lookup,
    only,
    otherwise,
    union,
)

_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: lambda a, b: a + b if isinstance(a, int) else Missing.UNKNOWN,
    ast.Sub: operator.sub,
    ast.Mult: lambda a, b: a * b if isinstance(a, int) and isinstance(b, int) and abs(a) < 2**63 else Missing.UNKNOWN,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str, Callable[..., object]] = {f.__name__: f for f in (int, str, len, min, max, list, range, bool)}


class Evaluator:
    def __init__(self, project: Project, invocation: Invocation) -> None:
        self.project, self.invocation = project, invocation
        self.hydra: Table | None = None
        self._results: dict[ast.AST, Values] = {}
        self._depth = 0
        self._changes = Changes(project)
        self.reach = Reach(project, self.truth)

    def stored(self, values: Values, key: str) -> Values:
        """`values`, and whatever the program assigns to such a key."""
        return union(
            [values, *(self._assigned(site) for site in self._changes.stores[key] if self.reach.may_run(site))]
        )

    def truth(self, module: Module, node: ast.expr) -> bool | None:
        answer = only(compute(bool, self.values(module, node)))
        return answer if isinstance(answer, bool) else None

    def values(self, module: Module, node: ast.AST) -> Values:
        if node not in self._results:
            self._results[node] = UNKNOWN  # What depends on itself is unknown.
            if self._depth < MAX_NESTING:
                self._depth += 1
                self._results[node] = self._evaluate(module, node)
                self._depth -= 1
        return self._results[node]

    def keywords(self, module: Module, call: ast.Call) -> Table:
        table = Table()
        for keyword in sorted(call.keywords, key=lambda keyword: keyword.arg is not None):
            values = self.values(module, keyword.value)
            if keyword.arg:
                table.entries[keyword.arg] = values
            elif isinstance(spread := only(values), Table):
                keys = [*spread.entries, *(key for key, sites in self._changes.stores.items() if sites)]
                for key in keys:
                    table.entries[key] = otherwise(table.entries.get(key, ABSENT), self.stored(spread.get(key), key))
                table.open |= spread.open
            else:
                table.open = True
        return table

    def _evaluate(self, module: Module, node: ast.AST) -> Values:
        def of(child: ast.AST) -> Values:
            return self.values(module, child)

        match node:
            case ast.Constant(value=data):
                return (Value(data, module.span(node), in_python=True),)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(data))):
                return (Value(-data, module.span(node), in_python=True),)
            case ast.List(elts=items) | ast.Tuple(elts=items) if not any(isinstance(i, ast.Starred) for i in items):
                return (Value(tuple(map(of, items)), module.span(node), in_python=True),)
            case ast.Dict(keys=keys, values=items) if all(isinstance(key, ast.Constant) for key in keys):
                return known(Table({str(only(of(k))): of(item) for k, item in zip(keys, items, strict=True) if k}))
            case ast.Name():
                return self._name(module, node)
            case ast.Subscript(value=target, slice=key) if module.dotted(target) == "os.environ":
                return otherwise(self._variable(of(key)), UNKNOWN)
            case (
                ast.Attribute(value=target, attr=name)
                | ast.Subscript(value=target, slice=ast.Constant(value=str(name)))
            ):
                if constant := self.project.definition(module, node):
                    return self.stored(self._bound(constant), name)
                return otherwise(self.stored(lookup(of(target), name), name), UNKNOWN)
            case ast.IfExp(test=test, body=body, orelse=other):
                answer = self.truth(module, test)
                return union([of(body), of(other)]) if answer is None else of(body if answer else other)
            case ast.BoolOp(op=sign, values=[*firsts, last]):
                for first in firsts:
                    if (answer := self.truth(module, first)) is not isinstance(sign, ast.And):
                        return UNKNOWN if answer is None else of(first)
                return of(last)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return compute(_OPERATORS[type(sign)], of(operand))
            case ast.BinOp(left=left, op=sign, right=right) | ast.Compare(left=left, ops=[sign], comparators=[right]):
                return compute(_OPERATORS[type(sign)], of(left), of(right)) if type(sign) in _OPERATORS else UNKNOWN
            case ast.Call():
                return self._call(module, node)
        return UNKNOWN

    def _name(self, module: Module, node: ast.Name) -> Values:
        if node.id == "__name__":
            return known("__main__" if module is self.project.entry and not self.project.entry_function else "imported")
        sites: list[Site | None] = [Site(module, bound) for bound in module.bound(node)]
        sites = sites or [self.project.definition(module, node)]
        values = union(self._bound(site) for site in sites if site and self.reach.may_run(site))
        changes = node.id in self._changes.unfollowed and any(isinstance(v.data, (Table, tuple)) for v in values)
        return UNKNOWN if changes else values

    def _bound(self, site: Site) -> Values:
        return self._parameter(site.module, site.node) if isinstance(site.node, ast.arg) else self._assigned(site)

    def _assigned(self, site: Site) -> Values:
        match site.module.parents[site.node]:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return self.values(site.module, value)
            case ast.Tuple(elts=[first, _]) as pair if first is site.node:
                both = site.module.parents[pair]  # args, rest = parser.parse_known_args()
                if isinstance(both, ast.Assign) and "parse_known_args" in ast.unparse(both.value):
                    return self.values(site.module, both.value)
        return UNKNOWN

    def _parameter(self, module: Module, parameter: ast.arg) -> Values:
        function = module.scopes[parameter]
        if not isinstance(function, ast.FunctionDef):
            return UNKNOWN
        signature = function.args
        positional = [*signature.posonlyargs, *signature.args]
        for decorator in function.decorator_list:
            if isinstance(decorator, ast.Call) and module.dotted(decorator.func) == "hydra.main":
                return self._hydra(module, decorator) if positional[:1] == [parameter] else UNKNOWN
        defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
        default = (defaults | dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))).get(parameter)
        fallback = self.values(module, default) if default and not function.decorator_list else UNKNOWN
        position = positional.index(parameter) if parameter in positional else None
        mentions = [site for site in self.project.callers.get(function, []) if self.reach.may_run(site)]
        return union(otherwise(self._passed(site, parameter.arg, position), fallback) for site in mentions)

    def _passed(self, mention: Site, name: str, position: int | None) -> Values:
        call = mention.module.parents[mention.node]
        if not isinstance(call, ast.Call) or call.func is not mention.node:
            return UNKNOWN
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            return UNKNOWN
        if position is not None and position < len(call.args):
            return self.values(mention.module, call.args[position])
        return self.keywords(mention.module, call).get(name)

    def _hydra(self, module: Module, decorator: ast.Call) -> Values:
        if self.hydra is None:
            given = self.keywords(module, decorator)
            given.entries |= dict(
                zip(("config_path", "config_name"), (self.values(module, a) for a in decorator.args), strict=False)
            )
            folder, name = only(otherwise(given.get("config_path"), known("."))), only(given.get("config_name"))
            self.hydra = hydra_config.for_main(self.invocation, module.source.path, folder, name)
        return known(self.hydra)

    def _variable(self, names: Values) -> Values:
        name, state = only(names), self.invocation.state
        if not isinstance(name, str) or name not in state.variables or self._changes.stores[name]:
            return UNKNOWN
        text = state.get(name)
        return ABSENT if text is None else (Value(text.chars, text.span),) if text.known else UNKNOWN

    def _call(self, module: Module, call: ast.Call) -> Values:
        path = module.dotted(call.func)
        method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        target = self.project.definition(module, call.func)
        if target and isinstance(target.node, ast.FunctionDef) and not target.node.decorator_list:
            returns = [n for n in target.module.contents[target.node] if isinstance(n, ast.Return) and n.value]
            return union(self.values(target.module, n.value or n) for n in returns)
        if method in ("parse_args", "parse_known_args") and not call.args and not call.keywords:
            return known(namespace(self))
        if path.endswith(("Strategy", "Environment", "Accelerator")):
            return (Value(Instance(path), module.span(call), in_python=True),)
        if path in ("torch.cuda.device_count", "torch.cuda.is_available") and (gpus := self.invocation.gpus):
            return known(gpus if method == "device_count" else True)
        arguments = [self.values(module, argument) for argument in call.args]
        default = (
            arguments[1] if len(arguments) > 1 else otherwise(self.keywords(module, call).get("default"), known(None))
        )
        if path in ("os.getenv", "os.environ.get") and arguments:
            return otherwise(self._variable(arguments[0]), default)
        if isinstance(call.func, ast.Attribute) and method == "get" and arguments:
            key = only(arguments[0])
            found = lookup(self.values(module, call.func.value), key) if isinstance(key, str) else UNKNOWN
            return otherwise(self.stored(found, str(key)), default)
        if path == "dict" and not arguments:
            return known(self.keywords(module, call))
        if (method == "to_container" or (path in ("vars", "dict") and not call.keywords)) and len(arguments) == 1:
            return arguments[0]
        return compute(_FUNCTIONS[path], *arguments) if path in _FUNCTIONS and not call.keywords else UNKNOWN
