"""Varied problems for checking the error estimates: each is (problem, start, saved times)."""

from pathlib import Path

import numpy as np

import rhoflow as rf

MESHES = Path(__file__).parent.parent / "meshes"
LINE, SQUARE, CUBE = (rf.Box([(-1, 1)] * dim) for dim in (1, 2, 3))
DISC = rf.Ball([0, 0], 1)
BELL = "exp(-4.5*r**2)"
Flow, Network = rf.GradientFlow, rf.BumpNetwork

PROBLEMS = {
    "1d narrow bumps": lambda: (
        Network(LINE, "1 - exp(x - 1)", delta=0.05, tau=0.002), BELL, [0.1, 1, 3]
    ),
    "1d shifted box": lambda: (
        Network(rf.Box([(2, 5)]), "2 + sin(3*x)", delta=0.3), "1 + x", [0.3, 1, 4]
    ),
    "1d kinked target": lambda: (Network(LINE, "1.2 - abs(x - 0.3)", delta=0), BELL, [0.2, 1, 3]),
    "1d step target": lambda: (
        Network(LINE, "1 + (x > 0.23)", delta=0.15, tau=0.02), "1", [0.1, 0.5, 2]
    ),
    "1d unprojected": lambda: (
        Network(LINE, "1 - exp(x - 1)", delta=0.2, projection=False), BELL, [0.5, 2, 5]
    ),
    "1d Ornstein-Uhlenbeck": lambda: (
        Flow(rf.Box([(-4, 4)]), rf.Entropy(0.2) + rf.Potential("x**2/2")),
        "exp(-20*(x - 1)**2)", [0.1, 1, 3],
    ),
    "1d double well": lambda: (
        Flow(rf.Box([(-2, 2)]), rf.Entropy(0.1) + rf.Potential("(x**2 - 1)**2 + 0.1*x")),
        "exp(-4*(x - 0.2)**2)", [0.2, 1, 20],
    ),
    "1d porous block": lambda: (Flow(LINE, rf.PorousMedium(3)), "abs(x - 0.1) < 0.27", [0.02, 0.2]),
    "1d swarm": lambda: (
        Flow(rf.Box([(-2, 2)]), rf.Interaction("r**2/2 - log(r)")),
        "1.5*max(1 - 4*x**2, 0)", [0.2, 1, 3],
    ),
    "1d sedimentation": lambda: (
        Flow(rf.Box([(0, 1)]), rf.Entropy(0.005) + rf.Potential("x")), "1", [0.3, 0.8, 2]
    ),
    "1d general kernel": lambda: (
        Flow(LINE, rf.Entropy(0.05) + rf.Interaction("cos(2*x*xp) - x*xp")), "2 + x", [0.2, 1, 4]
    ),
    "2d paraboloid": lambda: (
        Network(SQUARE, "3 - x**2 - y**2", delta=0.2, tau=0.01), BELL, [0.5, 1, 2]
    ),
    "2d oblong": lambda: (
        Network(rf.Box([(0, 2), (0, 1)]), "1 + x*y", delta=0.15, tau=0.03),
        "exp(-3*((x - 0.7)**2 + (y - 0.5)**2))", [0.2, 1, 3],
    ),
    "2d wide bumps": lambda: (
        Network(SQUARE, "2 + sin(2*x)*cos(y)", delta=0.35), BELL, [0.5, 2, 5]
    ),
    "2d disc network": lambda: (
        Network(DISC, "2 + x - y**2", delta=0.25, tau=0.03), BELL, [0.3, 1, 3]
    ),
    "2d disc limit": lambda: (Network(DISC, "1.5 + x*y + x", delta=0), BELL, [0.3, 1, 5]),
    "2d target with vacuum": lambda: (
        Network(SQUARE, "max(0.6 - r**2, 0)", delta=0), "1 + x/2", [0.5, 2]
    ),
    "2d Ornstein-Uhlenbeck": lambda: (
        Flow(rf.Box([(-3, 3)] * 2), rf.Entropy(0.2) + rf.Potential("r**2/2")),
        "exp(-5*((x - 0.8)**2 + y**2))", [0.3, 1, 2],
    ),
    "2d porous spread": lambda: (
        Flow(SQUARE, rf.PorousMedium(2)), "max(0.2 - r**2, 0)", [0.1, 0.5]
    ),
    "2d Keller-Segel": lambda: (
        Flow(rf.Box([(-2, 2)] * 2), rf.Entropy(1) + rf.Interaction("log(r)/(2*pi)")),
        "16*exp(-4*r**2)", [0.02, 0.1],
    ),
    "2d Morse swarm": lambda: (
        Flow(DISC, rf.PorousMedium(2, 0.1) + rf.Entropy(0.01) + rf.Interaction("-exp(-2*r**2)")),
        "1 + x/2", [0.2, 1],
    ),
    "2d shrinking square": lambda: (Flow(SQUARE, rf.Interaction("r**2/8")), "1", [0.5, 1]),
    "2d plate with holes": lambda: (
        Flow(rf.Mesh(MESHES / "plate_with_holes.msh"), rf.Entropy(0.3) + rf.Potential("x + y/2")),
        "1", [0.1, 0.5],
    ),
    "3d limit": lambda: (
        Network(CUBE, "4 - r**2 + x/2", delta=0, tau=0.02), "exp(-2*r**2)", [0.5, 2, 5]
    ),
    "3d heat in a ball": lambda: (
        Flow(rf.Ball([0, 0, 0], 1), rf.Entropy(0.2) + rf.Potential("z/4")), "2 + x", [0.1, 1]
    ),
}  # fmt: skip

