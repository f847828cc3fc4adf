def argmax(x):
    return x.argmax(1)


def picks_a_maximum(actual, expected, x):
    if ((actual < 0) | (actual >= x.shape[1])).any():
        return "an index lies outside its row"
    if (x.gather(1, actual[:, None]) != x.gather(1, expected[:, None])).any():
        return "an index is not that of a maximum"
    return None
