def accumulate(state, x):
    left = state[:, : x.shape[1]]
    left += x
    return left.sum(1), left.amax(1)
