"""The values that a Python expression may have."""

import ast
import builtins
import operator
from collections.abc import Sequence
from functools import partial

from . import calls, members
from .flow import bind, branch, loop
from .heap import present
from .machine import Machine
from .objects import Call, Config, Dict, External, Scope, exact_items, raw_items, truth
from .operators import apply, compare, compute
from .values import ABSENT, UNKNOWN, Missing, Table, Value, Values, known, only, part_of, union

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(machine: Machine, scope: Scope, node: ast.expr) -> Values:
    machine.spend()
    values = _evaluate(machine, scope, node)
    machine.unknowns += len(values) > 1 or values[0].data is Missing.UNKNOWN
    return values


def _evaluate(machine: Machine, scope: Scope, node: ast.expr) -> Values:
    of = partial(evaluate, machine, scope)
    match node:
        case ast.Name(id=name):
            return _name(scope, name)
        case ast.Attribute(attr="f_globals" | "__globals__"):
            return part_of(Value(Dict(module.table)) for module in machine.modules.values() if module)
        case ast.Attribute(value=owner, attr=name):
            return present(members.attribute(machine, of(owner), name))
        case ast.Constant(value=data):
            return (Value(data, scope.module.span(node), in_python=True),)
        case ast.Call():
            return calls.call(machine, of(node.func), _arguments(machine, scope, node))
        case ast.Subscript(value=owner, slice=key):
            return present(members.item(machine, of(owner), of(key)))
        case ast.Slice(lower=lower, upper=upper, step=step):
            ends = [only(of(end)) if end else None for end in (lower, upper, step)]
            return known(slice(*ends)) if all(end is None or isinstance(end, int) for end in ends) else UNKNOWN
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(data))):
            return (Value(-data, scope.module.span(node), in_python=True),)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            answer = holds(machine, scope, operand)
            return UNKNOWN if answer is None else known(not answer)
        case ast.UnaryOp(op=sign, operand=operand):
            return apply(sign, of(operand))
        case ast.BinOp(left=left, op=sign, right=right):
            return members.combined(machine, sign, of(left), of(right))
        case ast.Compare(left=left, ops=signs, comparators=others):
            operands = [of(left), *map(of, map(_as_tuple, signs, others))]
            answers = {truth(compare(*triple)) for triple in zip(signs, operands, operands[1:], strict=False)}
            return known(False) if False in answers else UNKNOWN if None in answers else known(True)
        case ast.BoolOp(op=sign, values=operands):
            return _boolean(machine, scope, isinstance(sign, ast.Or), operands)
        case ast.IfExp(test=test, body=body, orelse=other):
            return branch(machine, holds(machine, scope, test), partial(of, body), partial(of, other))
        case ast.List(elts=elements):
            return machine.list(_items(machine, scope, elements), Value(None, scope.module.span(node), True))
        case ast.Tuple(elts=elements):
            items = _items(machine, scope, elements)
            return UNKNOWN if items is None else (Value(tuple(items), scope.module.span(node), in_python=True),)
        case ast.Dict(keys=keys, values=contents):
            made = machine.dict(Table())
            for entry, content in zip(keys, contents, strict=True):
                if entry:
                    members.set_item(machine, made, of(entry), of(content))
                else:
                    members.update(machine, made, members.mapping(machine, of(content)))
            return made
        case ast.JoinedStr(values=parts):
            text = known("")
            for part in parts:
                text = compute(operator.add, text, of(part))
            return text
        case ast.FormattedValue(value=value, conversion=-1, format_spec=None):
            return compute(lambda scalar: f"{scalar}", of(value))
        case ast.FormattedValue(value=value, conversion=-1, format_spec=ast.expr() as spec):
            return compute(lambda it, how: format(it, how) if len(how) < 4 else Missing.UNKNOWN, of(value), of(spec))
        case ast.NamedExpr(target=target, value=value):
            values = of(value)
            assign(machine, scope, target, values)
            while scope.around:  # It binds outside a comprehension, but in a generator only once that is run.
                scope = scope.around
                assign(machine, scope, target, UNKNOWN)
            return values
        case ast.Lambda():
            return calls.define(machine, scope, node)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return _comprehension(machine, scope, node)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            of(child)
    if isinstance(node, (ast.Yield, ast.YieldFrom)) and scope.exit:
        scope.yields = True
        scope.exit.arrive()
    return UNKNOWN


def _as_tuple(sign: ast.cmpop, node: ast.expr) -> ast.expr:
    """A set's order is not known, which does not matter to `in`."""
    is_searched = isinstance(sign, (ast.In, ast.NotIn))
    return ast.copy_location(ast.Tuple(node.elts), node) if is_searched and isinstance(node, ast.Set) else node


