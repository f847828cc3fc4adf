"""Turns a run of a user's program into a task, with a workload for each of its heaviest Triton launches."""
