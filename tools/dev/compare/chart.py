#!/usr/bin/env python3
"""Draws the README's chart: ferrocu bench transfer --json | chart.py > speed.svg"""

import json
import math
import re
import sys
from html import escape
from typing import Any

PANEL, HEIGHT, LEFT, TOP = 330, 200, 44, 58
SERIES = [
    ("limit", "pinned memory (the limit)", "#8b949e", "5 4"),
    ("ours", "ferrocu", "#d9480f", "none"),
    ("baseline", "plain driver", "#1c7ed6", "none"),
]


def text(x: float, y: float, words: str, anchor: str = "middle", ink: str = "#57606a") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{ink}"'
    return f"<text {place}>{escape(words)}</text>"


def panel(way: str, rows: list[dict[str, Any]], left: int, top_rate: int) -> list[str]:
    low, high = math.log(rows[0]["bytes"]), math.log(rows[-1]["bytes"])

    def x_of(row: dict[str, Any]) -> float:
        return left + PANEL * (math.log(row["bytes"]) - low) / (high - low)

    def y_of(rate: float) -> float:
        return TOP + HEIGHT * (1 - rate / top_rate)

    parts = [text(left + PANEL / 2, TOP - 10, f"{way} of ordinary memory, GB/s")]
    for rate in range(0, top_rate + 1, 10):
        parts.append(f'<path d="M{left} {y_of(rate):.0f}h{PANEL}" stroke="#e3e7eb"/>')
        parts.append(text(left - 8, y_of(rate) + 4, str(rate), "end"))
    for row in rows:
        size = " ".join(row["work"].split()[1:3])
        parts.append(text(x_of(row), TOP + HEIGHT + 18, size))
    for key, _, ink, dashes in SERIES:
        points = (f"{x_of(r):.0f},{y_of(r['bytes'] / r[key] / 1e9):.1f}" for r in rows)
        style = f'fill="none" stroke="{ink}" stroke-width="2.5" stroke-dasharray="{dashes}"'
        parts.append(f'<polyline points="{" ".join(points)}" {style}/>')
    return parts


def draw(report: dict[str, Any]) -> str:
    ways = {
        way: [
            row
            for row in report["rows"]
            if row["topic"] == "transfer"
            and re.fullmatch(rf"{way} \d+ [MG]iB pageable", row["work"])
        ]
        for way in ("upload", "download")
    }
    if min(map(len, ways.values())) < 2:
        sys.exit("chart.py: the input lacks the rows of `ferrocu bench transfer --json`")
    rates = [r["bytes"] / r[s[0]] for rows in ways.values() for r in rows for s in SERIES]
    top_rate = 10 * math.ceil(max(rates) / 1e10)
    width, height = 2 * (LEFT + PANEL + 26), TOP + HEIGHT + 50
    gpu = report["gpu"].split(": ")[1].split(",")[0]
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>']
    for index, (_, name, ink, _) in enumerate(SERIES):
        parts.append(text(width / 2 + 170 * (index - 1), 22, name, ink=ink))
    for index, (way, rows) in enumerate(ways.items()):
        parts += panel(way, rows, LEFT + index * width // 2, top_rate)
    parts.append(text(width / 2, height - 10, f"{gpu}, {report['cores']} cores"))
    head = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>"])


if __name__ == "__main__":
    try:
        print(draw(json.load(sys.stdin)))
    except (ValueError, KeyError) as error:
        sys.exit(f"chart.py: the input is not the benchmark's JSON ({error})")
