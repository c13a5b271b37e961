"""A report as one HTML page that needs nothing else: no script, no font, no address."""

import math
from collections.abc import Iterable, Sequence
from html import escape

from weightport.verification.report import FLOAT32_LIMIT, FLOAT64_LIMIT, Difference, Report
from weightport.version import VERSION

_STYLE = """
:root { color-scheme: light dark; --ink: #1f2328; --faint: #59636e; --rule: #d8dee4; --page: #fff;
  --float32: #0969da; --float64: #bc6c00; --passed: #1a7f37; --failed: #cf222e; --inconclusive: #9a6700 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --faint: #9198a1; --rule: #30363d; --page: #0d1117;
  --float32: #58a6ff; --float64: #e3a23c; --passed: #3fb950; --failed: #ff7b72; --inconclusive: #d29922 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 920px; margin: 2.5em auto; padding: 0 1.2em }
header { border-left: 5px solid var(--colour); padding-left: 1em }
h1 { margin: 0; color: var(--colour) } header p { margin: .2em 0 0; white-space: pre-wrap; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin: 2em 0 .5em } summary { cursor: pointer; margin: .5em 0 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3em 1.2em .3em 0; border-top: 1px solid var(--rule) }
th { color: var(--faint); font-weight: 500; white-space: nowrap } td { overflow-wrap: anywhere }
.over td { color: var(--failed) } .faint { color: var(--faint); font-size: .9em }
svg { width: 100%; font-size: 12px } svg text { fill: var(--faint) } .grid { stroke: var(--rule) }
.float32 { color: var(--float32) } .float64 { color: var(--float64) } .first { color: var(--failed) }
svg g polyline, svg g line { stroke: currentColor; fill: none } svg g circle, svg g text { fill: currentColor }
.limit { stroke-dasharray: 5 4 } svg g text { paint-order: stroke; stroke: var(--page); stroke-width: 4px }
"""
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 360, 50, 96, 26, 42


def _plot(report: Report) -> str:
    """Error against depth, on a logarithmic axis. An error of zero sits on its floor, and a NaN on its ceiling."""
    series = {"float32": (report.float32, FLOAT32_LIMIT), "float64": (report.float64, FLOAT64_LIMIT)}
    curves = {name: found.differences for name, (found, _) in series.items() if found}
    depths = {key: i for i, key in enumerate(dict.fromkeys((d.node, d.source) for c in curves.values() for d in c))}
    powers = [math.log10(d.error) for curve in curves.values() for d in curve if 0 < d.error < math.inf]
    low, high = max(math.floor(min([*powers, -8])) - 1, -18), min(math.ceil(max([*powers, -3])), 3)
    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(depth: int) -> float:
        return _LEFT + 10 + (right - _LEFT - 20) * depth / max(len(depths) - 1, 1)

    def y(error: float) -> float:
        power = min(max(math.log10(error), low), high) if error else low
        return floor - (floor - _TOP) * (power - low) / (high - low)

    parts = []
    for power in range(low, high + 1, 2 if high - low > 10 else 1):
        level, label = y(10.0**power), "0" if power == low else f"1e{power}"
        parts.append(f'<line class="grid" x1="{_LEFT}" x2="{right}" y1="{level:.1f}" y2="{level:.1f}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{level + 4:.1f}" text-anchor="end">{label}</text>')
    for depth in range(0, len(depths), max(1, math.ceil(len(depths) / 10))):
        parts.append(f'<text x="{x(depth):.1f}" y="{floor + 18}" text-anchor="middle">{depth + 1}</text>')
    caption = "compared tensors, in order of execution"
    parts.append(f'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{caption}</text>')
    for name, curve in curves.items():
        points = [(x(depths[found.node, found.source]), y(found.error), found) for found in curve]
        level = y(series[name][1])
        parts += [
            f'<g class="{name}"><line class="limit" x1="{_LEFT}" x2="{right}" y1="{level:.1f}" y2="{level:.1f}"/>',
            f'<text x="{right + 8}" y="{level + 4:.1f}">{name} limit</text>',
            f'<polyline points="{" ".join(f"{across:.1f},{up:.1f}" for across, up, _ in points)}"/>',
            *(
                f'<circle cx="{across:.1f}" cy="{up:.1f}" r="{3 if len(points) < 80 else 1.8}">'
                f"<title>{escape(found.names)}: {escape(found.finding)}</title></circle>"
                for across, up, found in points
            ),
            "</g>",
        ]
    if report.divergence:
        layer = report.divergence.layer
        across = x(depths[layer.node, layer.source])
        parts.append(
            f'<g class="first"><line x1="{across:.1f}" x2="{across:.1f}" y1="{_TOP - 6}" y2="{floor}"/>'
            f'<text x="{across:.1f}" y="{_TOP - 12}" text-anchor="{"start" if across < _WIDTH / 2 else "end"}">'
            f"first divergence: {escape(layer.source[:60])}</text></g>"
        )
    legend = " ".join(f'<span class="{name}">● {name}</span>' for name in curves)
    return (
        f'<h2>Error against depth</h2><p class="faint">{legend} · max|source − converted| / max|source|</p>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error against depth">{"".join(parts)}</svg>'
    )


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _labelled(rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{_cells('th', row[:1])}{_cells('td', row[1:])}</tr>" for row in rows)
    return f"<table>{body}</table>"


def _tensors(title: str, differences: Sequence[Difference]) -> str:
    rows = "".join(
        f'<tr class="{"within" if found.agrees else "over"}">'
        + _cells("td", (found.source, found.converted, found.finding.removeprefix("error "), f"{found.limit:.0e}"))
        + "</tr>"
        for found in differences
    )
    table = f"<table><tr>{_cells('th', ('source', 'converted', 'error', 'limit'))}</tr>{rows}</table>"
    return f"<details><summary>{title} ({len(differences)})</summary>{table}</details>" if differences else ""


def render(report: Report) -> str:
    colour = {True: "passed", False: "failed", None: "inconclusive"}[report.passed]
    findings = [*report.findings(), *(("inputs", text) for text in report.inputs), *(("note", n) for n in report.notes)]
    models = [
        (label, "; ".join([party.origin, *party.notes]), party.ran_on)
        for label, party in (("source", report.source), ("converted", report.converted))
    ]
    comparisons = {"float32": report.float32, "float64": report.float64}
    tables = [_tensors(f"In {name}", found.differences) for name, found in comparisons.items() if found]
    if training := report.training:
        tables += [
            _tensors("Gradients", (*training.inputs, *training.gradients)),
            _tensors("Weights after one step of SGD", training.updated),
        ]
    explanation = report.explanation[:1].upper() + report.explanation[1:]
    return "\n".join([
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{report.verdict}: {escape(report.converted.origin)}</title><style>{_STYLE}</style></head><body>",
        f'<header style="--colour: var(--{colour})"><h1>{report.verdict}</h1><p>{escape(explanation)}</p></header>',
        f"<h2>Findings</h2>{_labelled(findings)}" if findings else "",
        _plot(report) if report.float32.layers or report.float32.outputs else "",
        f"<h2>Models, versions and devices</h2>{_labelled(models)}",
        "<h2>Every tensor</h2>" + "".join(tables) if any(tables) else "",
        f'<p class="faint">Written by weightport {VERSION}.</p></body></html>\n',
    ])  # fmt: skip
