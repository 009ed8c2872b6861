"""Exact Shapley values of a sum of trees, where absent features come from reference rows.

For one row and one reference, a leaf is reached if some ``a`` players are held and ``b`` others are
not. Each of the first gains ``(a - 1)! b! / (a + b)!`` of its value, and each of the others loses
``a! (b - 1)! / (a + b)!``, as in shap's TreeExplainer. But the references go down a tree together,
as a set of bits, so those that take the same way cost no more than one.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy import special

from ppshap.kernel.native import on_cores
from ppshap.trees.assembly import at, function, load, loop, splat
from ppshap.trees.ensemble import Ensemble

_REFERENCES, _SET = 256, "<4 x i64>"
_COMPARED = 16  # references at once
_JOB_ROWS = 32  # enough to outweigh finding which way the references go
_FREE, _HELD, _ABSENT = range(3)  # what the way so far has settled about a player
# What stays the same all the way down a tree, and its type.
_SHARED = dict.fromkeys(["root", "sides", "row", "states", "own.values", "credits"], "ptr")
_SHARED["share.row"] = "i64"


def shapley_values(
    ensemble: Ensemble,
    rows: Sequence[np.ndarray],
    references: Sequence[np.ndarray],
    owners: Sequence[int],
    players: int,
) -> np.ndarray:
    """Return ``(rows, players, outputs)``, before any link.

    Args:
        rows, references: As `Ensemble.encoded` returns them.
        owners: The player that holds each feature.
    """
    starts, count, visit = ensemble.starts, len(references[0]), _trees()
    owner = np.asarray(owners, np.int64)[ensemble.features][ensemble.column]
    child = np.where(ensemble.is_split, ensemble.child - starts[:-1].repeat(np.diff(starts)), 0)
    nodes = np.column_stack([child, ensemble.column, owner, ensemble.threshold.view(np.int64)])
    shares = _shares(min(players, int(ensemble.depth.max())) + 1)
    values = np.zeros((len(rows[0]), len(ensemble.base), players))

    def columns(encoded: Sequence[np.ndarray], start: int, size: int) -> np.ndarray:
        matrix, part = np.zeros((len(ensemble.features), size)), slice(start, start + size)
        ensemble.write_numbers(encoded, part, matrix)
        ensemble.write_sides(encoded, part, matrix)
        return matrix

    def run(start: int) -> None:
        own, points = values[start : start + _JOB_ROWS], columns(rows, start, _JOB_ROWS).T.copy()
        sides = np.empty((np.diff(starts).max(), _REFERENCES // 8), np.uint8)
        states = np.full(players, _FREE, np.int8)
        for first in range(0, count, _REFERENCES):
            everyone = np.packbits(first + np.arange(_REFERENCES) < count, bitorder="little")
            visit(
                *(nodes, starts, ensemble.outputs, len(ensemble.outputs)),
                *(ensemble.values, *ensemble.values.shape, shares, len(shares)),
                *(points, points.shape[1], columns(references, first, _REFERENCES), everyone),
                *(sides, states, own, *own.shape),
            )

    on_cores(run, range(0, len(values), _JOB_ROWS))
    return values.mT / count


def _shares(size: int) -> np.ndarray:
    """Return what each held player gains and each absent one loses, ``(held, absent, 2)``."""
    held, absent = np.ogrid[:size, :size]
    gains = np.where(held > 0, special.beta(held.clip(1), absent + 1), 0.0)
    return np.stack([gains, gains.T], -1)


def _visit() -> str:
    """Return a function that credits the players who are settled below a node.

    It returns the sums, over the leaves below, of what any player who is held already gains and
    any who is absent loses. ``share`` points to the shares for as many as are settled so far.
    """
    pair = "<2 x double>"

    def shared(name: str) -> str:
        return load(name, _SHARED[name], "shared", list(_SHARED).index(name))

    def descend(name: str, node: str, among: str, share: str) -> str:
        arguments = f"ptr %shared, i64 %{node}, {_SET} %{among}, ptr %{share}"
        return f"%{name} = call fastcc {pair} @trees_visit({arguments})\n"

    def if_any(among: str, then: str, otherwise: str) -> str:
        return f"""
            %{among}.bits = bitcast {_SET} %{among} to i{_REFERENCES}
            %{among}.any = icmp ne i{_REFERENCES} %{among}.bits, 0
            br i1 %{among}.any, label %{then}, label %{otherwise}
        """

    return f"""
    define internal fastcc {pair} @trees_visit(ptr %shared, i64 %first, {_SET} %all, ptr %share) {{
    enter:
        br label %look
    look:
        %node = phi i64 [%first, %enter], [%near, %split], [%near, %onward]
        %among = phi {_SET} [%all, %enter], [%among, %split], [%with, %onward]
        %sum = phi {pair} [zeroinitializer, %enter], [%sum, %split], [%so.far, %onward]
        {shared("root")}
        {at("record", "[4 x i64]", "root", "%node")}
        {load("child", "i64", "record", 0)}
        %is.leaf = icmp eq i64 %child, 0
        br i1 %is.leaf, label %leaf, label %split
    leaf:
        {shared("own.values")}
        {load("value", "double", "own.values", "%node")}
        %counts = call {_SET} @llvm.ctpop.v4i64({_SET} %among)
        %count = call i64 @llvm.vector.reduce.add.v4i64({_SET} %counts)
        %weight = sitofp i64 %count to double
        %worth = fmul double %weight, %value
        {splat("worths", "double", 2, "worth")}
        %parts = load {pair}, ptr %share, align 8
        %earned = fmul {pair} %parts, %worths
        %total = fadd {pair} %sum, %earned
        ret {pair} %total
    split:
        {load("column", "i64", "record", 1)}
        {load("player", "i64", "record", 2)}
        {load("threshold", "double", "record", 3)}
        {shared("row")}
        {load("x", "double", "row", "%column")}
        %above = fcmp ogt double %x, %threshold
        %right = zext i1 %above to i64
        %left = xor i64 %right, 1
        %near = add i64 %child, %right
        %far = add i64 %child, %left
        {shared("states")}
        {load("state", "i8", "states", "%player")}
        %is.held = icmp eq i8 %state, {_HELD}
        br i1 %is.held, label %look, label %part
    part:
        {shared("sides")}
        {at("side.at", _SET, "sides", "%node")}
        %side = load {_SET}, ptr %side.at, align 1
        %flip = sext i1 %above to i64
        {splat("flips", "i64", 4, "flip")}
        %differ = xor {_SET} %side, %flips
        %against = and {_SET} %among, %differ
        %with = xor {_SET} %among, %against
        {if_any("against", "diverge", "onward")}
    diverge:
        %is.absent = icmp eq i8 %state, {_ABSENT}
        br i1 %is.absent, label %follow, label %settle
    follow:
        {descend("followed", "far", "against", "share")}
        br label %diverged
    settle:
        {shared("share.row")}
        {at("one.more.held", pair, "share", "%share.row")}
        {at("one.more.absent", pair, "share", 1)}
        store i8 {_HELD}, ptr %state.at
        {descend("if.held", "near", "against", "one.more.held")}
        store i8 {_ABSENT}, ptr %state.at
        {descend("if.absent", "far", "against", "one.more.absent")}
        store i8 {_FREE}, ptr %state.at
        %gain = extractelement {pair} %if.held, i64 0
        %loss = extractelement {pair} %if.absent, i64 1
        %net = fsub double %gain, %loss
        {shared("credits")}
        {load("credit", "double", "credits", "%player")}
        %credited = fadd double %credit, %net
        store double %credited, ptr %credit.at
        %either = fadd {pair} %if.held, %if.absent
        br label %diverged
    diverged:
        %below = phi {pair} [%followed, %follow], [%either, %settle]
        %more = fadd {pair} %sum, %below
        {if_any("with", "onward", "finish")}
    onward:
        %so.far = phi {pair} [%sum, %part], [%more, %diverged]
        br label %look
    finish:
        ret {pair} %more
    }}
    """


@cache
def _trees() -> Callable[..., None]:
    comparing = f"""
        {at("some.at", "double", "own.references", "%i")}
        %some = load <{_COMPARED} x double>, ptr %some.at, align 8
        %above = fcmp ogt <{_COMPARED} x double> %some, %thresholds
        %bits = bitcast <{_COMPARED} x i1> %above to i{_COMPARED}
        %byte = lshr i64 %i, 3
        {at("bits.at", "i8", "side", "%byte")}
        store i{_COMPARED} %bits, ptr %bits.at, align 1
    """
    for_node = f"""
        {at("record", "[4 x i64]", "root", "%node")}
        {load("child", "i64", "record", 0)}
        {load("column", "i64", "record", 1)}
        {load("threshold", "double", "record", 3)}
        {splat("thresholds", "double", _COMPARED, "threshold")}
        {at("own.references", f"[{_REFERENCES} x double]", "references", "%column")}
        {at("side", _SET, "sides", "%node")}
        %is.leaf = icmp eq i64 %child, 0
        %compared = select i1 %is.leaf, i64 0, i64 {_REFERENCES}
        {loop("i", 0, "%compared", comparing, _COMPARED)}
    """
    for_output = f"""
        %values.row = mul i64 %k, %size
        %values.from = add i64 %values.row, %start
        {at("own.values", "double", "values", "%values.from")}
        %output = add i64 %first.result, %k
        %results.from = mul i64 %output, %players
        {at("credits", "double", "results", "%results.from")}
    """
    for i, (name, kind) in enumerate(_SHARED.items()):
        for_output += at(f"slot{i}", "ptr", "shared", i) + f"store {kind} %{name}, ptr %slot{i}\n"
    for_output += (
        f"call fastcc <2 x double> @trees_visit(ptr %shared, i64 0, {_SET} %all, ptr %shares)"
    )
    for_row = f"""
        %row.from = mul i64 %r, %columns
        {at("row", "double", "points", "%row.from")}
        %earlier.results = mul i64 %r, %all.outputs
        %first.result = add i64 %earlier.results, %first.output
        {loop("k", 0, "%width", for_output)}
    """
    for_tree = f"""
        {load("start", "i64", "starts", "%tree")}
        {load("stop", "i64", "start.at", 1)}
        {load("first.output", "i64", "outputs", "%tree")}
        {at("root", "[4 x i64]", "nodes", "%start")}
        %length = sub i64 %stop, %start
        {loop("node", 0, "%length", for_node)}
        {loop("r", 0, "%rows", for_row)}
    """
    assembly = f"""
    define void @trees_shapley(ptr %nodes, ptr %starts, ptr %outputs, i64 %trees,
            ptr %values, i64 %width, i64 %size, ptr %shares, i64 %share.row,
            ptr %points, i64 %columns, ptr %references, ptr %everyone,
            ptr %sides, ptr %states, ptr %results, i64 %rows, i64 %all.outputs, i64 %players) {{
        %shared = alloca [{len(_SHARED)} x ptr]
        %all = load {_SET}, ptr %everyone, align 1
        {loop("tree", 0, "%trees", for_tree)}
        ret void
    }}
    """
    return function("trees_shapley", _visit() + assembly)
