"""Turns the words of a command into its arguments: quotes, parameters, arithmetic and word splitting."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from ..limits import MAX_EXPANSION, Budget, LimitError
from ..text import ANY_WORDS, EMPTY, NOWHERE, SPOOL, Text, Word, computed, hole, join
from . import arithmetic
from .parameters import is_present, trim, variable
from .state import State, Value
from .syntax import descendants, text_of

_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_PARAMETER = r"|\$(?P<name>[A-Za-z_]\w*|[0-9])"
_UNQUOTED = re.compile(r"\\(?P<escaped>.)" + _PARAMETER, re.S | re.A)
_QUOTED = re.compile(r'\\(?P<escaped>[$`"\\\n])' + _PARAMETER, re.A)
_HEREDOC = re.compile(r"\\(?P<escaped>[$`\\\n])" + _PARAMETER, re.A)
_DEFAULT_SIGNS = (":-", "-", ":=", "=", ":+", "+")


class _Piece(NamedTuple):
    text: Text
    splits: bool = False
    starts_word: bool = False


class Expander:
    def __init__(self, state: State, script: Text, output_of: Callable[[Node], Text], budget: Budget) -> None:
        self._state, self._script, self._output_of, self._budget = state, script, output_of, budget

    def source(self, node: Node) -> Text:
        return text_of(node, self._script)

    def text(self, node: Node | None) -> Text:
        """The value without word splitting, as on the right of an assignment."""
        return self._joined(self._pieces(node)) if node else EMPTY

    def words(self, nodes: Sequence[Node]) -> list[Word]:
        groups: list[list[Node]] = []
        for node in nodes:
            # The parser ends a word at a line continuation, and bash does not.
            if groups and self._script.chars[groups[-1][-1].end_byte : node.start_byte] in ("", "\\\n"):
                groups[-1].append(node)
            else:
                groups.append([node])
        words = []
        for group in groups:
            written = self._script[group[0].start_byte : group[-1].end_byte]
            pieces = self._limited(piece for node in group for piece in self._pieces(node))
            words += [Word(field, written) for field in _fields(pieces)]
        return words

    def heredoc(self, redirect: Node) -> Text:
        parts = {child.type: child for child in redirect.children}
        if (body := parts.get("heredoc_body")) is None:
            return EMPTY
        if re.search(r"""['"\\]""", self.source(parts["heredoc_start"]).chars):
            return self.source(body)
        return self._joined(self._interpolated(body, body.start_byte, body.end_byte, _HEREDOC))

    def calculate(self, node: Node) -> Text:
        """The value of an arithmetic expression. Any variable that it assigns is no longer known."""
        result = self._number(node)
        if result is not None:
            return computed(result)
        source = self.source(node).chars
        names = re.findall(r"[A-Za-z_]\w*", source)
        unknown = hole(*filter(None, map(self._state.get, names)))
        for match in re.finditer(r"(\w+)\s*(?:\+\+|--|[-+*/%]?=(?!=))|(?:\+\+|--)\s*(\w+)", source):
            self._state.variables[match[1] or match[2]] = (unknown,)
        return unknown

    def _number(self, node: Node) -> int | None:
        operands = node.named_children
        with self._budget.nested():
            if node.type == "binary_expression" and len(node.children) == 3:
                left, sign, right = node.children
                return arithmetic.apply(sign.type, self._number(left), self._number(right))
            if node.type == "ternary_expression":
                test = self._number(operands[0])
                return None if test is None else self._number(operands[1 if test else 2])
            if node.type == "unary_expression":
                sign_ = node.children[0].type
                return arithmetic.apply("==" if sign_ == "!" else sign_, 0, self._number(operands[0]))
            if node.type in ("arithmetic_expansion", "parenthesized_expression", "compound_statement"):
                return self._number(operands[0]) if len(operands) == 1 else None
            if node.type in ("variable_name", "word") and self.source(node).chars.isidentifier():
                text = self._state.get(self.source(node).chars)
            else:
                text = (
                    self.text(node)
                    if node.type in (*_EXPANSIONS, "number", "string", "variable_name", "word")
                    else None
                )
            return arithmetic.number(text.chars) if text and text.known else None

    def bounded(self, text: Text) -> Text:
        return self._joined(iter([_Piece(text)]))

    def _limited(self, pieces: Iterator[_Piece]) -> list[_Piece]:
        kept, size = [], 0
        for piece in pieces:
            size += len(piece.text.chars) + 1
            if size > MAX_EXPANSION:
                raise LimitError(f"a word expands to more than the limit of {MAX_EXPANSION:,} characters")
            kept.append(piece)
        self._budget.spend(size // 100)
        return kept

    def _joined(self, pieces: Iterator[_Piece]) -> Text:
        return join(computed(" ") + p.text if p.starts_word else p.text for p in self._limited(pieces))

    def _pieces(self, node: Node, *, quoted: bool = False) -> Iterator[_Piece]:
        source = self.source(node)
        if node.type in ("concatenation", "command_name", "translated_string"):
            for child in node.children:
                yield from self._pieces(child, quoted=quoted)
        elif node.type == "string":
            if not node.named_children:
                yield _Piece(EMPTY)
            yield from self._interpolated(node, node.start_byte + 1, node.end_byte - 1, _QUOTED)
        elif node.type == "raw_string" and not quoted:
            yield _Piece(source[1:-1])
        elif node.type == "ansi_c_string":
            yield _Piece(hole() if "\\" in source.chars else source[2:-1])
        elif node.type in _EXPANSIONS:
            # Inside quotes, the parser counts white space before an expansion as part of it.
            if quoted and (gap := len(source.chars) - len(source.chars.lstrip(" \t\n\\"))):
                yield from self._literal(source[:gap], _QUOTED)
            with self._budget.nested():
                pieces = self._with_default(node) if _has_default(node) else _elements(self._expand(node))
            if quoted:
                pieces = [
                    piece._replace(splits=False) for piece in pieces or [_Piece(EMPTY)] * ("@" not in source.chars)
                ]
            yield from pieces
        elif node.type in ("process_substitution", "brace_expression", "array"):
            yield _Piece(hole())
        elif source.chars == "~" or source.chars.startswith("~/"):
            yield _Piece(join(variable(self._state, "HOME")))
            yield from self._literal(source[1:], _UNQUOTED)
        else:
            yield from self._literal(source, _UNQUOTED)

    def _interpolated(self, node: Node, start: int, end: int, special: re.Pattern[str]) -> Iterator[_Piece]:
        for child in node.children:
            if child.type in _EXPANSIONS:
                if start < child.start_byte:
                    yield from self._literal(self._script[start : child.start_byte], special)
                yield from self._pieces(child, quoted=True)
                start = child.end_byte
        if start < end:
            yield from self._literal(self._script[start:end], special)

    def _literal(self, text: Text, special: re.Pattern[str]) -> Iterator[_Piece]:
        """Text with only backslashes and `$NAME` in it."""
        start = 0
        for match in special.finditer(text.chars):
            if start < match.start():
                yield _Piece(text[start : match.start()])
            if match["name"]:
                yield _Piece(join(variable(self._state, match["name"])[:1]), splits=special is _UNQUOTED)
            start = match.end() if match["name"] or match["escaped"] == "\n" else match.start("escaped")
        if start < len(text.chars):
            yield _Piece(text[start:])

    def _expand(self, node: Node) -> Value:
        if node.type == "arithmetic_expansion":
            return (self.calculate(node),)
        if node.type == "command_substitution":
            return (self._output_of(node),)
        if node.type == "simple_expansion":
            return self._reference(node.children[-1]) or self._empty(node.children[-1])
        inner = node.children[1:-1]
        if len(inner) == 2 and inner[0].type == "#":
            return (self._length(inner[1]),)
        if not inner or not inner[0].is_named:
            return (hole(),)
        if len(inner) == 1:
            return self._reference(inner[0]) or self._empty(inner[0])
        return self._operation(inner[0], inner[1].type, inner[2:])

    def _empty(self, name: Node) -> Value:
        return () if "@" in self.source(name).chars else (EMPTY,)

    def _reference(self, node: Node) -> Value:
        if node.type != "subscript":
            name = self.source(node).chars
            if name == "*":
                return (join(self._state.arguments, " "),)
            return self._state.arguments if name == "@" else variable(self._state, name)[:1]
        array, index = node.named_children[0], node.named_children[-1]
        elements = variable(self._state, self.source(array).chars)
        if self.source(index).chars in ("@", "*"):
            return elements if self.source(index).chars == "@" else (join(elements, " "),)
        position = self.calculate(index)
        if position.integer == 0:
            return elements[:1]
        if position.integer is None or not all(element.known for element in elements):
            return (hole(position, *elements),)
        return elements[position.integer :][:1]

    def _length(self, node: Node) -> Text:
        value = self._reference(node)
        if not all(element.known for element in value):
            return hole(*value)
        return computed(len(value) if re.search("[@*]", self.source(node).chars) else len(join(value).chars))

    def _with_default(self, node: Node) -> list[_Piece]:
        """`${name:-word}` and its kin. Quotes inside `word` hold."""
        subject, operator, *operands = node.children[1:-1]
        name, sign, value = self.source(subject).chars, operator.type, self._reference(subject)
        present = is_present(self._state, name, value, empty_counts=":" not in sign)
        if present is None:
            return _elements((hole(*value),))
        if present != ("+" in sign):
            return _elements(value if present else (EMPTY,))
        pieces = self._limited(piece for operand in operands for piece in self._pieces(operand))
        text = self._joined(iter(pieces))
        if "+" not in sign and not join(value).known:
            self._state.defaults |= {} if text.start == NOWHERE else {text.start: name}
        if "=" in sign:
            self._state.variables[name] = (text,)
        if any(descendants(operand, "string", "raw_string") for operand in operands):
            return pieces
        return _elements((text,))

    def _operation(self, subject: Node, sign: str, operands: Sequence[Node]) -> Value:
        name, value = self.source(subject).chars, self._reference(subject)
        if sign in (":?", "?"):
            return value
        text = join(value, " ")
        if name in ("@", "*") and not text.known:
            return (computed(ANY_WORDS),)
        if text.chars.startswith(SPOOL) and sign == "%":
            return (computed(SPOOL),)
        if sign in ("#", "##", "%", "%%") and len(operands) == 1 and len(value) == 1 and text.known:
            return (trim(text, sign, self.source(operands[0]).chars),)
        return (hole(text),)


def _elements(value: Value) -> list[_Piece]:
    return [_Piece(element, splits=True, starts_word=index > 0) for index, element in enumerate(value)]


def _has_default(node: Node) -> bool:
    parts = node.children
    return node.type == "expansion" and len(parts) > 3 and parts[1].is_named and parts[2].type in _DEFAULT_SIGNS


def _fields(pieces: Sequence[_Piece]) -> Iterator[Text]:
    current: list[Text] = []
    for piece in pieces:
        if piece.starts_word and current:
            yield join(current)
            current = []
        if not piece.splits:
            current.append(piece.text)
            continue
        for match in re.finditer(r"([ \t\n]+)|[^ \t\n]+", piece.text.chars):
            if not match[1]:
                current.append(piece.text[match.start() : match.end()])
            elif current:
                yield join(current)
                current = []
    if current:
        yield join(current)
