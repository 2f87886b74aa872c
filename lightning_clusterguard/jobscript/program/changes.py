"""Where a program changes a dict, a namespace or a configuration after making it. Objects are told apart by name."""

import ast
import re
from collections import defaultdict

from .modules import Module, Project, Site

_CHANGES_ITS_ARGUMENT = re.compile("_?(setattr|update|merge|override|overwrite|apply|patch|adjust|modify)")
_CHANGES_ITS_OBJECT = ("update", "pop", "setdefault", "clear", "merge_with", "append", "extend", "remove", "insert")


class Changes:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.stores: dict[str, list[Site]] = defaultdict(list)
        """Each assignment to an attribute or a key, by that name."""
        self.unfollowed: set[str] = set()
        """Variables whose content changes in any other way."""
        for site in project.reached:
            self._note(site)

    def _note(self, site: Site) -> None:
        match site.node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=key, ctx=ast.Store() | ast.Del()):
                self.stores[key].append(site)
            case ast.Subscript(slice=ast.Constant(value=str(key)), ctx=ast.Store() | ast.Del()):
                self.stores[key].append(site)
            case ast.Subscript(value=target, ctx=ast.Store() | ast.Del()):
                self._change(site.module, target)
            case ast.Call(func=ast.Attribute(attr=method, value=target)) if method in _CHANGES_ITS_OBJECT:
                self._change(site.module, target)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments)):
                for argument in arguments if _CHANGES_ITS_ARGUMENT.match(name) else ():
                    self._change(site.module, argument)

    def _change(self, module: Module, target: ast.AST, depth: int = 3) -> None:
        """A change to a parameter is one to whatever the callers pass."""
        root = _root(target)
        if not isinstance(root, ast.Name) or root.id == "self":
            return
        self.unfollowed.add(root.id)
        for parameter in (bound for bound in module.bound(root) if isinstance(bound, ast.arg) and depth):
            for mention in self._project.callers.get(module.scopes[parameter], [])[:8]:
                call = mention.module.parents[mention.node]
                for argument in [*call.args, *(k.value for k in call.keywords)] if isinstance(call, ast.Call) else ():
                    self._change(mention.module, argument, depth - 1)


def _root(node: ast.AST) -> ast.AST:
    """`args` in `args.trainer["devices"]` and in `vars(args)`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)) or (isinstance(node, ast.Call) and node.args):
        node = node.args[0] if isinstance(node, ast.Call) else node.value
    return node
