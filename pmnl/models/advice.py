"""Explain why a line of the formulas cannot be traced, and what to write instead."""

import linecache
import re
import traceback

from pmnl.errors import ModelError
from pmnl.models.callers import file_of, is_users

_SYMBOLIC = "Formulas run once, on symbols rather than numbers."
ONE_ROW = (
    "Formulas see one row at a time, so a mean, sum, maximum or other summary of a value would be "
    'of that row alone. Work it out from the data beforehand, as in w_mean = frame["w"].mean(), '
    "and use that number; or give it a column, as with frame.groupby(...).transform(...)."
)

# Tried in order against the failing expression.
_BY_CODE = [
    (r"\b(np|numpy)\.(select|piecewise)\b", "Write pm.math.where(condition, a, b)."),
    (r"\b(np|numpy)\.fmax\b|(?<![.\w])max\(", "Write pm.math.maximum(a, b)."),
    (r"\b(np|numpy)\.fmin\b|(?<![.\w])min\(", "Write pm.math.minimum(a, b)."),
    (
        r"\b(?<!pm\.)(?:math|np|numpy|special)\.(\w+)\(",
        "Write pm.math.{} or its like.",
    ),
    (r"(?<![.\w])round\(", "Write np.round(x)."),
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
    if re.search(r"array of dimension 0|tensor is 0-dimensional", message):
        return f"That value is one number, with no axis. {ONE_ROW}"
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
        if is_users(file_of(frame))
    ]
    cause = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
    if not own:
        return at_line("", 0, "", cause)
    entry = own[-1]
    line = entry.line or ""
    advice = "" if isinstance(error, ModelError) else _advice(_culprit(entry) or line, str(error))
    return at_line(entry.filename, entry.lineno or 0, line, advice or cause)


def at_line(file: str, number: int, line: str | None, problem: str) -> ModelError:
    if not file:
        return ModelError(f"The formulas failed. {problem}")
    line = (line or linecache.getline(file, number)).strip()
    quoted = f"\n    {line}" if line else ""
    return ModelError(f"The formulas failed at line {number} of {file}:{quoted}\n{problem}")


def _culprit(entry: traceback.FrameSummary) -> str:
    """The start of the expression that failed, up to its first argument."""

    line = linecache.getline(entry.filename, entry.lineno or 0).encode()
    end = entry.end_colno if entry.end_lineno == entry.lineno else None
    expression = line[entry.colno : end].decode(errors="replace")
    return re.sub(r"^([\w.]+\().*\)$", r"\1", expression.strip())
