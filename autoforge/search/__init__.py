"""Decides what to try and what has won. Nothing here runs a kernel or writes SQL."""
