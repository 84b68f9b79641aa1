"""Write the tables of performance.md and the README's chart from the benchmark results.

The page marks each table with ``<!-- NAME -->`` and ``<!-- end -->``, where NAME is
``headline``, ``environment``, or a benchmark with an optional table index. With
``--check`` this script writes nothing, and fails if either file is out of date.
"""

import json
import re
import sys
from html import escape
from pathlib import Path
from statistics import geometric_mean

DOC_DIRECTORY = Path(__file__).parent
RESULTS = json.loads((DOC_DIRECTORY.parent / "benchmarks/results.json").read_text())
MARGIN, TITLE_HEIGHT, ROW_HEIGHT, CHARACTER_WIDTH = 18, 48, 40, 7  # in pixels
#: A task, its peer, its benchmark, and a pattern for the rows whose ratios count.
HEADLINES = [
    ("exact `fit`, 2,000 to 15,000 samples", "`KernelRidge`", "fit", ""),
    ("exact `fit`, 15,000 samples", "`KernelRidge`", "fit", r"\| 15000 "),
    ("`predict`", "`KernelRidge`", "predict", ""),
    ("the same `GridSearchCV`", "`KernelRidge`", "grid", ""),
    ("2,000 landmarks, 300,000 samples", "`Nystroem` and `Ridge`", "landmarks", ""),
    ("ARD, 1,000 samples", "`GaussianProcessRegressor`", "process", r"\| 1000 "),
    ("200 eigenfeatures", "`KernelPCA`'s fastest solver", "kernel_pca", ""),
]


def compute_headlines() -> list[tuple[str, str, str]]:
    """Return each task, its peer, and the geometric mean of its ratios."""
    headlines = []
    for task, peer, name, pattern in HEADLINES:
        header, *rows = RESULTS[name]["tables"][0]
        cells = [
            row[header.index("ratio")]
            for row in rows
            if re.search(pattern, format_row(row))
        ]
        ratio = geometric_mean(float(cell) for cell in cells if cell)
        headlines.append((task, peer, f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}"))
    return headlines


def format_row(cells: list[str]) -> str:
    """Return one line of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def format_block(match: re.Match[str]) -> str:
    """Return the current text for one marked block of the page."""
    name, *indices = match[1].split()
    if name == "environment":
        keys = "commit", "hardware", "software"
        runs = dict.fromkeys(
            tuple(run[key] for key in keys) for run in RESULTS.values()
        )
        rows = [keys, *runs]
    elif name == "headline":
        rows = [("task", "against", "times as fast"), *compute_headlines()]
    else:
        rows = RESULTS[name]["tables"][int(indices[0]) if indices else 0]
    lines = map(format_row, [rows[0], ["---"] * len(rows[0]), *rows[1:]])
    return "\n".join([f"<!-- {match[1]} -->", "", *lines, "", "<!-- end -->"])


def draw_chart(rows: list[tuple[str, str, str]]) -> str:
    """Return the chart. It has its own background, for light and dark themes."""
    max_characters = max(len(f"{task}, against {peer}") for task, peer, _ in rows)
    width = max(480, CHARACTER_WIDTH * max_characters + MARGIN)
    height = TITLE_HEIGHT + ROW_HEIGHT * len(rows) + 6
    pixels_per_unit = (width - 2 * MARGIN - 5 * CHARACTER_WIDTH) / max(
        float(ratio) for *_, ratio in rows
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif"'
        ' font-size="14" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="8" fill="#f3f5f7"/>',
        f'<text x="{MARGIN}" y="30" font-size="16" font-weight="bold">'
        "How many times as fast skrkhs is</text>",
    ]
    for i, (task, peer, ratio) in enumerate(rows):
        y, length = TITLE_HEIGHT + ROW_HEIGHT * i, round(pixels_per_unit * float(ratio))
        parts += [
            f'<text x="{MARGIN}" y="{y + 10}">{escape(task)}'
            f'<tspan fill="#59636e">, against {escape(peer)}</tspan></text>',
            f'<rect x="{MARGIN}" y="{y + 16}" width="{length}" height="12" rx="2"'
            ' fill="#0a7d91"/>',
            f'<text x="{MARGIN + length + 6}" y="{y + 27}" font-weight="bold">'
            f"{ratio}×</text>",
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    page_path = DOC_DIRECTORY / "performance.md"
    page = page_path.read_text(encoding="utf-8")
    labels = [
        tuple(cell.replace("`", "") for cell in row) for row in compute_headlines()
    ]
    outputs = {
        page_path: re.sub(r"(?s)<!-- ([\w ]+) -->.*?<!-- end -->", format_block, page),
        DOC_DIRECTORY / "_static" / "headline.svg": draw_chart(labels),
    }
    for path, text in outputs.items():
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8", newline="\n")
        elif path.read_text(encoding="utf-8") != text:
            raise SystemExit(f"{path.name} is out of date: run python doc/figures.py")
