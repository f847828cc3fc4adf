"""Runs, checks and times kernels. It knows tasks, and nothing of the search or the store.

    caller ── client ──► judge (reference, oracle, verdicts) ──► zygote ──fork──► workers (kernels, rivals)

Only `client` runs in the caller's process, and it does not import torch.
"""
