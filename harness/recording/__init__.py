"""Records the Triton launches of a user's program, and replays them as the kernels of a task."""
