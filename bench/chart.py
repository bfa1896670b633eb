"""Draws the throughput ratios as an SVG that reads on light and dark pages."""

from __future__ import annotations

import math
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 680, 110, 56, 44, 24
STYLE = (
    "text { font: 13px system-ui, sans-serif; fill: #7d8590 } line { stroke: #7d8590; stroke-opacity: .3 }"
)


def ratio_chart(ratios: dict[str, float]) -> str:
    """Bars start at Triton's rate. The scale is logarithmic, so that a loss is as long as an equal gain."""
    low = math.floor(math.log2(min(*ratios.values(), 1)))
    high = math.ceil(math.log2(max(*ratios.values(), 2)))
    bottom = TOP + ROW * len(ratios)

    def x(ratio: float) -> float:
        return round(LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    parts = [f'<text x="{LEFT}" y="16">Requests a second, as a multiple of Triton\'s</text>']
    for power in range(low, high + 1):
        at = x(2**power)
        parts.append(f'<line x1="{at}" x2="{at}" y1="{TOP - 4}" y2="{bottom}"/>')
        parts.append(f'<text x="{at}" y="{TOP - 9}" text-anchor="middle">{2**power:g}&#215;</text>')
    for index, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y = TOP + ROW * index
        start, end = sorted([x(1), x(ratio)])
        colour = "#2f81f7" if ratio >= 1 else "#db6d28"
        parts.append(f'<text x="{LEFT - 10}" y="{y + 16}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{start}" y="{y + 3}" width="{end - start:.1f}" height="17" fill="{colour}"/>')
        parts.append(f'<text x="{end + 6:.1f}" y="{y + 16}">{ratio:.2f}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 8}" role="img">'
    title = "<title>Despina's throughput over Triton's, for each workload</title>"
    return "\n".join([head, title, f"<style>{STYLE}</style>", *parts, "</svg>\n"])
