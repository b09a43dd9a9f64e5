"""A study's table as Markdown and CSV."""

import re
from pathlib import Path
from typing import Any

from mmskel_plugin.files import write_atomically, write_csv


def write_table(stem: Path, title: str, rows: list[dict[str, Any]]) -> str:
    """Write STEM.md and STEM.csv, and return the Markdown."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines: list[list[Any]] = [
        columns,
        ["---"] * len(columns),
        *([row.get(column) for column in columns] for row in rows),
    ]
    table = "\n".join(f"| {' | '.join(map(_format_cell, line))} |" for line in lines)
    text = f"# {title}\n\n{table}\n"
    write_csv(f"{stem}.csv", columns, rows)
    with write_atomically(f"{stem}.md") as path:
        path.write_text(text, encoding="utf-8")
    return text


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return re.sub(r"([\\|<>*`\[\]&])", r"\\\1", " ".join(value.split()))
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else f"{value:,}"
