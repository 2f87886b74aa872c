"""Walks a script's statements. Where a condition cannot be worked out it walks both ways, and keeps what they share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from tree_sitter import Node

from ..limits import Budget
from ..text import Text, Word, computed, hole, join
from .builtins import assigned_value, declare, run_builtin
from .conditions import combine, test_node, test_number
from .expansion import Expander
from .output import output_of
from .state import State, Status
from .syntax import assigned_names, descendants, parse, text_of

_MOST_ROUNDS = 8
_Branch = Callable[[State], object]


@dataclass(frozen=True)
class Command:
    words: Sequence[Word]
    state: State
    """What the program inherits. It is the command's own, to change as wrappers are peeled off."""
    stdin: Text | None
    background: bool


class Observer(Protocol):
    def run(self, command: Command) -> None: ...

    def source(self, name: Word, state: State) -> tuple[str, Text] | None:
        """The path and content of a sourced file, if it is to be followed."""

    def unparsed(self, text: Text) -> None: ...


class Shell:
    def __init__(self, script: Text, observer: Observer, budget: Budget, *, background: bool = False) -> None:
        self._script, self._observer, self._budget, self._background = script, observer, budget, background

    def run(self, state: State) -> Status:
        return self._statement(parse(self._script), state)

    def _within(self, script: Text) -> "Shell":
        return Shell(script, self._observer, self._budget, background=self._background)

    def _expander(self, state: State) -> Expander:
        return Expander(state, self._script, lambda node: self._substitute(node, state), self._budget)

    def _block(self, nodes: Sequence[Node], state: State) -> Status:
        status = Status.YES
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if state.ended:
                break
            if following and following.type == "&":
                Shell(self._script, self._observer, self._budget, background=True)._statement(node, state.copy())
            elif node.is_named and node.type != "comment":
                status = self._statement(node, state)
        return status

    def _statement(self, node: Node, state: State, redirects: Sequence[Node] = ()) -> Status:
        if node.has_error and node.type != "program":
            self._observer.unparsed(text_of(node, self._script))
            self._forget(node, state)
            state.opaque = True
            return Status.UNDECIDED
        with self._budget.nested():
            return self._dispatch(node, state, redirects)

    def _dispatch(self, node: Node, state: State, redirects: Sequence[Node]) -> Status:
        match node.type:
            case "command":
                return self._command(node, state, redirects)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self._statement(body, state, [*node.children_by_field_name("redirect"), *redirects])
            case "variable_assignment":
                name, value = assigned_value(node, self._expander(state), state)
                state.variables[name] = value
                state.exported.update([name] if state.exports_all else [])
                return Status.USUALLY if descendants(node, "command_substitution") else Status.YES
            case "declaration_command" | "unset_command":
                declare(node, self._expander(state), state)
            case "test_command":
                return test_node(node, self._expander(state))
            case "compound_statement" if node.children[0].type == "((":
                return test_number(self._expander(state).calculate(node))
            case "program" | "compound_statement" | "do_group" | "variable_assignments":
                return self._block(node.children, state)
            case "subshell":
                return self._block(node.children, state.copy())
            case "pipeline":
                for part in node.named_children:
                    self._statement(part, state.copy(), redirects if part == node.named_children[-1] else ())
                return Status.UNDECIDED if "grep" in text_of(node, self._script).chars else Status.USUALLY
            case "negated_command":
                return self._statement(node.named_children[0], state).negated()
            case "list":
                return self._list(node, state, redirects)
            case "if_statement":
                self._if(node.children, state)
            case "case_statement":
                self._case(node, state)
            case "for_statement" | "c_style_for_statement" | "while_statement":
                self._loop(node, state)
            case "function_definition":
                name_node, body = node.named_children[0], node.child_by_field_name("body")
                state.functions[text_of(name_node, self._script).chars] = (body or node, self._script)
        return Status.USUALLY

    def _one_of(self, branches: Sequence[_Branch], state: State, *, undecided: bool) -> None:
        self._budget.spend(len(state.variables) // 20)
        outcomes = [state.copy() for _ in branches]
        for branch, outcome in zip(branches, outcomes, strict=True):
            outcome.undecided |= undecided
            branch(outcome)
        state.become_one_of(outcomes)
        # Under a launcher, a branch that exits leaves the rest of the script to some of the tasks.
        state.undecided |= undecided and bool(state.launchers) and any(outcome.ended for outcome in outcomes)

    def _list(self, node: Node, state: State, redirects: Sequence[Node]) -> Status:
        links = []
        while node.type == "list":  # A long chain is deep on the left, though not nested as written.
            parts = [child for child in node.children if child.type != "comment"]
            links.append((parts[1].type == "&&", parts[2]))
            node = parts[0]
        status = self._statement(node, state)
        for both, right in reversed(links):
            own = redirects if right is links[0][1] else ()
            if state.ended or status is (Status.NO if both else Status.YES):
                continue
            if status in (Status.YES, Status.NO) or (both and status is Status.USUALLY):
                status = self._statement(right, state, own)
            else:
                status = combine(status, self._perhaps(right, state, own, status), both=both)
        return status

    def _perhaps(self, node: Node, state: State, redirects: Sequence[Node], condition: Status) -> Status:
        statuses: list[Status] = []
        branches: list[_Branch] = [lambda s: statuses.append(self._statement(node, s, redirects)), lambda s: None]
        self._one_of(branches, state, undecided=condition is Status.UNDECIDED)
        return statuses[0]

    def _if(self, parts: Sequence[Node], state: State) -> None:
        """`parts` runs from `if` or `elif` to the end of the statement."""
        then = next(index for index, part in enumerate(parts) if part.type == "then")
        body = [part for part in parts[then + 1 :] if part.type not in ("elif_clause", "else_clause")]
        clauses = [part for part in parts if part.type in ("elif_clause", "else_clause")]

        def otherwise(state: State) -> None:
            if clauses and clauses[0].type == "elif_clause":
                with self._budget.nested():
                    self._if([*clauses[0].children, *clauses[1:]], state)
            elif clauses:
                self._block(clauses[0].children, state)

        status = self._block(parts[:then], state)
        if status is Status.YES:
            self._block(body, state)
        elif status is Status.NO:
            otherwise(state)
        else:
            self._one_of([lambda s: self._block(body, s), otherwise], state, undecided=status is not Status.EITHER)

    def _case(self, node: Node, state: State) -> None:
        expander = self._expander(state)
        subject = expander.text(node.child_by_field_name("value"))
        possible: list[Sequence[Node]] = []
        for item in (child for child in node.children if child.type == "case_item"):
            labels = item.children_by_field_name("value")
            patterns = [expander.text(label) for label in labels]
            body = [child for child in item.children if child not in labels]
            decided = subject.known and all(pattern.known for pattern in patterns)
            if any(p.chars == "*" or (decided and fnmatchcase(subject.chars, p.chars)) for p in patterns):
                possible.append(body)
                break
            possible += [] if decided else [body]
        else:
            possible.append(())
        self._one_of([self._runner(body) for body in possible], state, undecided=len(possible) > 1)

    def _runner(self, nodes: Sequence[Node]) -> _Branch:
        return lambda state: self._block(nodes, state)

    def _loop(self, node: Node, state: State) -> None:
        body, variable = node.children_by_field_name("body"), node.child_by_field_name("variable")
        values = [word.text for word in self._expander(state).words(node.children_by_field_name("value"))]
        name = text_of(variable, self._script).chars if variable else ""
        plain = all(value.known and not re.search("[*?{]", value.chars) for value in values)
        jumps = re.search(r"\b(break|continue)\b", text_of(node, self._script).chars)
        if plain and 0 < len(values) <= _MOST_ROUNDS and not jumps:
            for value in values:
                state.variables[name] = (value,)
                self._block(body, state)
            return
        # One round stands for all, with whatever changes between rounds unknown.
        self._forget(node, state)
        state.variables[name] = (hole(),)
        self._block(node.children_by_field_name("condition"), state)
        self._one_of([self._runner(body), self._runner(())], state, undecided=False)

    def _forget(self, node: Node, state: State) -> None:
        state.variables |= dict.fromkeys(assigned_names(node, self._script), (hole(),))

    def _words(self, node: Node, state: State, redirects: Sequence[Node]) -> tuple[list[Word], Text | None]:
        expander, stdin = self._expander(state), None
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for redirect in (*node.children_by_field_name("redirect"), *redirects):
            if redirect.type == "heredoc_redirect":
                stdin = expander.heredoc(redirect)
                nodes += redirect.children_by_field_name("argument")
            elif redirect.type == "herestring_redirect":
                stdin = expander.text(redirect.named_children[-1])
            else:  # The parser takes the arguments after `> log` for further destinations.
                nodes += redirect.children_by_field_name("destination")[1:]
        return expander.words(nodes), stdin

    def _command(self, node: Node, state: State, redirects: Sequence[Node]) -> Status:
        words, stdin = self._words(node, state, redirects)
        if not words:
            return Status.YES
        expander = self._expander(state)
        exports = dict(assigned_value(n, expander, state) for n in node.children if n.type == "variable_assignment")
        name, texts = words[0].chars, [word.text for word in words]
        if name in state.functions:
            state.export(exports)
            return self._call(name, texts[1:], state)
        if name == "eval":
            state.opaque |= not all(text[:1].known for text in texts[1:2]) and "hook" not in words[1].written.chars
            return self._within(join(texts[1:], " ")).run(state)
        if name in ("source", ".") and len(words) > 1:
            return self._source(words[1:], state)
        if status := run_builtin(texts, stdin, state):
            return status
        self._budget.spend(len(state.variables) // 50)
        self._observer.run(Command(words, state.child(exports), stdin, self._background))
        state.ended = "exit" if name == "exec" and len(words) > 1 else ""
        return Status.USUALLY

    def _call(self, name: str, arguments: Sequence[Text], state: State) -> Status:
        body, script = state.functions.pop(name)  # A call from inside is then an ordinary command, and ends there.
        declarations = [n for n in descendants(body, "declaration_command") if n.children[0].type == "local"]
        local = {text_of(n, script).chars for d in declarations for n in d.named_children}
        outer = {name: state.variables.get(name) for name in (entry.partition("=")[0] for entry in local)}
        caller, state.arguments = state.arguments, tuple(arguments)
        self._within(script)._statement(body, state)
        state.arguments, state.functions[name] = caller, (body, script)
        state.variables = {k: v for k, v in (state.variables | outer).items() if v is not None}
        if re.search(r"\breturn\b", text_of(body, script).chars):
            state.ended = "" if state.ended == "return" else state.ended
            # A branch that returned early was left out when the branches were merged.
            state.variables |= {n: (hole(),) for n in assigned_names(body, script) if n not in outer}
            return Status.UNDECIDED
        return Status.USUALLY

    def _source(self, words: Sequence[Word], state: State) -> Status:
        if found := self._observer.source(words[0], state):
            caller = state.arguments, state.script_name
            state.arguments = tuple(word.text for word in words[1:]) or state.arguments
            state.script_name = computed(found[0]) if "BASH_SOURCE" in found[1].chars else state.script_name
            self._within(found[1]).run(state)
            state.arguments, state.script_name = caller
            state.ended = "" if state.ended == "return" else state.ended
        return Status.USUALLY

    def _substitute(self, node: Node, state: State) -> Text:
        """The output of `$(...)`. Its commands are not reported: nobody trains there."""
        inner, printed = state.copy(), []
        pending = [child for child in reversed(node.named_children) if child.type != "comment"]
        while pending:
            part, redirects = pending.pop(), []
            if part.type == "redirected_statement" and (body := part.child_by_field_name("body")):
                part, redirects = body, part.children_by_field_name("redirect")
            if part.type == "list" and part.children[1].type == "&&":
                pending += reversed(part.named_children)
                continue
            if part.type != "command" or any(n.type == "pipeline" for r in redirects for n in r.children):
                return hole()
            words, stdin = self._words(part, inner, redirects)
            texts = [word.text for word in words]
            if texts and texts[0].chars == "cd":
                run_builtin(texts, stdin, inner)
            elif texts:
                printed.append(hole() if texts[0].chars in inner.functions else output_of(texts, stdin, inner))
        output = join(printed, "\n") if printed else hole()
        return output[: len(output.chars.rstrip("\n"))]
