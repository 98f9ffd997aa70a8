"""Linearly implicit steps with PETSc: Shampine and Reichelt's L-stable W-method of order 2."""

import math
from typing import Any

import numpy as np
from petsc4py import PETSc

from rhoflow.fem.compiling import compiled
from rhoflow.fem.edge_flux import capped_flux, central_flux, net_inflows
from rhoflow.fem.fluxes import Fluxes, State
from rhoflow.model.checks import Array, Indices

OPTIONS_PREFIX = "rhoflow_"
_GAMMA = 1 / (2 + math.sqrt(2))


class LinearSolveFailed(Exception):
    """The step is tried again at a smaller size."""


class RosenbrockStepper:
    """Solves with M − γΔt J. Its local part is assembled, and the convolution applied as it is."""

    order = 2

    def __init__(self, fluxes: Fluxes, options: dict[str, Any]) -> None:
        self._fluxes, space = fluxes, fluxes.space
        self.solves = self.iterations = 0
        sizes = ((space.owned, None),) * 2
        tails, heads = space.global_nodes[space.tails], space.global_nodes[space.heads]
        nodes = space.global_nodes[: space.owned]
        # PETSc skips negative rows: those of other ranks, which have the edge too.
        rows = [
            np.where(space.tails < space.owned, tails, -1),
            np.where(space.heads < space.owned, heads, -1),
        ]
        self._matrix = PETSc.Mat().createAIJ(sizes, comm=space.comm)
        self._matrix.setPreallocationCOO(
            np.concatenate([*rows, nodes]).astype(PETSc.IntType),
            np.concatenate([heads, tails, nodes]).astype(PETSc.IntType),
        )
        self._operator = self._matrix
        if fluxes.energy.couplings:
            self._operator = PETSc.Mat().createPython(sizes, _Product(self), comm=space.comm)
            self._operator.setUp()
        self._right, self._unknown = self._matrix.createVecs()
        self._solver = _linear_solver(fluxes, options)

    def transfers(self, start: State, step: float, stiffness: float) -> Array:
        """The mass that crosses each edge in one step."""
        fluxes = self._fluxes
        self._linearise(start.density, start.potential, _GAMMA * step)
        self._start = fluxes.central(start.density, start.potential)
        rate, self._first = self._solve(self._start)
        middle = start.density + step / 2 * rate
        self._middle = fluxes.central(middle, fluxes.energy.potential(middle))
        self._second = self._first + self._solve(self._middle - self._first)[1]
        return step * self._second

    def defect(self, transfers: Array, start: State, end: State, step: float) -> Array:
        """The local error of `transfers`."""
        bend = (6 + math.sqrt(2)) * (self._second - self._middle) + 2 * (self._first - self._start)
        third = self._solve(self._fluxes.central(end.density, end.potential) - bend)[1]
        # Weighted so that its error stays below the explicit steps', which has the other sign.
        return 4 * (transfers - step / 6 * (self._first + 4 * self._second + third))

    def _linearise(self, density: Array, potential: Array, scale: float) -> None:
        space, energy = self._fluxes.space, self._fluxes.energy
        slopes = _flux_slopes(
            space.tails, space.heads, space.weights, density, potential, energy.tau
        )
        slopes *= scale
        self._by_tail, self._by_head, self._by_drop = slopes
        if energy.pressures:
            floors = 1e-3 * np.maximum(density[space.tails], density[space.heads]) + 1e-100
            self._by_tail += self._by_drop * energy.pressure_slopes(density[space.tails], floors)
            self._by_head -= self._by_drop * energy.pressure_slopes(density[space.heads], floors)
        diagonal = space.volumes + np.bincount(space.tails, self._by_tail, space.size)
        diagonal -= np.bincount(space.heads, self._by_head, space.size)
        entries = np.concatenate([self._by_head, -self._by_tail, diagonal[: space.owned]])
        self._matrix.setValuesCOO(entries)
        self._solver.setOperators(self._operator, self._matrix)

    def _flux_change(self, change: Array) -> Array:
        """γΔt times the change in the flux that a change in the density makes."""
        space, energy = self._fluxes.space, self._fluxes.energy
        flux = self._by_tail * change[space.tails] + self._by_head * change[space.heads]
        if energy.couplings:
            potential = energy.interaction(change)
            flux += self._by_drop * (potential[space.tails] - potential[space.heads])
        return flux

    def _inflows(self, flux: Array) -> Array:
        space = self._fluxes.space
        inflows = np.empty(space.size)
        net_inflows(space.tails, space.heads, flux, inflows)
        return inflows[: space.owned]

    def multiply(self, change: Array) -> Array:
        space = self._fluxes.space
        inflows = self._inflows(self._flux_change(space.extend(change)))
        return space.volumes[: space.owned] * change - inflows

    def _solve(self, flux: Array) -> tuple[Array, Array]:
        """The rate k with (M − γΔt J) k = inflows(flux), and the flux whose inflows are M k."""
        self._right.array[:] = self._inflows(flux)
        self._solver.solve(self._right, self._unknown)
        self.solves += 1
        self.iterations += self._solver.getIterationNumber()
        if (reason := self._solver.getConvergedReason()) < 0:
            names = {code: name for name, code in vars(PETSc.KSP.ConvergedReason).items()}
            raise LinearSolveFailed(f"the linear solver failed with {names.get(reason, reason)}")
        rate = self._fluxes.space.extend(self._unknown.array_r)
        return rate, flux + self._flux_change(rate)

    def close(self) -> None:
        for petsc_object in (
            self._solver,
            self._operator,
            self._matrix,
            self._right,
            self._unknown,
        ):
            petsc_object.destroy()


