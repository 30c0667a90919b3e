"""What PyMC knows about a distribution, and offers under no public name."""

from typing import Any

from pymc.distributions import mixture, transforms
from pytensor.tensor import TensorVariable

HURDLE = mixture._HurdleRV  # the op of pm.HurdleGamma and its like


def default_transform(distribution: TensorVariable) -> Any:
    """The transform that a `pm.Model` would give it, or None."""
    return transforms._default_transform(distribution.owner.op, distribution)


def printed_name(distribution: TensorVariable) -> str | None:
    """Its family's name as PyMC prints it, if it has a presentable one."""
    name = getattr(distribution.owner.op, "_print_name", ("Unknown",))[0]
    return None if name == "Unknown" or name.startswith("_") else name
