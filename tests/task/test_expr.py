import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoforge.task.expr import Expr

ARITHMETIC = st.recursive(
    st.sampled_from(["A", "B", "3", "128"]),
    lambda inner: st.tuples(inner, st.sampled_from(["+", "-", "*", "<", "=="]), inner).map(
        lambda t: "({} {} {})".format(*t)
    ),
    max_leaves=8,
)


@given(ARITHMETIC, st.integers(0, 10**6), st.integers(0, 10**6))
def test_it_agrees_with_python(text, a, b):
    assert Expr.parse(text).value({"A": a, "B": b}) == eval(text, {"A": a, "B": b})


@given(st.text("AB01 +-*/%(),<=.'[]_", max_size=20))
def test_any_text_gives_a_value_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        expr = Expr.parse(text)
        expr.value(dict.fromkeys(expr.names, 2))


@pytest.mark.parametrize(
    ("text", "value"),
    [("cdiv(A, 4)", 3), ("next_power_of_2(A)", 16), ("1 < A <= 9", True), ("2 if A in [9] else 1", 2), ("A / 3", 3)],
)
def test_values(text, value):
    assert Expr.parse(text).value({"A": 9}) == value


def test_text_can_not_be_multiplied_into_gigabytes():
    with pytest.raises(ValueError, match="needs numbers"):
        Expr.parse("'a' * 10**12").value({})
