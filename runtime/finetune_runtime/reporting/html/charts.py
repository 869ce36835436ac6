"""The report's curves, as Plotly figures."""

import html
from collections import defaultdict

from finetune_api.base import Json
from finetune_api.reasons import FAULTS, Reason
from finetune_api.status import Attempt
from finetune_runtime.run_folder.metrics import MetricPoint

_LAYOUT = {
    "height": 300,
    "margin": {"l": 56, "r": 16, "t": 44, "b": 44},
    "font": {"family": "system-ui, sans-serif", "color": "#1f2933"},
    "colorway": ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#db2777", "#ca8a04", "#475569"],
    "xaxis": {"title": {"text": "step"}, "showgrid": False, "rangemode": "tozero"},
    "yaxis": {"gridcolor": "#e5e7eb", "zeroline": False},
    "legend": {"orientation": "h", "y": -0.25},
}


def charts_of(histories: dict[str, list[MetricPoint]], attempts: list[Attempt]) -> list[Json]:
    """A chart for the training loss and for each metric, with a line in it for each history."""
    lines: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for name, points in histories.items():
        for point in points:
            if point.loss is not None:
                lines["Training loss"][name][point.step] = point.loss
            for metric, value in (point.validation or {}).items():
                lines[f"Validation {metric}"][name][point.step] = value
    marks = [mark for attempt in attempts if (mark := _mark(attempt))]
    return [
        {
            "data": [_line(name, values) for name, values in named.items()],
            # Plotly reads tags in a title, and a script names its own metrics.
            "layout": _LAYOUT
            | {"title": {"text": html.escape(title, quote=False), "x": 0.02}, "shapes": marks},
        }
        for title, named in lines.items()
    ]


def _line(name: str, values: dict[int, float]) -> Json:
    mode = "lines+markers" if len(values) < 30 else "lines"
    return {"type": "scatter", "name": name, "x": list(values), "y": list(values.values()), "mode": mode}


def _mark(attempt: Attempt) -> Json | None:
    evicted = attempt.reason == Reason.STOPPED
    if attempt.last_step is None or not (evicted or attempt.reason in FAULTS):
        return None
    colour = "#ca8a04" if evicted else "#dc2626"
    text = {"text": "paused" if evicted else "fault", "font": {"size": 11, "color": colour}}
    return {
        "type": "line",
        "x0": attempt.last_step,
        "x1": attempt.last_step,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": colour, "width": 1.5, "dash": "dot"},
        "label": text | {"textposition": "end", "textangle": 0, "yanchor": "bottom"},
    }
