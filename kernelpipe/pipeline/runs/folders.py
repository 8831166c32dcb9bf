"""Temporary: import these from kernelpipe.pipeline.run_folders."""

from kernelpipe.pipeline.run_folders import *  # noqa: F403
