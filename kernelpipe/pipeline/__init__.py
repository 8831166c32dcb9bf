"""The stages as plain functions: paths and settings in, paths and records out."""

from typing import Any

# A result as JSON: what a command prints, or a run stores.
Record = dict[str, Any]
