"""At least twice as many points each time, in the parcels that the run before stretched or tore."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal, State
from rhoflow.core.parallel import together
from rhoflow.fem.accuracy import comparison, estimates
from rhoflow.fem.accuracy.estimates import Estimate, Scales
from rhoflow.fem.accuracy.ladders import Ladder, Rung
from rhoflow.fem.accuracy.refinement import MAX_NODES
from rhoflow.fem.characteristics.energy import Laws
from rhoflow.fem.characteristics.parcels import Atoms, Parcels, Source
from rhoflow.fem.characteristics.run import CharacteristicRun, PointPlan
from rhoflow.fem.characteristics.shapes import with_rims
from rhoflow.fem.moving.tables import Unsuitable
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.run.observers import Saving
from rhoflow.fem.stepping.integrator import StepControl
from rhoflow.model.terms import Misfit

_ALLOWANCE = {2: 70_000, 3: 300_000}  # at the default tolerance
_FEWEST_RUNS = 3  # so that a contraction has been seen
_IN_TIME = 0.3  # of the tolerance: the error that the second run's steps are to make
_STEPS_BETWEEN_LOOKS = 16
_COMPARED_GRAINS, _BINS = 30_000, 256


class Needs(Observer):
    """`wants` is the largest error that each parcel has made along each of its axes.

    Where the flow parts the mass, a parcel's points go one way or the other as wholes. Two runs may
    well agree on that, so `doubts` has the error to expect from it in a mean, at each saved time.
    """

    def __init__(self, plan: PointPlan) -> None:
        self._shares, self._variance = plan.parcels.moments[0], plan.parcels.source.variances.sum()
        self.wants, self._steps = np.zeros((len(plan.parcels), plan.domain.dim)), 0
        self.doubts: list[float] = []
        self._has_cores = any(kernel.has_core for kernel, _ in plan.laws.kernels)

    def after_step(self, run: Evolution) -> None:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_LOOKS == 0:
            self._look(run, self._variance)

    def after_saving(self, run: Evolution) -> None:
        """The tolerance is relative to the variance at saved times alone."""
        assert isinstance(run, CharacteristicRun)
        self._look(run, estimates.VARIANCE_FLOOR * self._variance)
        self.doubts.append(float(np.linalg.norm(self._shares * run.tears())) / 4)

    def _look(self, run: Evolution, least_variance: float) -> None:
        assert isinstance(run, CharacteristicRun)
        shapes, spread = run.shapes(), np.sqrt(run.variance() + least_variance)
        errors = (shapes.axes**2).sum(axis=2) / spread**2
        if not self._has_cores:  # which want even points, and jostle them
            errors = errors**2 + shapes.misfits / spread / 10
        self.wants = np.maximum(self.wants, self._shares[:, None] * errors)

    def memory(self) -> State:
        return {"wants": self.wants, "looks": self._steps, "doubts": np.array(self.doubts)}

    def restore(self, memory: State) -> None:
        self.wants, self._steps = memory["wants"], int(memory["looks"])
        self.doubts = memory["doubts"].tolist()


def point_plan(job: Job, tolerance: float) -> PointPlan | None:
    """Collective: the first points, if they can follow this flow."""
    if job.start.parts:  # there are several species
        return None
    try:
        with together(job.comm):
            laws = Laws(job.flow)
            laws.look_ahead(job.times)
            source = Source(job.start, job.flow.domain, tolerance)
            parcels = source.whole.refined(None, 50 if laws.kernels else 200)
            parcels = parcels if laws.kernels else with_rims(parcels, 2 * tolerance)
    except Unsuitable:
        return None
    plan = PointPlan(laws, parcels, 0)
    if any(kernel.is_unbounded for kernel, _ in laws.kernels) and not job.recall("points-1-plan"):
        # A pile under such a repulsion takes as many points as nodes, and no mesh can pin it.
        trial = _trial(job, plan, 1e-2)
        if (
            job.comm.bcast(max(map(trial.share_on_walls, range(1, len(trial.rows))), default=0))
            > 0.01
        ):
            return None
    return plan


def _trial(job: Job, plan: PointPlan, steps: float) -> CharacteristicRun:
    """Collective: a run that nobody sees, and that leaves no checkpoint."""
    job = replace(job, journal=Journal(), callback=None)
    run = CharacteristicRun(job, cast(Any, plan), StepControl(steps), "trial")
    run.run([Saving()])
    return run


def mesh_allowance(job: Job, tolerance: float) -> float:
    """Collective: the nodes that linear elements may take before points take over.

    Only bumps that stay inside the domain get any. Their pressure-like spreading keeps a density
    smooth while it pulls points apart, so a mesh is usually the cheaper, unless it needs this many.
    """
    spreads = any(isinstance(term, Misfit) and term.bumps_stay_inside for term in job.flow.terms)
    dim = job.flow.domain.dim
    if not spreads or dim == 1 or job.recall("points-1-plan"):
        return 0
    return min(MAX_NODES[dim], _ALLOWANCE[dim] * max(1e-3 / tolerance, 1) ** (dim / 4))


class CharacteristicLadder(Ladder):
    def __init__(self, job: Job, plan: PointPlan, tolerance: float, steps: float | None) -> None:
        self._job, self._plan, self._tolerance = job, plan, tolerance
        self.most_nodes = 30_000 if plan.laws.kernels else None
        self.first = self._rung(plan, steps or min(max(3 * tolerance, 3e-4), 6e-3))

    def _rung(self, plan: PointPlan, steps: float) -> Rung:
        """A resumed run takes the points that it took before, whatever later times would ask."""
        key = f"points-{plan.level + 1}"
        saved = self._job.recall(f"{key}-plan") or self._job.comm.bcast(_entry(plan, steps))
        atoms = Atoms(*(saved[name] for name in Atoms._fields))
        plan = replace(plan, parcels=Parcels(plan.parcels.source, atoms, saved["homes"]))
        return Rung(cast(Any, plan), float(saved["steps"]), key, CharacteristicRun)

    def begin(self, rung: Rung) -> None:
        self._plan = cast(PointPlan, rung.plan)
        self._job.remember(f"{rung.key}-plan", _entry(self._plan, rung.step_tolerance))

    def watch(self, run: Evolution) -> Observer:
        assert isinstance(run, CharacteristicRun)
        self._run = run
        return Needs(run.plan)

    def record(self, rung: Rung, watcher: Needs) -> dict[str, Any]:
        return {"missing_modes": float(watcher.wants.sum())}

    def gaps(self, coarser: Evolution, run: Evolution, count: int) -> list[float]:
        """As for a mesh, it is the largest W₁ between their shadows."""
        assert isinstance(coarser, CharacteristicRun)
        assert isinstance(run, CharacteristicRun)
        domain, gaps = self._plan.domain, []
        for index in range(count):
            one, other = (each.cloud(index, _COMPARED_GRAINS) for each in (coarser, run))
            points, masses = np.r_[one.points, other.points], np.r_[one.weights, -other.weights]
            points = domain.periods.bent(points.clip(*domain.bounds.T))
            shadows = comparison.directions(points.shape[1], domain.periods) @ points.T
            gaps.append(max(_distance_on_line(places, masses) for places in shadows))
        return self._job.comm.bcast(gaps)

    def estimate(self, meshes: list[dict[str, Any]], watcher: Needs, scales: Scales) -> Estimate:
        found, self._scales = estimates.by_contraction(meshes, scales), scales
        columns = {name: found.diagnostics[name] for name in found.relative if name != "density"}
        if columns:
            found.diagnostics["density_error"] += [
                *map(self._run.blur, range(len(columns["mass"])))
            ]
            sizes = dict(zip(columns, scales.of(columns), strict=True))
            doubts = np.array(watcher.doubts)[: len(columns["mass"])] / np.sqrt(sizes["variance"])
            for name in columns.keys() - {"mass"}:
                found.relative[name] = np.maximum(found.relative[name], doubts)
                errors = found.diagnostics[f"{name}_error"]
                found.diagnostics[f"{name}_error"] = np.maximum(errors, doubts * sizes[name])
        return found

    def after(
        self, rung: Rung, watcher: Needs, meshes: list[dict[str, Any]], change: float | None
    ) -> Rung:
        plan, steps = self._plan, rung.step_tolerance
        growth = 1.9 if plan.laws.kernels else 0.95 * 2 ** (plan.domain.dim / 2)
        with together(self._job.comm):
            parcels = plan.parcels.refined(watcher.wants, growth * len(plan.parcels))
        if not plan.level:
            self._in_time = self._error_in_time(steps)
            shortening = float(np.clip(self._in_time / _IN_TIME, 3, 1e4))
        else:  # steps that are short enough only have to change enough to show their error
            at_worst = self._in_time * np.sqrt(steps / self.first.step_tolerance)
            shortening = 3 if steps > self._tolerance / 2 or at_worst > _IN_TIME else 2
        return self._rung(PointPlan(plan.laws, parcels, plan.level + 1), steps / shortening)

    def _error_in_time(self, steps: float) -> float:
        """Of the latest run, over the tolerance, from a trial with steps twice as long.

        It may be next to nothing, or be made large by a long way that ends in a narrow cluster.
        """
        job = self._run.job
        trial = _trial(job, self._plan, 4 * steps)
        if trial.ending != "done":
            return 0.0
        own, other = self._run.columns(), trial.columns()
        own = {name: row for name, row in own.items() if name not in estimates.NOT_GOVERNED}
        changes = np.array([row - other[name] for name, row in own.items()])
        means = [list(own).index(f"mean_{axis}") for axis in "xyz"[: job.flow.domain.dim]]
        changes[means] = job.flow.domain.periods.shortest(changes[means].T).T
        return float(np.abs(changes / self._scales.of(own)).max()) / 3 / self._tolerance

    def may_end_at(self, rung: Rung) -> bool:
        runs = self._plan.level + 1
        return runs >= _FEWEST_RUNS and not self._job.recall(f"points-{runs + 1}-plan")


def _entry(plan: PointPlan, steps: float) -> State:
    return plan.parcels.atoms._asdict() | {"homes": plan.parcels.homes, "steps": steps}


def _distance_on_line(places: Array, masses: Array) -> float:
    """W₁ between the positive masses and the negative ones, each shared by two bins."""
    width = np.ptp(places) / _BINS + 1e-300
    beyond, bins = np.modf((places - places.min()) / width)
    whole, moved = (np.bincount(bins.astype(int), each) for each in (masses, masses * beyond))
    return float(width * np.abs(whole.cumsum() - moved).sum())
