"""The part of `capture` that runs inside the user's program, and so may import torch."""
