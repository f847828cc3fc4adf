"""Writes tasks from functions and from the problem files of benchmarks."""
