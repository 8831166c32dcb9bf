"""The dual problem and its solver, which know arrays and the kernel operator and nothing else."""
