"""Draw calls per CPU second as an SVG bar chart, in colours that suit light and dark pages."""

from html import escape

_TITLES = {"local": "A local tool", "proxied": "A proxied tool"}
_OURS, _OTHERS = "#2f81f7", "#7d8590"
_WIDTH, _BAR_X, _MAX_BAR_WIDTH, _ROW_HEIGHT = 640, 170, 400, 24


def chart(results: dict) -> str:
    shapes, y = [], 0
    for work, title in _TITLES.items():
        rates = _best_rates(results[work]["rows"])
        y += _ROW_HEIGHT
        shapes.append(f'<text y="{y - 6}" font-weight="600">{title}: calls per CPU second</text>')
        for (name, server), rate in rates.items():
            length = max(1, round(rate / max(rates.values()) * _MAX_BAR_WIDTH))
            shapes += [
                f'<g fill="{_OURS if name == "gateway" else _OTHERS}">',
                f'<text x="{_BAR_X - 8}" y="{y + 17}" text-anchor="end">{escape(server)}</text>',
                f'<rect x="{_BAR_X}" y="{y + 4}" width="{length}" height="16" rx="2"/>',
                f'<text x="{_BAR_X + length + 6}" y="{y + 17}">{rate:,.0f}</text></g>',
            ]
            y += _ROW_HEIGHT
        y += _ROW_HEIGHT // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {y}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="14" fill="{_OTHERS}">'
    )
    title = "<title>Calls per CPU second, each server on its cheapest revision</title>"
    return "\n".join([opening, title, *shapes, "</svg>\n"])


def _best_rates(rows: list[dict]) -> dict[tuple[str, str], float]:
    """Return each server's best rate, fastest first. The baselines would dwarf the rest."""
    rates = {}
    for row in sorted(rows, key=lambda row: row["cpu_us"]):
        if row["connections"] > 1 and row["name"] not in ("bare", "nginx"):
            rates.setdefault((row["name"], row["server"]), 1e6 / row["cpu_us"])
    return rates
