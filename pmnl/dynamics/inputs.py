"""Choose the values by which a system is differentiated: as few as will do.

The cost of a solve grows with a power of their number, which should not depend on how the user
wrote the equations. So the parameters in each product are gathered into one factor, and the inputs
are a smallest set of values through which all the parameters act.
"""

from collections import Counter
from functools import reduce
from operator import mul

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, ONE, PARAMETER, Expr, apply, ordered

# A product, as the powers of its factors that hold only parameters, and the rest of it.
_Split = tuple[Counter[Expr], Expr]


def _joined(split: _Split) -> Expr:
    factors = sorted(split[0].items(), key=lambda pair: pair[0].digest)
    above, below = (
        reduce(mul, (apply(ops.POWER, x, sign * n) for x, n in factors if sign * n > 0), ONE)
        for sign in (1, -1)
    )
    return above / below * split[1]


def _regrouped(expressions: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Turns ``cl * central / v`` into ``cl / v * central``."""
    splits: dict[Expr, _Split] = {}
    for node in ordered(expressions, lambda node: not node.depends & PARAMETER):
        if not node.depends & PARAMETER:
            splits[node] = (Counter(), node)
        elif node.op in (ops.MULTIPLY, ops.DIVIDE, ops.NEGATE):
            powers = splits[node.args[0]][0].copy()
            for other in node.args[1:]:
                (powers.update if node.op is ops.MULTIPLY else powers.subtract)(splits[other][0])
            splits[node] = (powers, apply(node.op, *(splits[arg][1] for arg in node.args)))
        elif node.depends == PARAMETER and not node.op.boolean:
            splits[node] = (Counter([node]), ONE)
        else:
            args = [
                _joined(splits[arg]) if arg.op is not ops.CONSTANT else arg for arg in node.args
            ]
            splits[node] = (Counter(), apply(node.op, *args, result=node.value))
    return tuple(_joined(splits[node]) for node in expressions)


def _is_source(node: Expr) -> bool:
    """A parameter, or a value that cannot be computed inside the solver."""
    return node.op.compiled is None


def _smallest_cut(expressions: tuple[Expr, ...]) -> list[Expr]:
    """The fewest nodes that lie on every path from the equations to a parameter.

    By Menger's theorem they are as many as the most paths that share no node, which are found one
    by one (Ford and Fulkerson). Of the smallest cuts, this is the one nearest the equations.
    """
    outer = ordered(expressions, lambda node: not node.depends & DATA)
    leaves = [node for node in outer if node.depends == PARAMETER]
    nodes = [node for node in ordered(leaves, _is_source) if node.depends]
    # A node is an entrance and an exit, with room for one path between them.
    room: dict[object, Counter[object]] = {"start": Counter(), "end": Counter()}
    room |= {(node, door): Counter() for node in nodes for door in ("in", "out")}
    plenty = len(leaves) + 1
    room["start"].update({(leaf, "in"): plenty for leaf in leaves})
    for node in nodes:
        room[node, "in"][node, "out"] = 1
        following = ["end"] if _is_source(node) else [(x, "in") for x in node.args if x.depends]
        room[node, "out"].update(dict.fromkeys(following, plenty))
    while True:
        came_from: dict[object, object] = {"start": None}
        waiting: list[object] = ["start"]
        while waiting and "end" not in came_from:
            here = waiting.pop()
            fresh = [there for there, left in room[here].items() if left and there not in came_from]
            came_from |= dict.fromkeys(fresh, here)
            waiting += fresh
        if "end" not in came_from:
            return [x for x in nodes if (x, "in") in came_from and (x, "out") not in came_from]
        there: object = "end"
        while (here := came_from[there]) is not None:
            room[here][there] -= 1
            room[there][here] += 1
            there = here


def with_inputs(expressions: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Equal expressions, and the nodes in them that are to be the inputs."""
    forms = dict.fromkeys([expressions, _regrouped(expressions)])
    return min(((form, _smallest_cut(form)) for form in forms), key=lambda pair: len(pair[1]))
