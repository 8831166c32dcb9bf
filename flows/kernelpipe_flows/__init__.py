"""kernelpipe's Prefect flow, and the console script that adds it to the command line."""

import os

# Prefect sends usage data unless these are set before it is imported.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
