"""Routing a function's branches and calls through a runtime, which may take both sides."""

import ast
import copy
from collections.abc import Iterator
from typing import Any

RUNTIME = "<ppshap's runtime>"  # a constant, which is swapped for the runtime in the compiled code
ADDED = "_ppshap_"  # begins every name that is added
_RESULT, _SIDE, _VALUES = (ADDED + name for name in ("result", "side", "values"))
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)
_HARMLESS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.If, ast.For, ast.While)
_NO_EFFECT = (*_HARMLESS, *_JUMPS, ast.Pass, ast.FunctionDef, ast.Global, ast.Nonlocal)
_READ_THE_FRAME = frozenset(["dir", "eval", "exec", "globals", "locals", "super", "vars"])
_HOISTED = frozenset(["append", "deterministic", "sample"])
_MOST_EARLY_RETURNS = 12  # each may double the code


def rewritten(module: ast.Module) -> ast.Module:
    return ast.fix_missing_locations(_Rewriter().visit(_Hoister().visit(module)))


def _within(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Yield these and all below them that runs in the same scope."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _within(*ast.iter_child_nodes(node))


def _has(kinds: type | tuple[type, ...], *nodes: ast.AST) -> bool:
    return any(isinstance(x, kinds) for x in _within(*nodes))


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value)


def _runtime(method: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Attribute(ast.Constant(RUNTIME), method), [*args]), at)


def _later(value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments(vararg=ast.arg(ADDED)), value), value)


class _Hoister(ast.NodeTransformer):
    """Moves what ends both sides of a branch to after it: a return, a site, or an ``append``."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        early = [x for x in _within(*node.body) if isinstance(x, ast.If) and _has(ast.Return, x)]
        if 0 < len(early) <= _MOST_EARLY_RETURNS:
            node.body = [*_ending_in_result(node.body, node), ast.Return(ast.Name(_RESULT))]
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        self.generic_visit(node)
        after: list[ast.stmt] = []
        while node.orelse and (shared := _shared_ending(node, len(after))):
            after.insert(0, shared)
        return [node, *after]


def _ending_in_result(body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    nothing = ast.copy_location(ast.Constant(None), at)
    for i, x in enumerate(body):
        if isinstance(x, ast.Return):
            return [*body[:i], _assign(_RESULT, x.value or nothing)]
        if isinstance(x, ast.If) and _has(ast.Return, x):
            x.body, x.orelse = (
                _ending_in_result(side + copy.deepcopy(body[i + 1 :]), at)
                for side in (x.body, x.orelse)
            )
            return body[: i + 1]
    return [*body, _assign(_RESULT, nothing)]


def _shared_ending(node: ast.If, count: int) -> ast.stmt | None:
    """If both sides end alike but for one argument, leave that to them and return the rest."""
    sides, name = (node.body, node.orelse), f"{ADDED}{node.lineno}_{count}"
    endings, values = [copy.deepcopy(side[-1]) for side in sides], []
    for ending in endings:
        call = getattr(ending, "value", None)
        if not (isinstance(ending, ast.Assign | ast.Expr) and isinstance(call, ast.Call)):
            return None
        if (
            getattr(call.func, "attr", getattr(call.func, "id", "")) not in _HOISTED
            or not call.args
        ):
            return None
        values.append(call.args[-1])
        call.args[-1] = ast.Name(name)
    if ast.dump(endings[0]) != ast.dump(endings[1]) or _has(ast.Starred, *values):
        return None
    for side, value in zip(sides, values, strict=True):
        side[-1] = _assign(name, value)
    return endings[0]


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._outer_names: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self._outer_names.update(node.names)
        has_effect = isinstance(node, ast.stmt) and self._has_effect(node)
        result = super().visit(node)
        return [ast.Expr(_runtime("effect", node)), result] if has_effect else result

    def _has_effect(self, node: ast.stmt) -> bool:
        """Say whether it may change anything but local names, apart from what its body does."""
        targets = [*getattr(node, "targets", []), *filter(None, [getattr(node, "target", None)])]
        return not isinstance(node, _NO_EFFECT) or any(
            x.id in self._outer_names
            if isinstance(x, ast.Name)
            else isinstance(x, ast.Attribute | ast.Subscript)
            for x in _within(*targets)
        )

    def visit_If(self, node: ast.If) -> ast.AST:
        if _has(_JUMPS, *node.body, *node.orelse):
            return self.visit_While(node)
        names = sorted(set(filter(None, map(_bound_name, _within(*node.body, *node.orelse)))))
        self.generic_visit(node)
        # The values are assigned here, since a frame would keep alive any that were overwritten.
        restoring = "".join(f"\n if {x!r} in {_VALUES}: {x} = {_VALUES}.pop({x!r})" for x in names)
        taking = f"\n if {_SIDE}: pass\n elif {_SIDE} is False: pass"
        loop: Any = ast.parse(f"for {_SIDE}, {_VALUES} in _:{restoring}{taking}").body[0]
        for x in ast.walk(loop):
            ast.copy_location(x, node.test)
        loop.iter = _runtime("sides", node.test, node.test, *map(ast.Constant, names))
        loop.body[-1].body = node.body
        loop.body[-1].orelse[0].body += node.orelse
        return loop

    def visit_While(self, node: ast.While | ast.If | ast.Assert | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = _runtime("known", node.test, node.test)
        return node

    visit_Assert = visit_While

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = _runtime("known", node.subject, node.subject)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _kept(node.iter)
        return node

    visit_comprehension = visit_For

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _has((*_JUMPS, ast.NamedExpr), node):
            return self.visit_While(node)
        self.generic_visit(node)
        return _runtime("either", node, node.test, _later(node.body), _later(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        is_plain = not _has((*_JUMPS, ast.NamedExpr), node)
        self.generic_visit(node)
        *earlier, result = node.values
        for value in reversed(earlier):
            result = _runtime(
                "both" if isinstance(node.op, ast.And) else "any", node, value, _later(result)
            )
        return result if is_plain else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _runtime("negation", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> object:
        middle, operands = node.comparators[:-1], [node.left, *node.comparators]
        is_none = any(isinstance(x, ast.Constant) and x.value is None for x in operands)
        if any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops) and not is_none:
            operands = [_runtime("compared", x, self.visit(x)) for x in operands]
            node.left, node.comparators = operands[0], operands[1:]
            return node
        if not middle or _has((ast.Call, ast.NamedExpr), *middle):  # each would run twice
            return self.generic_visit(node)
        links = zip([node.left, *copy.deepcopy(middle)], node.ops, node.comparators, strict=True)
        pairs: list[ast.expr] = [
            ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in links
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), pairs), node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in _READ_THE_FRAME:
            return node
        call = _runtime("call", node, node.func, *map(_kept, node.args))
        call.keywords = node.keywords
        return call

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        is_item = isinstance(node.ctx, ast.Load) and not _has((ast.Slice, ast.Starred), node.slice)
        return _runtime("item", node, node.value, node.slice) if is_item else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name) or (name := node.target.id) in self._outer_names:
            return node
        released = _runtime("released", node, ast.Constant(name), ast.Name(name))
        updater = _runtime("updater", node, ast.Name(name), ast.Constant(type(node.op).__name__))
        updated = ast.copy_location(ast.Call(updater, [node.value]), node)
        return [_assign(name, released), _assign(name, updated)]


def _kept(value: ast.expr) -> ast.expr:
    """An iterator that has a name may be read again, on the other side or later."""
    return (
        _runtime("iterated", value, value) if isinstance(value, ast.Name | ast.Attribute) else value
    )


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return node.name if isinstance(node, ast.FunctionDef) else None
