"""Explain why a line of the formulas cannot be traced, and what to write instead."""

import linecache
import re
import traceback

from pmnl.errors import ModelError

_LIBRARIES = {"pmnl", "pytensor", "pymc", "numpy", "scipy", "pandas", "functools", "contextlib"}
_SYMBOLIC = "Formulas run once, on symbols rather than numbers."

# Tried in order against the failing expression.
_BY_CODE = [
    (r"\b(np|numpy)\.(select|piecewise)\b", "Write pm.math.where(condition, a, b)."),
    (r"\b(np|numpy)\.fmax\b|(?<![.\w])max\(", "Write pm.math.maximum(a, b)."),
    (r"\b(np|numpy)\.fmin\b|(?<![.\w])min\(", "Write pm.math.minimum(a, b)."),
    (
        r"\b(?<!pm\.)(?:math|np|numpy|special)\.(\w+)\(",
        "Write pm.math.{} or its like.",
    ),
    (r"\bin\b", 'Write (x == "a") | (x == "b") instead of `in`.'),
]
# Then against the error's own message.
_BY_MESSAGE = [
    (
        r"Python boolean",
        "Instead of `if`, write pm.math.where(condition, a, b); instead of `and`, `or` and `not`, "
        "write &, | and ~ with each comparison in parentheses.",
    ),
    (
        r"No model on context stack",
        "Use the distribution's .dist, as in pm.Normal.dist(mu, sigma).",
    ),
    (
        r"indices|Python integer|as an index|[Ee]xpected an integer|integer type",
        "To index by a covariate, declare it with `levels=[...]`, and index a RealVector or "
        "pm.math.stack([...]).",
    ),
    (r"symbolic vector", "Index the vector or matrix, or use the functions in pm.math."),
    (r"must be (a )?real number|float\(\)|int\(\)|ufunc", "Use the functions in pm.math."),
]


def _advice(code: str, message: str) -> str:
    if re.search(r"TensorVariable|Python boolean|ufunc|sequence|condlist", message):
        for pattern, advice in _BY_CODE:
            if match := re.search(pattern, code):
                return f"{_SYMBOLIC} {advice.format(*match.groups())}"
    for pattern, advice in _BY_MESSAGE:
        if re.search(pattern, message):
            return f"{_SYMBOLIC} {advice}"
    return ""


def explain(error: Exception) -> ModelError:
    """Restate an error raised while tracing, naming the user's line."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [
        entry
        for frame, entry in zip(frames, traceback.extract_tb(error.__traceback__), strict=True)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
    ]
    cause = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
    if not own:
        return ModelError(f"The formulas failed. {cause}")
    entry = own[-1]
    line = entry.line or ""
    advice = "" if isinstance(error, ModelError) else _advice(_culprit(entry) or line, str(error))
    quoted = f"\n    {line}" if line else ""
    where = f"line {entry.lineno} of {entry.filename}"
    return ModelError(f"The formulas failed at {where}:{quoted}\n{advice or cause}")


def _culprit(entry: traceback.FrameSummary) -> str:
    """The start of the expression that failed, up to its first argument."""

    line = linecache.getline(entry.filename, entry.lineno or 0).encode()
    end = entry.end_colno if entry.end_lineno == entry.lineno else None
    expression = line[entry.colno : end].decode(errors="replace")
    return re.sub(r"^([\w.]+\().*\)$", r"\1", expression.strip())