def _name(scope: Scope, name: str) -> Values:
    current: Scope | None = scope.declared.get(name, scope)
    while current:
        # The names of a class's body are not seen from its methods.
        if current is scope or not current.defines:
            if (values := current.table.entries.get(name, ABSENT)) != ABSENT:
                return present(values)
            if current.table.open and current.parent and not _is_code(scope, name):
                return UNKNOWN
        current = current.parent
    if name.endswith(("Environment", "Strategy")):  # From an `import *`.
        return known(External(name))
    return known(External(f"builtins.{name}")) if hasattr(builtins, name) else UNKNOWN


def _is_code(scope: Scope, name: str) -> bool:
    return hasattr(builtins, name) or isinstance(only(scope.top.table.get(name)), External)


def holds(machine: Machine, scope: Scope, node: ast.expr) -> bool | None:
    """A condition can be known where its value is not: `anything and False` is false."""
    if not isinstance(node, ast.BoolOp):
        return truth(evaluate(machine, scope, node))
    stops_at = isinstance(node.op, ast.Or)

    def answer(index: int) -> Values:
        found = holds(machine, scope, node.values[index])
        if index == len(node.values) - 1:
            return UNKNOWN if found is None else known(found)
        stop, go_on = partial(known, stops_at), partial(answer, index + 1)
        return branch(machine, found, *((stop, go_on) if stops_at else (go_on, stop)))

    return truth(answer(0))


def _boolean(machine: Machine, scope: Scope, stops_at: bool, operands: Sequence[ast.expr]) -> Values:
    first = evaluate(machine, scope, operands[0])
    if len(operands) == 1 or truth(first) is stops_at:
        return first
    rest = partial(_boolean, machine, scope, stops_at, operands[1:])
    if truth(first) is not None:
        return rest()
    stopping = union((value,) for value in first if truth((value,)) in (stops_at, None))
    return machine.either([lambda: stopping, rest])


def _items(machine: Machine, scope: Scope, elements: Sequence[ast.expr]) -> list[Values] | None:
    items: list[Values] = []
    complete = True
    for element in elements:
        if isinstance(element, ast.Starred):
            spread = raw_items(only(evaluate(machine, scope, element.value)))
            items, complete = [*items, *(spread or ())], complete and spread is not None
        else:
            items.append(evaluate(machine, scope, element))
    return items if complete else None


def _arguments(machine: Machine, scope: Scope, node: ast.Call) -> Call:
    call = Call(node=node, scope=scope)
    for argument in node.args:
        values = evaluate(machine, scope, argument.value if isinstance(argument, ast.Starred) else argument)
        items = exact_items(only(values)) if isinstance(argument, ast.Starred) else [values]
        machine.budget.handle(len(items or ()) / 2)
        call.more |= items is None
        call.positional += [] if call.more else items or ()
    named = {}
    for keyword in node.keywords:
        values = evaluate(machine, scope, keyword.value)
        if keyword.arg:
            named[keyword.arg] = values
            continue
        spread = members.mapping(machine, values)
        call.keywords.open |= spread.open
        call.keywords.entries |= {key: found for key, found in spread.entries.items() if found != ABSENT}
        if isinstance(config := only(values), Config):
            call.spread = config
    call.keywords.entries |= named
    return call


def _comprehension(machine: Machine, outer: Scope, node: _Comprehension) -> Values:
    scope = Scope(machine.heap.new(), outer.module, outer)
    scope.around = outer
    of = partial(evaluate, machine, scope)
    made = machine.dict(Table()) if isinstance(node, ast.DictComp) else machine.list([])

    def level(index: int, conditions: Sequence[ast.expr]) -> None:
        if conditions:
            branch(machine, holds(machine, scope, conditions[0]), lambda: level(index, conditions[1:]), lambda: None)
        elif index < len(node.generators):
            generator = node.generators[index]

            def turn(item: Values) -> None:
                assign(machine, scope, generator.target, item)
                level(index + 1, generator.ifs)

            loop(machine, scope, of(generator.iter), turn)
        elif isinstance(node, ast.DictComp):
            members.set_item(machine, made, of(node.key), of(node.value))
        else:
            members.extend(machine, made, [of(node.elt)])

    level(0, ())
    return UNKNOWN if isinstance(node, ast.SetComp) else made


def assign(machine: Machine, scope: Scope, target: ast.expr, values: Values) -> None:
    of = partial(evaluate, machine, scope)
    match target:
        case ast.Name(id=name):
            bind(machine, scope, name, values)
        case ast.Attribute(value=owner, attr=name):
            members.set_attribute(machine, of(owner), name, values)
        case ast.Subscript(value=owner, slice=key):
            members.set_item(machine, of(owner), of(key), values)
        case ast.Starred(value=inner):
            assign(machine, scope, inner, part_of(values))
        case ast.Tuple(elts=targets) | ast.List(elts=targets):

            def unpack(data: object) -> None:
                items = exact_items(data) or ()
                for inner, item in zip(
                    targets, items if len(items) == len(targets) else [part_of(values)] * len(targets), strict=True
                ):
                    assign(machine, scope, inner, item)

            machine.each(values, lambda value: unpack(value.data))
