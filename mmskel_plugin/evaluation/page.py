"""Writing a report's HTML page and figure files."""

import base64
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from mmskel_plugin.evaluation import figures
from mmskel_plugin.files import write_atomically


def get_figure_directory(output_path: Path) -> Path:
    return output_path.with_name(f"{output_path.stem}_figures")


def save_figures(output_path: Path, named_figures: Iterator[tuple[str, Figure]]) -> dict[str, str]:
    """Write each figure as PDF and SVG beside the page. Return each SVG in base64, by name."""
    directory, images = get_figure_directory(output_path), {}
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps such text as text
        for name, figure in named_figures:
            for suffix in ("pdf", "svg"):
                with write_atomically(directory / f"{name}.{suffix}") as path:
                    figure.savefig(path)
                figure.set_layout_engine("none")  # reuse the layout, which dominates the time
            images[name] = base64.b64encode((directory / f"{name}.svg").read_bytes()).decode()
    return images


def write_html(output_path: Path, template_name: str, **values: Any) -> None:
    loader = PackageLoader("mmskel_plugin.evaluation", ".")
    page = Environment(loader=loader, autoescape=True).get_template(template_name).render(values)
    with write_atomically(output_path) as path:
        path.write_text(page, encoding="utf-8")
