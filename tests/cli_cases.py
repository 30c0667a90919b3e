"""Run ``pmnl fit`` on files, and read its report."""

from html.parser import HTMLParser
from pathlib import Path

from pmnl.cli import main

ROOT = Path(__file__).parent.parent
MODEL, TREES = ROOT / "examples/orange.py", ROOT / "pmnl/datasets/orange.csv"
ORANGE = [MODEL, TREES, "--id", "Tree", "--time", "age"]


def status(*arguments):
    try:
        return main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code


def model_file(folder, text):
    """The text starts at line 3."""
    (path := folder / "model.py").write_text(f"import pymc as pm\nimport pmnl as nl\n{text}\n")
    return path


def names(folder):
    return {path.name for path in folder.iterdir()}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, attribute):
        return [given[attribute] for _, given in self.tags if attribute in given]


def report(folder):
    return Page((folder / "report.html").read_text("utf-8"))
