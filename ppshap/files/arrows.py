"""DAGitty and DOT, which share a grammar: chains of names or braces, joined by arrows.

One small parser reads both. pgmpy misreads some of DAGitty's edges. pydot leaves ``edge [...]``
defaults, which set directions, to its caller, and prints its errors instead of raising them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ppshap.errors import check_unique
from ppshap.files.lines import MAX_EDGES, add_edge, ends_of, on_line
from ppshap.graphs.pattern import Pattern

_MAX_DEPTH = 50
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
_DOT_ENDS = {"none": "tail", "odot": "circle", "dot": "circle"}
_DOT_DIRECTIONS = {"none": (0, 0), "forward": (0, 1), "back": (1, 0), "both": (1, 1)}

Attributes = dict[str, str]


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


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
            yield _Token(
                match[0] if match.lastgroup == "sign" else str(match.lastgroup), match[0], line
            )
        position, line = match.end(), line + match[0].count("\n")
    yield _Token("end", "the end", line)


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self.tokens, self.position = tokens, 0
        self.arrow_lines = {token.line for token in tokens if token.kind == "mark"}
        self.dialect = ""
        self.nodes: dict[str, Attributes] = {}
        self.edges: list[tuple[str, str, _Token, Attributes]] = []

    def pattern(self) -> Pattern:
        self._keyword("strict")
        self.dialect = self._keyword(*_DAGITTY, *_DOT)
        if self.dialect:
            self._take("name", "quoted")
            self._need("{")
        self._statements({}, "}" if self.dialect else "end", depth=0)
        if self.dialect:
            self._take(";")
            self._need("end")
        if self.dialect == "mag":
            raise ValueError("It is a MAG, whose arrows mean ancestry and not direct causes.")

        # Exporters number their nodes and put the names in labels. Other labels are for display.
        numbered = self.dialect in _DOT and all(name.isdigit() for name in self.nodes)
        names = {n: own.get("label", n) if numbered else n for n, own in self.nodes.items()}
        check_unique(list(names.values()), "The graph")
        pattern = Pattern(dict.fromkeys(names.values()))
        for name, own in self.nodes.items():
            if _is_set(own, "latent", "unobserved", "u", "l") or own.get("observed") == "no":
                pattern.latent[names[name]] = None
        for a, b, mark, own in self.edges:
            with on_line(mark.line):
                if "invis" not in own.get("style", ""):  # such an edge only guides the layout
                    add_edge(pattern, names[a], names[b], self._ends(mark.text, own))
        return pattern

    def _ends(self, mark: str, own: Attributes) -> tuple[str, str]:
        if self.dialect not in _DOT or mark not in ("->", "--"):
            return ends_of(mark)
        direction = own.get("dir", "forward" if mark == "->" else "none").lower()
        if direction not in _DOT_DIRECTIONS:
            raise ValueError(f"dir={direction} is not understood.")
        shapes = (own.get(key, "normal").lower() for key in ("arrowtail", "arrowhead"))
        drawn = zip(shapes, _DOT_DIRECTIONS[direction], strict=True)
        at_a, at_b = (_DOT_ENDS.get(shape, "arrow") if shown else "tail" for shape, shown in drawn)
        return at_a, at_b

    def _statements(self, defaults: Attributes, closing: str, depth: int) -> list[str]:
        """Read up to ``closing``, and return the nodes that were mentioned."""
        if depth > _MAX_DEPTH:
            raise self._error(f"at most {_MAX_DEPTH} levels of braces")
        defaults, mentioned = dict(defaults), dict[str, None]()
        while not self._take(closing):
            following = self._next_two()[1].kind
            if self._take(";", ","):
                continue
            if following == "=" and self._next_two()[0].kind == "name":  # an option of the drawing
                self.position += 2
                self._need("name", "quoted", "html")
            elif (
                following == "["
                and self.dialect in _DOT
                and (word := self._keyword("graph", "node", "edge"))
            ):
                own = self._attributes()
                if word == "node" and own.keys() & {"latent", "unobserved", "observed"}:
                    raise self._error("latent marks on the nodes themselves, not as a default,")
                defaults |= own if word == "edge" else {}
            else:
                mentioned |= dict.fromkeys(self._chain(defaults, depth))
        return list(mentioned)

    def _chain(self, defaults: Attributes, depth: int) -> list[str]:
        start, after_comma = self.tokens[self.position], self.tokens[self.position - 1].kind == ","
        group = self._group(defaults, depth)
        mentioned, alone = list(group), self._attributes()
        self._mark(group, alone, start)
        joined: list[tuple[list[str], list[str], _Token]] = []
        own: Attributes = {}
        while mark := self._take("mark"):
            joined.append((group, group := self._group(defaults, depth), mark))
            mentioned += group
            own |= self._attributes()
        for causes, effects, mark in joined:
            if len(self.edges) + len(causes) * len(effects) > MAX_EDGES:
                raise ValueError(f"Line {mark.line}: the limit is {MAX_EDGES:,} edges.")
            self.edges += [(a, b, mark, defaults | own) for a in causes for b in effects]
        following = self.tokens[self.position]
        if (
            not depth
            and not joined
            and (after_comma or following.kind == ",")
            and start.line in self.arrow_lines
        ):
            raise ValueError(
                f"Line {start.line}: put a list of nodes in braces, as in {{a b}} -> c."
            )
        same_line = following.line == self.tokens[self.position - 1].line
        if not self.dialect and not depth and same_line and following.kind in ("name", "quoted"):
            raise self._error("an arrow, a new line, or double quotes around a name with a space")
        return mentioned

    def _mark(self, nodes: list[str], attributes: Attributes, at: _Token) -> None:
        if _is_set(attributes, "selected", "selection", "s"):
            raise ValueError(
                f"Line {at.line}: {at.text} is a selection node. ppshap does not model selection."
            )
        for node in nodes:
            self.nodes[node] |= attributes

    def _group(self, defaults: Attributes, depth: int) -> list[str]:
        if self.dialect in _DOT and self._keyword("subgraph"):
            self._take("name", "quoted")
        if self._take("{"):
            return self._statements(defaults, "}", depth + 1)
        name = self._need("name", "quoted").text
        while self.dialect in _DOT and self._take(":"):  # where on the node the edge is drawn
            self._need("name", "quoted")
        self.nodes.setdefault(name, {})
        names = [name]
        # In DOT a comma joins nodes. Elsewhere it parts statements, which `_chain` checks.
        while self.dialect in _DOT and self._take(","):
            self.nodes.setdefault(name := self._need("name", "quoted").text, {})
            names.append(name)
        return names

    def _attributes(self) -> Attributes:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                key = self._need("name", "quoted").text.lower()
                attributes[key] = (
                    self._need("name", "quoted", "html").text if self._take("=") else ""
                )
                self._take(",", ";")
        return attributes

    def _take(self, *kinds: str) -> _Token | None:
        if (token := self.tokens[self.position]).kind not in kinds:
            return None
        self.position += token.kind != "end"
        return token

    def _keyword(self, *words: str) -> str:
        token, following = self._next_two()
        if token.kind == "name" and token.text.lower() in words and following.kind != "mark":
            self.position += 1
            return token.text.lower()
        return ""

    def _next_two(self) -> tuple[_Token, _Token]:
        return self.tokens[self.position], self.tokens[min(self.position + 1, len(self.tokens) - 1)]

    def _need(self, *kinds: str) -> _Token:
        if token := self._take(*kinds):
            return token
        raise self._error({"name": "a name", "end": "nothing more"}.get(kinds[0], repr(kinds[0])))

    def _error(self, expected: str) -> ValueError:
        token = self.tokens[self.position]
        return ValueError(f"Line {token.line}: expected {expected}, but found {token.text[:40]!r}.")


def _is_set(attributes: Attributes, *keys: str) -> bool:
    return any(attributes.get(key, "no").lower() not in ("no", "false", "0") for key in keys)
