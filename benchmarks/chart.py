"""Speed-ups as an SVG bar chart."""

import math
from collections.abc import Mapping
from html import escape

_ROW, _PARITY, _PER_DOUBLING, _LONGEST = 18, 300, 110, 3  # pixels, and doublings at which a bar is cut off


def chart(speedups: Mapping[str, float]) -> str:
    """Bars start at 1 on a logarithmic axis, so a loss points left."""
    height, width = _ROW * (len(speedups) + 2), _PARITY + _PER_DOUBLING * _LONGEST + 60
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for doubling in range(_LONGEST + 1):
        x = _PARITY + doubling * _PER_DOUBLING
        parts.append(f'<path d="M{x} {_ROW}V{height - 8}" stroke="{"#ddd" if doubling else "#333"}"/>')
        parts.append(f'<text x="{x}" y="13" text-anchor="middle">{2**doubling}×</text>')
    for row, (name, speedup) in enumerate(sorted(speedups.items(), key=lambda item: -item[1]), 1):
        y, length = row * _ROW + 4, round(_PER_DOUBLING * max(-0.8, min(_LONGEST, math.log2(speedup))))
        colour = "#2a6fb0" if speedup >= 1 else "#c8553d"
        parts.append(f'<text x="8" y="{y + 11}">{escape(name)}</text>')
        parts.append(
            f'<rect x="{_PARITY + min(length, 0)}" y="{y}" width="{abs(length)}" height="13" fill="{colour}"/>'
        )
        parts.append(f'<text x="{_PARITY + max(length, 0) + 5}" y="{y + 11}">{speedup:.2f}</text>')
    style = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])
