"""Ranks the operations of a user's program, and drafts tasks for them."""
