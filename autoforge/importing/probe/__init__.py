"""Runs the source of a task to be, in a process of its own."""
