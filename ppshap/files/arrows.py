"""DAGitty and DOT, which share a grammar: chains of names or braces, joined by arrows.

One small parser reads both. pgmpy misreads some of DAGitty's edges. pydot leaves ``edge [...]``
defaults, which set directions, to its caller, and prints its errors instead of raising them.
"""

import re
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from ppshap.errors import check_unique, prefixed
from ppshap.graphs.pattern import MAX_EDGES, Pattern, ends_of, is_latent

_MAX_DEPTH = 50  # of braces, well within Python's limit on recursion
_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|\#[^\n]*|/\*.*?\*/)
    |(?P<quoted>"(?:[^"\\]|\\.)*+")
    |(?P<mark>(?:[<@]|o(?=-[->o]\s))-+[>@]?(?:o(?=\s))?|-+[>@]|--+(?:o(?=\s))?)
    |(?P<html><(?:[^<>]|<[^<>]*+>)*+>)
    |(?P<name>(?:(?<![\w.])-)?[\w.]+)
    |(?P<sign>[][{}=;,:])""",
    re.X | re.S,
)
_DAGITTY, _DOT = ("dag", "pdag", "mag", "pag"), ("digraph", "graph")
_DAGITTY_FLAGS = {"u": "latent", "l": "latent", "s": "selected"}

Attributes = dict[str, str]


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


@dataclass
class _Scope:
    """A pair of braces. A named subgraph may be opened again, and goes on where it left off."""

    edge_defaults: ChainMap[str, str] = field(default_factory=ChainMap)
    nodes: dict[str, None] = field(default_factory=dict)
    subgraphs: dict[str, _Scope] = field(default_factory=dict)

    def inner(self, name: _Token | None) -> _Scope:
        fresh = _Scope(self.edge_defaults.new_child())
        return self.subgraphs.setdefault(name.text, fresh) if name else fresh


def read(text: str) -> Pattern:
    return _Parser(list(_tokens(text))).pattern()


def _tokens(text: str) -> Iterator[_Token]:
    position, line = 0, 1
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise ValueError(
                f"Line {line}: {text[position]!r} is not understood here. Put a name that has "
                "such a character in double quotes."
            )
        if match.lastgroup == "quoted":
            yield _Token("quoted", match[0][1:-1].replace('\\"', '"').replace("\\\n", ""), line)
        elif match.lastgroup != "skip":
            kind = match[0] if match.lastgroup == "sign" else str(match.lastgroup)
            yield _Token(kind, match[0], line)
        position, line = match.end(), line + match[0].count("\n")
    yield from [_Token("end", "the end", line)] * 2  # so that the parser can look ahead


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self.tokens, self.position = tokens, 0
        self.arrow_lines = {token.line for token in tokens if token.kind == "mark"}
        self.dialect, self.strict = "", False
        self.nodes: dict[str, Attributes] = {}
        self.edges: dict[Hashable, tuple[str, str, _Token, Attributes]] = {}

    def pattern(self) -> Pattern:
        self.strict = bool(self._keyword("strict"))
        self.dialect = self._keyword(*_DAGITTY, *_DOT)
        if self.dialect:
            self._take("name", "quoted")
            self._need("{")
        self._statements(_Scope(), "}" if self.dialect else "end", depth=0)
        if self.dialect:
            self._take(";")
            self._need("end")
        if self.dialect == "mag":
            raise ValueError("It is a MAG, whose arrows mean ancestry and not direct causes.")

        # Exporters number their nodes and put the names in labels. Other labels are for display.
        numbered = self.dialect in _DOT and all(name.isdigit() for name in self.nodes)
        names = {n: given.get("label", n) if numbered else n for n, given in self.nodes.items()}
        check_unique(list(names.values()), "The graph")
        pattern = Pattern()
        for name, attributes in self.nodes.items():
            pattern.add_node(names[name], attributes)
        for a, b, mark, attributes in self.edges.values():
            with prefixed(f"Line {mark.line}:"):
                # DOT has two marks, and leaves the rest to attributes. Any other mark is meant.
                meant = {} if mark.text in ("->", "--") else {"mark": mark.text}
                pattern.add_edge(names[a], names[b], attributes | meant, ends_of(mark.text))
        return pattern

    def _statements(self, scope: _Scope, closing: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise self._error(f"at most {_MAX_DEPTH} levels of braces")
        while not self._take(closing):
            if self._take(";", ","):
                continue
            kinds = [token.kind for token in self.tokens[self.position : self.position + 2]]
            may_set_defaults = kinds[1] == "[" and self.dialect in _DOT
            if kinds == ["name", "="]:  # an option of the drawing
                self.position += 2
                self._need("name", "quoted", "html")
            elif may_set_defaults and (word := self._keyword("graph", "node", "edge")):
                attributes = self._attributes()
                if word == "node" and is_latent("node [...]", attributes):
                    raise self._error("latent marks on the nodes themselves, not as a default,")
                scope.edge_defaults |= attributes if word == "edge" else {}
            else:
                self._chain(scope, depth)

    def _chain(self, scope: _Scope, depth: int) -> None:
        start, after_comma = self.tokens[self.position], self.tokens[self.position - 1].kind == ","
        group = self._group(scope, depth)
        self._mark(group, self._attributes(), start)
        joined: list[tuple[Collection[str], Collection[str], _Token]] = []
        attributes: Attributes = {}
        while mark := self._take("mark"):
            joined.append((group, group := self._group(scope, depth), mark))
            attributes |= self._attributes()
        for causes, effects, mark in joined:
            if len(self.edges) + len(causes) * len(effects) > MAX_EDGES:
                raise ValueError(f"Line {mark.line}: the limit is {MAX_EDGES:,} edges.")
            defaults = dict(scope.edge_defaults)
            for a, b in product(causes, effects):
                key = self._identity(a, b, attributes)
                self.edges.setdefault(key, (a, b, mark, {**defaults}))[-1].update(attributes)
        following = self.tokens[self.position]
        in_list = after_comma or following.kind == ","
        if in_list and not depth and not joined and start.line in self.arrow_lines:
            raise ValueError(f"Line {start.line}: put a list of nodes in braces: {{a b}} -> c.")
        same_line = following.line == self.tokens[self.position - 1].line
        if not self.dialect and not depth and same_line and following.kind in ("name", "quoted"):
            raise self._error("an arrow, a new line, or double quotes around a name with a space")

    def _identity(self, a: str, b: str, attributes: Attributes) -> Hashable:
        """In DOT, an edge that is stated again is the same one if strict, or under the same key."""
        if self.dialect not in _DOT or not (self.strict or "key" in attributes):
            return len(self.edges)
        pair = (a, b) if self.dialect == "digraph" else frozenset((a, b))
        return pair if self.strict else (pair, attributes["key"])

    def _mark(self, nodes: Collection[str], attributes: Attributes, at: _Token) -> None:
        if self.dialect not in _DOT:
            attributes = {_DAGITTY_FLAGS.get(key, key): v for key, v in attributes.items()}
        for node in nodes if attributes else ():
            self.nodes[node] |= attributes
            with prefixed(f"Line {at.line}:"):  # a bad mark is refused while its line is known
                is_latent(node, self.nodes[node])

    def _group(self, scope: _Scope, depth: int) -> Collection[str]:
        subgraph = self.dialect in _DOT and self._keyword("subgraph")
        title = self._take("name", "quoted") if subgraph else None
        if self._need("{") if subgraph else self._take("{"):
            self._statements(inner := scope.inner(title), "}", depth + 1)
            scope.nodes |= inner.nodes
            return inner.nodes
        names = [self._node(scope)]
        # In DOT a comma joins nodes. Elsewhere it parts statements, which `_chain` checks.
        while self.dialect in _DOT and self._take(","):
            names.append(self._node(scope))
        return names

    def _node(self, scope: _Scope) -> str:
        name = self._need("name", "quoted").text
        while self.dialect in _DOT and self._take(":"):  # where on the node the edge is drawn
            self._need("name", "quoted")
        self.nodes.setdefault(name, {})
        scope.nodes[name] = None
        return name

    def _attributes(self) -> Attributes:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                key = self._need("name", "quoted").text.lower()
                value = self._take("=") and self._need("name", "quoted", "html")
                attributes[key] = value.text if value else "true"
                self._take(",", ";")
        return attributes

    def _take(self, *kinds: str) -> _Token | None:
        if (token := self.tokens[self.position]).kind not in kinds:
            return None
        self.position += token.kind != "end"
        return token

    def _keyword(self, *words: str) -> str:
        token, following = self.tokens[self.position : self.position + 2]
        if token.kind == "name" and token.text.lower() in words and following.kind != "mark":
            self.position += 1
            return token.text.lower()
        return ""

    def _need(self, *kinds: str) -> _Token:
        if token := self._take(*kinds):
            return token
        raise self._error({"name": "a name", "end": "nothing more"}.get(kinds[0], repr(kinds[0])))

    def _error(self, expected: str) -> ValueError:
        token = self.tokens[self.position]
        return ValueError(f"Line {token.line}: expected {expected}, but found {token.text[:40]!r}.")
