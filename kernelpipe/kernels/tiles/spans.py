"""How rows are shared out among threads."""

import math

from kernelpipe import threads

# Nanoseconds of work that a thread is given at a time.
SHORTEST_SPAN, LONGEST_SPAN = 4e5, 1e8


def spans(size: int, nanoseconds_each: float, most: int, pieces_each: int = 4) -> list[slice]:
    """Rows in runs of whole panels, for the threads to share."""
    count, nanoseconds_each = threads.idle() + 1, max(nanoseconds_each, 1e-3)
    # Several per thread even out the load; but none so short that handing it over costs more,
    # nor so long that Ctrl-C has to wait.
    length = max(
        size / (pieces_each * count) if count > 1 else size, SHORTEST_SPAN / nanoseconds_each
    )
    length = min(length, LONGEST_SPAN / nanoseconds_each, most)
    pieces = max(1, math.ceil(size / max(length, 64)))
    pieces += -pieces % count if pieces > 1 else 0
    step = max(1, math.ceil(size / pieces / 64)) * 64
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]
