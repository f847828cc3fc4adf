def softmax(x):
    return x.softmax(-1)
