"""How rows are shared out among threads."""

import math

from kernelpipe import threads

# Nanoseconds of work that a thread is given at a time.
SHORTEST_SPAN, LONGEST_SPAN = 4e5, 1e8


def spans(size: int, nanoseconds_each: float, most: int, pieces_each: int = 4) -> list[slice]:
    """Cut `size` rows into slices of whole panels, for the threads to share."""
    count, nanoseconds_each = threads.idle() + 1, max(nanoseconds_each, 1e-3)
    # Several spans per thread even out the load. A span must be long enough to repay handing it
    # over, and short enough that Ctrl-C does not wait.
    length = max(
        size / (pieces_each * count) if count > 1 else size, SHORTEST_SPAN / nanoseconds_each
    )
    length = min(length, LONGEST_SPAN / nanoseconds_each, most)
    pieces = max(1, math.ceil(size / max(length, 64)))
    pieces += -pieces % count if pieces > 1 else 0
    step = max(1, math.ceil(size / pieces / 64)) * 64
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]
