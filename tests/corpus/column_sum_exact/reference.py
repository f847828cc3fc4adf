def column_sum(x):
    return x.sum(0)
