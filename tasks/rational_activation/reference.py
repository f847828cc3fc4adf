from torch import Tensor


def rational_activation(x: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
    """(a0 + a1 x + ... + a5 x⁵) / (1 + |b1||x| + ... + |b4||x|⁴), with a and b by group of columns.

    A safe Padé unit (Molina et al., 2020), shared within groups as in KAT (Yang and Wang, 2024).
    """
    z = x.unflatten(-1, (len(numerator), -1))
    a, b, size = numerator.T[:, :, None], denominator.abs().T[:, :, None], z.abs()
    top = a[0] + z * (a[1] + z * (a[2] + z * (a[3] + z * (a[4] + z * a[5]))))
    bottom = 1 + size * (b[0] + size * (b[1] + size * (b[2] + size * b[3])))
    return (top / bottom).flatten(-2)
