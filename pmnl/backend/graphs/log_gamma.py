"""Keep the digits of ``gammaln(a + d) - gammaln(a)`` when a is huge.

The Student-t and the negative binomial approach their limits through this difference. Taken as
written, its rounding error grows with a, and swamps the last of the likelihood's rise.
"""

from functools import lru_cache
from itertools import product

from pmnl.backend import operations as ops
from pmnl.backend.expressions import ONE, PARAMETER, Expr, apply, ordered, substitute, total

_LARGE = 1000.0  # from here, two terms of Stirling's series are exact to rounding
_SIGNS = {ops.ADD: (1, 1), ops.SUBTRACT: (1, -1), ops.NEGATE: (-1,)}


def _linear(x: Expr) -> dict[Expr, float]:
    """x as a sum of multiples of other expressions."""
    terms: dict[Expr, float] = {}
    stack = [(x, 1.0)]
    while stack:
        node, factor = stack.pop()
        if node.op in _SIGNS:
            stack += [
                (a, factor * sign) for a, sign in zip(node.args, _SIGNS[node.op], strict=True)
            ]
        elif node.op is ops.MULTIPLY and not node.args[0].depends:
            stack.append((node.args[1], factor * node.args[0].value))
        elif node.op is ops.DIVIDE and not node.args[1].depends and node.args[1].value:
            stack.append((node.args[0], factor / node.args[1].value))
        else:
            atom, factor = (node, factor) if node.depends else (ONE, factor * node.value)
            terms[atom] = terms.get(atom, 0.0) + factor
    return {atom: factor for atom, factor in terms.items() if factor}


def _sum(terms: dict[Expr, float]) -> Expr:
    return total(
        factor * x for x, factor in sorted(terms.items(), key=lambda term: term[0].depends)
    )


def _gap(upper: Expr, lower: Expr) -> Expr | None:
    """The difference of two log-gammas, if one's argument is the other's plus something."""
    (b,), (a,) = upper.args, lower.args
    rest = _linear(b - a)
    common = [atom for atom in _linear(a) if atom.depends & PARAMETER]
    if not common or any(atom in rest for atom in common):
        return None
    d = _sum(rest)
    series = (1 / b - 1 / a) / 12 - (apply(ops.POWER, b, -3) - apply(ops.POWER, a, -3)) / 360
    stirling = (a - 0.5) * apply(ops.LOG1P, d / a) + d * (apply(ops.LOG, b) - 1) + series
    large = apply(ops.AND, apply(ops.LESS, _LARGE, a), apply(ops.LESS, _LARGE, b))
    return apply(ops.SWITCH, large, stirling, upper - lower)


@lru_cache(maxsize=256)
def pair_log_gammas(expression: Expr) -> Expr:
    nodes = ordered([expression])
    if sum(node.op.name == "gammaln" for node in nodes) < 2:
        return expression
    inner = {arg for node in nodes if node.op in _SIGNS for arg in node.args}
    replacements = {}
    for node in (node for node in nodes if node.op in _SIGNS and node not in inner):
        terms = _linear(node)
        gammas = [x for x in terms if x.op.name == "gammaln"]
        for upper, lower in product(gammas, gammas):
            opposite = upper in terms and terms.get(lower) == -terms[upper]
            if opposite and (gap := _gap(upper, lower)):
                del terms[lower]
                terms[gap] = terms.pop(upper)
                replacements[node] = _sum(terms)
    return substitute([expression], replacements)[0]
