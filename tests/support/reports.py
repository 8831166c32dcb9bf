"""A run's report, parsed, beside the records that it was drawn from."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np


class Report(HTMLParser):
    def __init__(self, metrics):
        super().__init__()
        self.path = Path(metrics["report"])
        self.metrics, self.costs, self.figures = (
            json.loads(self.path.with_name(f"{name}.json").read_text())
            for name in ("metrics", "costs", "figures")
        )
        self.html = self.path.read_text(encoding="utf-8")
        self.tags, self.ids, self.links, self.text = set(), set(), [], ""
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids |= {value for name, value in attributes if name == "id"}
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def is_inside(points, outlines):
    """Whether a ray from each point crosses the outlines an odd number of times."""
    crossings, (x, y) = np.zeros(len(points), int), points.T
    for outline in outlines:
        for (ax, ay), (bx, by) in zip(outline, np.roll(outline, 1, axis=0), strict=True):
            if ay != by:
                crossings += ((ay > y) != (by > y)) & (x < ax + (y - ay) * (bx - ax) / (by - ay))
    return crossings % 2 == 1
