"""STEP-1 follows from DDPM's eqs 4 and 7. SymPy proves it of the checker's own formulas."""

import numpy as np
import pytest
import sympy

from alphabar.conformance.conventions import DEFAULTS
from alphabar.conformance.methods import METHODS, first_order
from alphabar.conformance.methods.method import History, Past
from alphabar.conformance.oracle import steps
from alphabar.conformance.oracle.processes import Level
from alphabar.conformance.oracle.tables import FORMS, Form, Tables

X, OUTPUT, Z, X0, EPSILON = sympy.symbols("x output z x0 epsilon", real=True)


class Symbolic(Tables):
    """Any step down a table. ᾱ_s and the move's α are written so that SymPy can take every root."""

    def __init__(self, route="x0", **conventions):
        p, q = sympy.symbols("p q", positive=True)
        self._ab_s, self.step = 1 / (1 + p**2), 1 / (1 + q**2)
        self._ab_t = self._ab_s * self.step
        self.form, self.conventions = Form(route, ratio=True), DEFAULTS | conventions
        self.t, self.s = np.array(2), np.array(1)

    def root(self, x):
        return sympy.sqrt(sympy.factor(x))

    std = root

    def number(self, value):
        return sympy.nsimplify(value)

    def level(self, index):
        alpha_bar = self._ab_t if index == self.t else self._ab_s
        return Level(self.root(alpha_bar), self.root(1 - alpha_bar))


@pytest.fixture(autouse=True)
def _on_symbols(monkeypatch):
    """For η in [0, 1] the clip does nothing, as a test below shows. Plain floats serve only the budget."""
    monkeypatch.setattr(first_order, "clip", lambda x, low, high: x)
    monkeypatch.setattr(first_order, "floats", lambda x: 1.0)


def history(k, eta, x=X, output=OUTPUT):
    past = Past(*np.zeros((3, 1), int), np.zeros((1, 0), int))
    return History(k, {"x_t": x, "output": output, "noise": Z}, past, eta)


def assert_same(one, other):
    for each in (X, OUTPUT, Z):  # both are linear in these
        assert sympy.simplify(sympy.factor(one.diff(each)) - sympy.factor(other.diff(each))) == 0
    assert one.subs({X: 0, OUTPUT: 0, Z: 0}) == other.subs({X: 0, OUTPUT: 0, Z: 0}) == 0


def ddpm(k):
    return steps.ddpm_mean(k, X, OUTPUT) + k.std(steps.posterior_variance(k)) * Z


def test_eq_7_is_bayes_rule():
    k, y = Symbolic(), sympy.Symbol("y", real=True)
    exponent = -((X - k.root(k.step) * y) ** 2) / (2 * (1 - k.step))
    exponent -= (y - k.root(k.ab_s) * X0) ** 2 / (2 * (1 - k.ab_s))
    assert sympy.simplify(sympy.diff(exponent, y).subs(y, steps.posterior_mean(k, X0, X))) == 0
    assert sympy.simplify(sympy.diff(exponent, y, 2) + 1 / steps.posterior_variance(k)) == 0


def test_ddim_at_eta_1_is_ddpm():
    assert_same(steps.ddim_step(Symbolic(), X, OUTPUT, Z, 1.0), ddpm(Symbolic()))


@pytest.mark.parametrize("prediction", ["epsilon", "x0"])
@pytest.mark.parametrize("route", sorted({form.route for form in FORMS}))
class TestEachFormOfTheFirstOrderStep:
    def test_euler_is_ddim_at_eta_0(self, route, prediction):
        euler = METHODS["euler"].predict(history(Symbolic(route, prediction=prediction), 0))
        assert_same(euler, steps.ddim_step(Symbolic(prediction=prediction), X, OUTPUT, Z, 0.0))

    def test_euler_ancestral_at_eta_1_is_ddpm(self, route, prediction):
        k = Symbolic(route, prediction=prediction, renewal="ancestral")
        assert_same(METHODS["euler_ancestral"].predict(history(k, 1)), ddpm(Symbolic(prediction=prediction)))


def test_the_ancestral_rule_renews_ddims_variance_at_any_eta():
    k, eta = Symbolic(renewal="ancestral"), sympy.Symbol("eta", positive=True)
    share = first_order.renewed(history(k, eta), k.level(k.t))
    assert sympy.simplify(share * (1 - k.ab_s) - eta**2 * steps.posterior_variance(k)) == 0
    assert sympy.factor(share / eta**2).is_positive
    assert sympy.factor(1 - share / eta**2).is_positive


def test_any_first_order_step_takes_eq_4_to_eq_4():
    k, share = Symbolic(prediction="x0"), 1 / (1 + sympy.Symbol("r", positive=True) ** 2)
    h = history(k, 1, steps.q_sample(k, X0, EPSILON), X0)
    landed = first_order.move(h, h[0], h.landing, share)
    assert sympy.simplify(landed.diff(X0) - k.root(k.ab_s)) == 0
    assert sympy.simplify(landed.diff(EPSILON) ** 2 + landed.diff(Z) ** 2 - (1 - k.ab_s)) == 0