class _Product:
    def __init__(self, stepper: RosenbrockStepper) -> None:
        self._stepper = stepper

    def mult(self, _: Any, change: Any, result: Any) -> None:
        result.array[:] = self._stepper.multiply(change.array_r)


def _linear_solver(fluxes: Fluxes, options: dict[str, Any]) -> Any:
    space = fluxes.space
    defaults: dict[str, Any] = {"ksp_type": "gmres", "ksp_pc_side": "right", "ksp_rtol": 1e-8}
    defaults["ksp_max_it"] = 100
    if space.dim > 1:
        defaults |= {"pc_type": "hypre", "pc_hypre_boomeramg_coarsen_type": "HMIS"}
        defaults |= {"pc_hypre_boomeramg_interp_type": "ext+i", "pc_hypre_boomeramg_P_max": 4}
        defaults["pc_hypre_boomeramg_no_CF"] = True
    elif space.is_parallel:
        defaults |= {"pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}
    else:
        defaults |= {"pc_type": "lu", "pc_factor_mat_ordering_type": "rcm"}
    database = PETSc.Options(OPTIONS_PREFIX)
    # Options from the command line or PETSC_OPTIONS outrank the defaults.
    added = {key: value for key, value in defaults.items() if not database.hasName(key)} | options
    for key, value in added.items():
        database[key] = value
    solver = PETSc.KSP().create(space.comm)
    solver.setOptionsPrefix(OPTIONS_PREFIX)
    try:
        solver.setFromOptions()
    finally:
        for key in added:
            database.delValue(key)
    return solver


@compiled
def _flux_slopes(
    tails: Indices, heads: Indices, weights: Array, density: Array, potential: Array, tau: float
) -> Array:
    """Each central flux's derivatives by its tail's density, its head's, and its drop."""
    slopes = np.empty((3, len(tails)))
    for edge, weight in enumerate(weights):
        tail, head = density[tails[edge]], density[heads[edge]]
        drop = potential[tails[edge]] - potential[heads[edge]]
        if max(tail, head) < 1e-200:
            tail = head = 1e-200
        nudge = 1e-7 * max(tail, head)
        tilt = math.copysign(1e-7 * (abs(drop) + tau) + 1e-50, drop)
        flux = _signed_flux(weight, tail, head, drop, tau)
        slopes[0, edge] = (_signed_flux(weight, tail + nudge, head, drop, tau) - flux) / nudge
        slopes[1, edge] = (_signed_flux(weight, tail, head + nudge, drop, tau) - flux) / nudge
        slopes[2, edge] = (_signed_flux(weight, tail, head, drop + tilt, tau) - flux) / tilt
    return slopes


@compiled
def _signed_flux(weight: float, tail: float, head: float, drop: float, tau: float) -> float:
    if weight < 0:
        return weight * capped_flux(tail, head, drop, tau)
    return weight * central_flux(tail, head, drop, tau)
