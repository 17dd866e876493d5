"""CPU per session as an SVG bar chart."""

from collections.abc import Mapping
from html import escape

from lineup import LINEUP, OURS

_WIDTH, _TOP, _ROW = 680, 40, 24
_LEFT, _LONGEST = 250, 380
# An image cannot know the page's background, so these mid-tones show on white and on black.
_TEXT, _OURS, _STORED, _IN_MEMORY = "#767d86", "#2f81f7", "#767d86", "#767d8666"


def bar_chart(cpu_ms: Mapping[str, float]) -> str:
    title = "CPU ms per session under load (lower is better)"
    height = _TOP + _ROW * len(cpu_ms) + 8
    scale = _LONGEST / (max(cpu_ms.values()) or 1)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">',
        f"<title>{title}</title>",
        f'<text x="{_LEFT}" y="22" font-weight="600">{title}</text>',
    ]
    for row, name in enumerate(sorted(cpu_ms, key=cpu_ms.__getitem__)):
        top, length = _TOP + row * _ROW, cpu_ms[name] * scale
        colour = _OURS if name == OURS else _STORED if LINEUP[name].store else _IN_MEMORY
        lines += [
            f'<g fill="{_OURS}" font-weight="600">' if name == OURS else "<g>",
            f'<text x="{_LEFT - 10}" y="{top + 13}" text-anchor="end">{escape(LINEUP[name].label)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.1f}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 6:.1f}" y="{top + 13}">{cpu_ms[name]:.1f}</text>',
            "</g>",
        ]
    return "\n".join([*lines, "</svg>\n"])
