"""Temporary: import these from kernelpipe.metrics."""

from kernelpipe.metrics import *  # noqa: F403