# Written after the estimator's safety factors were fixed, and never used to set them.
HELD_OUT = {
    "1d two peaks": lambda: (
        Network(rf.Box([(0, 3)]), "0.2 + exp(-8*(x - 1)**2) + exp(-20*(x - 2.2)**2)", delta=0.12,
                tau=0.005), "1", [0.5, 2, 8]
    ),
    "1d cubic pressure": lambda: (
        Flow(rf.Box([(-2, 2)]), rf.PorousMedium(3, 0.3) + rf.Potential("x**4/4 - x**2/2")),
        "exp(-6*(x + 0.3)**2)", [0.1, 1, 5],
    ),
    "1d opinions": lambda: (
        Flow(rf.Box([(0, 1)]), rf.Entropy(0.002) + rf.Interaction("-0.02*exp(-50*r**2)")),
        "1 + 0.3*sin(9*x)", [1, 5, 20],
    ),
    "1d slow pressure": lambda: (
        Flow(LINE, rf.PorousMedium(1.3, 0.1) + rf.Potential("x/3")), BELL, [0.3, 3]
    ),
    "2d strip": lambda: (
        Network(rf.Box([(-1, 2), (0, 1)]), "3 + x - 2*(y - 0.4)**2", delta=0.2, tau=0.005),
        "exp(-x**2)", [0.5, 3],
    ),
    "2d saddle limit": lambda: (
        Network(SQUARE, "1.5 + x**2 - y**2 + x*y/2", delta=0, tau=0.003), BELL, [0.2, 1, 4]
    ),
    "2d unprojected": lambda: (
        Network(SQUARE, "3 - r**2 + y/2", delta=0.3, projection=False), BELL, [0.5, 2]
    ),
    "2d ring": lambda: (
        Flow(rf.Ball([0, 0], 1.8), rf.Entropy(0.1) + rf.Potential("(r**2 - 1)**2/2")),
        "exp(-4*((x - 0.4)**2 + y**2))", [0.3, 2],
    ),
    "2d repulsion": lambda: (
        Flow(SQUARE, rf.Entropy(0.05) + rf.Interaction("-log(r)/4") + rf.Potential("r**2/2")),
        "exp(-8*(x**2 + 2*y**2))", [0.2, 1],
    ),
    "3d wide bumps": lambda: (
        Network(CUBE, "4 - r**2", delta=0.45, tau=0.05), "exp(-2*r**2)", [0.5, 2]
    ),
}  # fmt: skip

# Held out too, and with exact diagnostics as functions of time.
EXACT = {
    "1d cosine, exact": (
        Flow(rf.Box([(0, 1)]), rf.Entropy(0.1)), "1 + 0.9*cos(pi*x)", [0.1, 1, 3],
        {"mean_x": lambda t: 0.5 - 1.8 / np.pi**2 * np.exp(-0.1 * np.pi**2 * t)},
    ),
    "2d Barenblatt, exact": (
        Flow(rf.Box([(-1.1, 1.3), (-1, 1.2)]), rf.PorousMedium(2)), "max(0.16 - r**2, 0)", [0.1, 1],
        {"variance": lambda t: 0.16 / 3 * (1 + 16 * t) ** 0.5},
    ),
    "2d consensus, exact": (
        Flow(rf.Ball([0, 0], 3), rf.Entropy(0.1) + rf.Interaction("r**2/2")),
        "2/pi*exp(-2*r**2)", [0.2, 1],
        {"variance": lambda t: 0.2 + 0.3 * np.exp(-2 * t)},
    ),
    "3d cosines, exact": (
        Flow(rf.Box([(0, 1)] * 3), rf.Entropy(0.1)),
        "(1 + cos(pi*z)/2)*(2 + cos(2*pi*x))", [0.3, 1],
        {"mean_z": lambda t: 0.5 - np.exp(-0.1 * np.pi**2 * t) / np.pi**2},
    ),
}  # fmt: skip
