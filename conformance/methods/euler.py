"""Euler's method, which is DDIM at η = 0, and its ancestral form, which is DDPM at η = 1 (STEP-1)."""

from ..oracle.arithmetic import Number
from ..oracle.mutations import Mutation
from .first_order import move, renewed
from .method import History, Method

CHURN = {None: "", "churn": "with churn"}
ON_SIGMA = Mutation("a formula for α = 1 is used on flow", conventions={"clock": "sigma"})


def predict(h: History) -> Number:
    return move(h, h[0], h.landing, renewed(h, h[0].level))


EULER = Method("euler", "Euler", "STEP-1", predict, {"renewal": CHURN})
ANCESTRAL = Method(
    "euler_ancestral",
    "Euler ancestral",
    "STEP-1",
    predict,
    {"renewal": {"ancestral": "", "exponential": "as SDE-DPM-Solver++ 1", "rectified": "for rectified flow"}},
    (ON_SIGMA,),
    noisy=True,
    reads=("clipped_epsilon", "eta"),
)
