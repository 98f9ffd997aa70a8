"""Reparametrised gradient flows of linear models, and their implicit bias.

After Chou, Maly and Stöger, "How to induce regularization in linear models" (arXiv:2308.04921).
This package needs only NumPy and SciPy.
"""

from rhoflow.linear.flows.dynamics import flow, gradient_descent
from rhoflow.linear.flows.trajectory import Trajectory
from rhoflow.linear.limits.limit import limit
from rhoflow.linear.limits.margins import max_margin
from rhoflow.linear.links import Link
from rhoflow.linear.losses import ExponentialLoss, LogisticLoss, Loss, PowerLoss, SquaredLoss
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.maps.custom import Custom, FromRegulariser
from rhoflow.linear.maps.elementary import Identity, Power, Sinh, Tanh
from rhoflow.linear.maps.hadamard import Hadamard, SignedHadamard
from rhoflow.linear.maps.per_coordinate import PerCoordinate
from rhoflow.linear.theorems import (
    g_sinh,
    g_tanh,
    linear_rate_bound,
    lp_bound,
    lp_largest_start,
    lp_minimiser,
    sublinear_rate_bound,
)

__all__ = [
    "Custom",
    "ExponentialLoss",
    "FromRegulariser",
    "Hadamard",
    "Identity",
    "Link",
    "LogisticLoss",
    "Loss",
    "PerCoordinate",
    "Power",
    "PowerLoss",
    "Reparametrisation",
    "SignedHadamard",
    "Sinh",
    "SquaredLoss",
    "Tanh",
    "Trajectory",
    "flow",
    "g_sinh",
    "g_tanh",
    "gradient_descent",
    "limit",
    "linear_rate_bound",
    "lp_bound",
    "lp_largest_start",
    "lp_minimiser",
    "max_margin",
    "sublinear_rate_bound",
]
