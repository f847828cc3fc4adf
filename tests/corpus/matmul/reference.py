def matmul(a, b):
    return (a.float() @ b.float().T).to(a.dtype)
