"""Read the arguments, run one subcommand, and turn its end into a status.

A subcommand is a module with ``add_arguments(parser)`` and ``run(arguments)``, which returns
whether everything converged. It imports the heavy libraries inside `run`, so help is immediate.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from pmnl.cli import demo, early_data
from pmnl.errors import ConvergenceWarning, InputError

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130
_COMMANDS = {"demo": demo, "early-data": early_data}
_STATUSES = (
    f"The exit status is 0 for success, {BAD_INPUT} for bad input or a file that cannot be "
    f"written, and {NOT_CONVERGED} if a fit did not converge (its results are still written)."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"pmnl: {message}. See '{self.prog} --help'.\n")


def _parser() -> argparse.ArgumentParser:
    description = "Nonlinear models of repeated measurements, on PyMC."
    parser = _Parser(prog="pmnl", description=description, epilog=_STATUSES)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, epilog=_STATUSES)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _say(message: Any, *details: Any) -> None:
    print(f"pmnl: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, by default this process's. Gives the exit status."""
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = _say  # type: ignore[assignment]
        try:
            return 0 if arguments.run(arguments) else NOT_CONVERGED
        except InputError as error:
            _say(error)
            return BAD_INPUT
        except KeyboardInterrupt:
            _say("Interrupted.")
            return INTERRUPTED
