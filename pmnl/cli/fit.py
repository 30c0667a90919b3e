"""Fit a model to a table, and write the estimates, figures, saved fits and a report."""

import argparse
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pmnl as nl
from pmnl.cli import console, contents, inputs, methods, output
from pmnl.cli.console import BAD_INPUT, FAULT, NOT_CONVERGED, SUCCESS
from pmnl.cli.values import several
from pmnl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL.py DATA --out DIR [options]"
    output.add_arguments(parser, None)
    parser.add_argument(
        "--save-columns",
        type=several(str),
        action="extend",
        metavar="COLUMN,...",
        help="columns to keep in the saved fits beyond those that the model reads, or 'all'",
    )
    methods.add_arguments(parser)
    inputs.add_arguments(parser)


@dataclass
class _Run:
    """Does each piece of the work, so that one that fails costs only itself."""

    out: output.Output
    page: Any
    columns: Any
    statuses: set[int] = field(default_factory=set)

    def attempt(self, what: str, work: Callable[[], Any], essential: bool = False) -> Any:
        """What is not `essential` may simply not apply to this model."""
        console.stop_if_interrupted()
        try:
            return work()
        except Exception as error:
            console.stop_if_interrupted()
            message, refused = console.explain(error), isinstance(error, InputError)
            self.statuses.add((BAD_INPUT if essential else SUCCESS) if refused else FAULT)
        console.complain(f"{what} {'failed' if essential else 'is left out'}. {message}")
        if essential:
            self.page.add_failure(what, message)
        else:
            self.page.add_gap(f"{what}. {message}")
        return None

    def fit(self, key: str, method: Any) -> tuple[Any, Any]:
        """The fit, which is on disk before anything else is tried, and its summary."""
        label = method.name
        fit = self.attempt(label, partial(nl.fit_model, self.page.dm, method), True)
        if fit is None:
            return None, None
        self.statuses.add(SUCCESS if fit.converged else NOT_CONVERGED)
        save = partial(fit.save, columns=self.columns)
        self.attempt(f"Saving {label}", lambda: self.out.fill(f"{key}.nc", save), True)
        summary = self.attempt(f"The summary of {label}", fit.summary, True)
        if summary is not None:
            console.show(summary)
            self.page.add_fit(label, summary, fit.converged)
            self.out.table(f"{key}-estimates", contents.estimates(fit, summary))
        return fit, summary

    def compare(self, fits: dict[str, Any]) -> None:
        # These are fits of one model, so a ranking could only reflect the approximations.
        comparison = self.attempt("The comparison", partial(nl.compare, fits, rank=False))
        if comparison is not None:
            if len({fit.estimate.objective.approximation for fit in fits.values()} - {None}) > 1:
                note = "Likelihoods from different approximations are listed, but not ranked."
                comparison = replace(comparison, notes=(*comparison.notes, note))
            console.show(comparison)
            self.page.comparison = comparison
            self.out.table("comparison", comparison.table.reset_index(names="name"))
            self.out.table("criteria", comparison.fits.reset_index(names="method"))

    def table(self, item: contents.Item) -> None:
        if (table := self.attempt(f"The table {item.stem}", item.make)) is not None:
            self.out.table(item.stem, table)

    def figure(self, heading: str, item: contents.Item) -> None:
        def draw() -> dict[str, bytes]:
            figure = item.make()
            return {kind: output.as_image(figure, kind) for kind in sorted({"png", own})}

        own = self.out.format
        if images := self.attempt(f"The figure {item.stem}", draw):
            self.out.write(name := f"{item.stem}.{own}", images[own])
            self.page.add_figure(heading, item.title, name, images["png"])


def _options(arguments: argparse.Namespace, chosen: dict[str, Any]) -> str:
    """The options that decide the results, with no path of the user's."""
    words = ["--method", ",".join(chosen)]
    for name, flag in (methods.FLAGS | inputs.FLAGS).items():
        value = getattr(arguments, name)
        if value is None:
            continue
        for each in (value or ["none"]) if isinstance(value, list) else [value]:
            words += inputs.as_words(flag, "=".join(each) if isinstance(each, tuple) else each)
    return shlex.join(words)


def run(arguments: argparse.Namespace) -> int:
    model_file, data_file = inputs.files(arguments)
    out = output.Output(arguments, contents.FILES, [model_file, data_file])
    frame = inputs.read_frame(data_file, arguments)
    dm = inputs.paired(inputs.read_model(model_file, arguments.model), frame, arguments)
    chosen, seed = methods.choose(arguments, dm), arguments.seed

    from pmnl.cli.page import Page
    from pmnl.plots.canvas import fit_title
    from pmnl.progress import progress
    from pmnl.storage.saving import kept_columns

    columns = "all" if arguments.save_columns == ["all"] else arguments.save_columns
    kept_columns(dm, columns)  # so that a wrong name costs no fit
    work = _Run(out, Page(dm, data_file.name, _options(arguments, chosen)), columns)
    results = {key: work.fit(key, method) for key, method in chosen.items()}
    results = {key: pair for key, pair in results.items() if pair[1] is not None}
    if fits := {fit.method.name: fit for fit, _ in results.values()}:
        if len(fits) > 1:
            work.compare(fits)
        steps = [partial(work.figure, "", item) for item in contents.shared_figures(fits)]
        for key, (fit, summary) in results.items():
            heading = fit_title(fit.method.name, fit.converged)
            steps += [partial(work.table, item) for item in contents.tables(key, fit, seed)]
            drawn = contents.figures(key, fit, summary, seed, bool(arguments.profiles))
            steps += [partial(work.figure, heading, item) for item in drawn]
        with progress() as report:
            for done, step in enumerate(steps):
                report("Tables and figures", done, len(steps))
                step()
        out.write("report.html", work.page.html(out.written).encode(errors="backslashreplace"))
        console.show(f"Wrote {out.folder / 'report.html'} and {len(out.written) - 1} more.", "\n")
    return next((s for s in (BAD_INPUT, NOT_CONVERGED, FAULT) if s in work.statuses), SUCCESS)
