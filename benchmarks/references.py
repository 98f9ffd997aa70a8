"""Nine bump-network problems on [-1, 1]^d, with R(t) from extrapolated finite volumes.

That of nonlocal-1d is by characteristics, since any mesh gives its pile a width.
"""

from typing import NamedTuple

CONCAVE_1D = "1 - exp(x - 1)"
BIMODAL_1D = "x + sin(5*x - pi/2) + 1.283663"
CONCAVE_2D = "4.962715 - log(exp(2.5127*x - 2.4490*y) + exp(0.0596*x + 1.9908*y))"
START = "exp(-4.5*r**2)"


class Reference(NamedTuple):
    dim: int
    target: str
    delta: float
    tau: float
    risks: dict[float, float]  # by time
    accuracy: float  # of those risks, relative

    def network(self):
        import rhoflow as rf

        box = rf.Box([(-1, 1)] * self.dim)
        return rf.BumpNetwork(box, self.target, delta=self.delta, tau=self.tau)


REFERENCES = {
    "limit-1d-bimodal": Reference(
        1, BIMODAL_1D, 0, 0, {0.1: 0.2023723, 0.5: 0.03330153, 1: 0.01250154, 2: 0.006060881}, 1e-05
    ),
    "limit-1d-viscous": Reference(
        1,
        CONCAVE_1D,
        0,
        0.01,
        {0.1: 0.112507, 0.5: 0.02869434, 1: 0.009613588, 2: 0.002750999, 5: 0.0003044908},
        1e-05,
    ),
    "limit-1d": Reference(
        1,
        CONCAVE_1D,
        0,
        0,
        {0.1: 0.1142565, 0.5: 0.03008902, 1: 0.009441228, 2: 0.002246218, 5: 6.078009e-05},
        1e-05,
    ),
    "limit-2d-viscous": Reference(
        2,
        CONCAVE_2D,
        0,
        0.01,
        {0.5: 0.03283069, 1: 0.01530775, 2: 0.00469069, 5: 0.000651946, 10: 0.0002658615},
        1e-05,
    ),
    "limit-2d": Reference(
        2,
        CONCAVE_2D,
        0,
        0,
        {0.5: 0.03661857, 1: 0.01865807, 2: 0.006621293, 5: 0.0006144045, 10: 9.296713e-05},
        1e-05,
    ),
    "nonlocal-1d-viscous": Reference(
        1,
        CONCAVE_1D,
        0.2,
        0.01,
        {0.1: 0.1486185, 0.5: 0.04607119, 1: 0.02966737, 2: 0.0245492, 5: 0.02311903},
        1e-05,
    ),
    "nonlocal-1d": Reference(
        1,
        CONCAVE_1D,
        0.1,
        0,
        {0.1: 0.132769, 0.5: 0.03709086, 1: 0.01754106, 2: 0.01134767, 5: 0.00952031},
        0.0001,
    ),
    "nonlocal-2d-viscous": Reference(
        2,
        CONCAVE_2D,
        0.2,
        0.01,
        {0.5: 0.04619727, 1: 0.02599257, 2: 0.01663388, 5: 0.01418732, 10: 0.01398849},
        2e-05,
    ),
    "nonlocal-2d": Reference(
        2,
        CONCAVE_2D,
        0.2,
        0,
        {0.5: 0.05016858, 1: 0.02745131, 2: 0.01492536, 5: 0.009805261, 10: 0.009107577},
        0.0002,
    ),
}
