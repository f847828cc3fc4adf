"""Writes the winners out, in forms that need no autoforge."""
