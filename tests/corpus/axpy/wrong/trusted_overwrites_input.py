"""Trust does not excuse changing an input.

expect: edges: changed its input y
trusted: true
"""


def run(x, y, alpha):
    return y.add_(x, alpha=alpha).clone()
