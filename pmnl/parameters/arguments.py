"""The values that a user's function asks for, by the names of its arguments."""

import inspect
from collections.abc import Callable, Collection


def wanted_by(function: Callable, known: Collection[str], skip: int = 0) -> list[str]:
    """The `known` names that it takes, and any others that it cannot do without.

    The first `skip` arguments are given by position.
    """
    arguments = list(inspect.signature(function).parameters.values())[skip:]
    if any(a.kind is a.VAR_KEYWORD for a in arguments):
        return list(known)
    return [a.name for a in arguments if a.name in known or a.default is a.empty]
