"""A whole run as plain functions on threads, without Prefect's slow start."""

from kernelpipe.pipeline.runs import results, run
from kernelpipe.settings import Settings


def evaluated(**settings):
    """The arguments of the last stage."""
    job = run.ingest(Settings(**settings), None)
    stored = run.gram(job, None)
    start = run.nystrom(job, stored, None)
    metrics = results.evaluate(job, stored, start, run.refine(job, stored, start, None))
    return job, metrics, results.costs(job), {"ingest": 0.5, "refine": 1.0}


def run_stages(**settings):
    return results.report(*evaluated(**settings))
