"""The Python files of a program: their names, and which of their functions the program reaches."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..files import Files
from ..sources import Source, UnreadableError
from .locating import Entry, locate_module

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_MOST_MODULES = 80
# Parsing is most of a check's time, and most of a project is models and data.
_SMALL_FILE = 3000
_MAY_MATTER = re.compile(
    r"(Trainer|Fabric|CLI)\(|import .*CLI|add_argument|set_defaults|setattr\((?!self)|(?i:devices|nodes|gpus)\W*=[^=]"
)


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(source.text.chars.encode(errors="replace").decode())
        except SyntaxError as error:
            raise UnreadableError(f"line {error.lineno} is not valid in this version of Python") from None
        except (ValueError, RecursionError, MemoryError):
            raise UnreadableError("it is not text that Python can parse") from None
        self.parents: dict[ast.AST, ast.AST] = {}
        self.scopes: dict[ast.AST, ast.AST] = {}
        self.contents: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self.bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self.imports: dict[str, str] = {}
        """Each imported name with its dotted path. A relative path keeps its leading dots."""
        self._index()

    def _index(self) -> None:
        pending: list[tuple[ast.AST, ast.AST]] = [(self.tree, self.tree)]
        while pending:
            parent, scope = pending.pop()
            for node in ast.iter_child_nodes(parent):
                self.parents[node], self.scopes[node] = parent, scope
                self.contents[scope].append(node)
                pending.append((node, node if isinstance(node, _SCOPES) else scope))
                self._bind(node, scope)

    def _bind(self, node: ast.AST, scope: ast.AST) -> None:
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.arg(arg=name)
                | ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                self.bindings[scope, name].append(node)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                for name in names:
                    self.bindings[self.tree, name].append(node)
                    self.bindings[scope, name].append(node)
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self.imports[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(names=aliases):
                origin = "." * node.level + (f"{node.module}." if node.module else "")
                self.imports |= {alias.asname or alias.name: origin + alias.name for alias in aliases}

    def bound(self, name: ast.Name) -> list[ast.AST]:
        """Everything that assigns the name in the scope where it is found."""
        scope = self.scopes[name]
        while not self.bindings.get((scope, name.id)) and scope is not self.tree:
            scope = self.scopes[scope]
        return self.bindings.get((scope, name.id), [])

    def dotted(self, node: ast.AST) -> str:
        """`lightning.Trainer` for `L.Trainer`. Empty for anything but a chain of names."""
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        root = node.id if self.bound(node) else self.imports.get(node.id, node.id)
        return ".".join([root, *reversed(attributes)])

    def span(self, node: ast.expr) -> range:
        return range(self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset))

    def _offset(self, line: int | None, byte: int | None) -> int:
        start = self.source.offset(line or 1)
        index = start - self.source.base
        before = self.source.text.chars[index : index + (byte or 0)].encode(errors="replace")[:byte]
        return start + len(before.decode(errors="ignore"))


# A sweep runs one program many times.
_parsed = lru_cache(_MOST_MODULES)(Module)


@dataclass(frozen=True)
class Site:
    module: Module
    node: ast.AST


class Project:
    def __init__(self, entry: Entry, files: Files) -> None:
        self._roots, self._files, self.entry_function = entry.roots, files, entry.function
        self._modules: dict[str, Module | None] = {}
        self.entry = self._modules[entry.source.path] = _parsed(entry.source)
        self.callers: dict[ast.AST, list[Site]] = defaultdict(list)
        """Each mention of a function or class. One that is not a call may pass anything."""
        self.reached: list[Site] = []
        self._reach()

    @property
    def modules(self) -> list[Module]:
        return [module for module in self._modules.values() if module]

    def calls(self) -> Iterator[tuple[Module, ast.Call]]:
        return ((site.module, site.node) for site in self.reached if isinstance(site.node, ast.Call))

    def definition(self, module: Module, node: ast.AST) -> Site | None:
        """What binds a name, or a chain of names, in the project's own files."""
        if isinstance(node, ast.Name) and (bound := module.bound(node)):
            return Site(module, bound[0]) if len(bound) == 1 else None
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id not in module.imports or module.bound(root):
            return None
        path = module.dotted(node)
        for _ in range(4):  # A package hands on what it imports.
            origin, _, name = path.rpartition(".")
            found = self._import(origin if origin.strip(".") else origin + ".", module) if "." in path else None
            if found is None:
                return None
            if bound := found.bindings.get((found.tree, name), []):
                return Site(found, bound[0]) if len(bound) == 1 else None
            module, path = found, found.imports.get(name, "")
        return None

    def _import(self, name: str, importer: Module) -> Module | None:
        path = locate_module(name, importer.source.path, self._roots, self._files)
        if path and path not in self._modules and len(self._modules) < _MOST_MODULES:
            try:
                source = self._files.sources.read(path)
                worth_parsing = len(source.text.chars) < _SMALL_FILE or _MAY_MATTER.search(source.text.chars)
                self._modules[path] = _parsed(source) if worth_parsing else None
            except UnreadableError:
                self._modules[path] = None
        return self._modules.get(path or "")

    def _reach(self) -> None:
        pending, seen = [Site(self.entry, self.entry.tree)], set()
        pending += [
            Site(self.entry, node) for node in self.entry.bindings.get((self.entry.tree, self.entry_function), [])
        ]
        methods: list[Site] = []
        attributes = {"__init__", "__call__"}
        while pending:
            scope = pending.pop()
            if scope.node not in seen:
                seen.add(scope.node)
                pending += self._visit(scope, methods, attributes)
            if not pending:
                named = (site for site in methods if getattr(site.node, "name", "") in attributes)
                pending = [site for site in named if site.node not in seen]

    def _visit(self, scope: Site, methods: list[Site], attributes: set[str]) -> Iterator[Site]:
        module = scope.module
        for node in module.contents[scope.node]:
            self.reached.append(Site(module, node))
            if isinstance(node, Function) and isinstance(scope.node, ast.ClassDef):
                methods.append(Site(module, node))
            elif isinstance(node, ast.Lambda):
                yield Site(module, node)
            elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
                attributes.add(getattr(node, "attr", ""))
                target = self.definition(module, node)
                if target and isinstance(target.node, (ast.FunctionDef, ast.ClassDef)):
                    self.callers[target.node].append(Site(module, node))
                    yield target
