"""The old name of submission.py, until its last importer has moved."""

from kernelpipe.runtime.submission import BACKLOG_SECONDS, results_of

__all__ = ["BACKLOG_SECONDS", "results_of"]
