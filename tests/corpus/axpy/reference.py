def axpy(x, y, alpha):
    return (alpha * x.float() + y.float()).to(x.dtype)
