"""Draw ratios as panels of bars on a logarithmic scale, in SVG."""

import math
from collections.abc import Iterator
from xml.sax.saxutils import escape

LABEL_WIDTH, PANEL_WIDTH, NUMBER_WIDTH, ROW_HEIGHT, TOP = 130, 190, 48, 22, 56
WIN, LOSS = "#2a7ab0", "#c8553d"
FONT = 'font-family="sans-serif" font-size="12"'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(left: float, title: str, ratios: list[float]) -> Iterator[str]:
    """Bars grow from the line at 1: to the right for a win, and to the left for a loss."""
    low, high = math.log(min(*ratios, 1)), math.log(max(*ratios, 2))

    def position(ratio: float) -> float:
        return left + (math.log(ratio) - low) / (high - low) * (PANEL_WIDTH - NUMBER_WIDTH)

    yield text(left, TOP - 10, title, 'font-weight="bold"')
    for row, ratio in enumerate(ratios):
        top = TOP + row * ROW_HEIGHT
        start, end = sorted((position(1), position(ratio)))
        colour = WIN if ratio >= 1 else LOSS
        yield f'<rect x="{start:.1f}" y="{top + 3}" width="{end - start:.1f}" height="15" fill="{colour}"/>'
        yield text(end + 4, top + 15, f"{ratio:.3g}")
    yield f'<path d="M{position(1):.1f} {TOP}v{len(ratios) * ROW_HEIGHT}" stroke="#444"/>'


def draw(caption: str, titles: list[str], rows: dict[str, list[float]]) -> str:
    """`rows` has a ratio under each title for each label."""
    width, height = LABEL_WIDTH + len(titles) * PANEL_WIDTH, TOP + len(rows) * ROW_HEIGHT + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 20, caption, 'font-size="14"'),
        *(text(10, TOP + row * ROW_HEIGHT + 15, label) for row, label in enumerate(rows)),
    ]
    for column, title in enumerate(titles):
        parts += panel(LABEL_WIDTH + column * PANEL_WIDTH, title, [ratios[column] for ratios in rows.values()])
    return "\n".join([*parts, "</svg>\n"])
