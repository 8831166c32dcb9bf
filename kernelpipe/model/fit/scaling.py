"""How a fit's time divides into work that a cluster can share and work that it cannot."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import Timing

# Work is sent to the workers if it would take each of the driver's threads this many nanoseconds.
WORTH_SENDING = 1e8
# What a product on a cluster costs beyond its arithmetic, as measured on a local one: the seconds
# of one round trip and of each task in it, and the bytes a second that reach or leave the driver.
ROUND_TRIP, TASK, BANDWIDTH = 0.016, 0.002, 2e8
# Each row's index goes out, and its value and error come back. Each task gets every column's index
# and coefficient.
ROW_BYTES, COLUMN_BYTES = 24, 16


class Division(NamedTuple):
    """A fit's seconds on the driver, and its products that were long enough to send to workers."""

    serial: float
    products: Sequence[Timing] = ()
    # The seconds in which class pairs ran side by side, beyond those of the longest one.
    pairs: float = 0.0

    @classmethod
    def of(cls, seconds: float, timings: Sequence[Timing], pairs: float) -> Division:
        sent = [
            timing for timing in timings if timing.nanoseconds > WORTH_SENDING * threads.count()
        ]
        return cls(max(0.0, seconds - pairs - sum(each.seconds for each in sent)), sent, pairs)

    @property
    def serial_share(self) -> float:
        shared = self.pairs + sum(product.seconds for product in self.products)
        return self.serial / max(self.serial + shared, 1e-300)

    def seconds_on(self, workers: int, threads_then: int) -> float:
        """Project the time on one-thread workers, for a fit recorded on `threads_then` threads."""
        seconds = self.serial + self.pairs * threads_then / workers
        for product in self.products:
            sent = ROW_BYTES * product.rows + COLUMN_BYTES * product.columns * workers
            seconds += ROUND_TRIP + TASK * workers + sent / BANDWIDTH
            seconds += product.seconds * threads_then / workers
        return seconds
