"""One steady state on mesh after mesh: carried over, or sought from the start again."""

from dataclasses import dataclass, replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.errors import SolverError
from rhoflow.fem.failures import NoSteadyState
from rhoflow.fem.run.evolution import Evolution, Job
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.species.run import JointRun
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.memory import Memory, carried_over
from rhoflow.fem.steady.meshing import Meshing, column_changes, sizes_of, tails_of
from rhoflow.fem.steady.rest import Rest
from rhoflow.fem.steady.settling import Settling
from rhoflow.fem.steady.species import prefixes, runs_in, shares_of
from rhoflow.fem.stepping.integrator import StepControl
from rhoflow.model.system import WholeFlow

_FIRST_PRECISIONS = 1e-4, 1e-2  # the tightest and the loosest
_RESOLVED = 1e-2  # the share of the mass that a mesh may miss, and still show the peak's height
_FAR = 0.3  # in L¹ over the mass
_TRIES = 3  # meshes in a row on which the density must collapse at about the same time, or stick


@dataclass
class Found:
    """A steady state on one mesh. Its run holds it as the only saved density."""

    run: Evolution
    rest: Rest
    steps: int  # of the flow, to get near
    pushes: Array  # those of `Centre`
    way: Array  # what the mesh failed to resolve of the flow, as `tails_of` gives it
    is_unbounded: bool  # whether the energy has no minimum

    @property
    def has_fronts(self) -> bool:
        return self.rest.state.has_front


def _is_another(carried: Rest, known: Rest, guess: Array) -> bool:
    """Whether Newton's method may have gone from a poor guess to some other steady state."""
    state = carried.state
    if state.law.is_convex:
        return False
    space, mobile = state.space, state.law.mobile(state.density)
    gap = space.integrate(np.abs(shares_of(space, mobile) - shares_of(space, guess)))
    is_far = gap > len(state.law.members) * (_FAR + known.state.blur)
    return (is_far and not carried.is_linear) or carried.unstable_modes != known.unstable_modes


class Seeker:
    """Collective."""

    def __init__(self, job: Job, meshing: Meshing) -> None:
        self._job = replace(job, tolerance=min(job.tolerance, meshing.tightest))
        self._meshing, self._memory = meshing, Memory()
        self._precision = float(np.clip(10 * meshing.tightest, *_FIRST_PRECISIONS))
        if meshing.is_single:
            self._precision = meshing.tightest / 10
        self._lowest_peaks = np.full(len(prefixes(job.flow)), np.inf)

    def _must_run_again(self, found: Found) -> bool:
        return found.rest.remembers and not self._memory.is_within(self._meshing.allowed)

    def inherited(self, found: Found, name: str) -> float:
        """The relative error that the way to a state has left in one of its values."""
        if name.endswith("mass"):
            return 0.0
        return found.rest.doubt + (self._memory.error(name) if found.rest.remembers else 0.0)

    def way_of(self, found: Found) -> Array:
        """What the next mesh must resolve for the flow's sake, as `tails_of` gives it."""
        return found.way * self._must_run_again(found)

    def settled(self, plan: Plan, known: Found | None = None) -> Found:
        """On this mesh, or the first finer one on which the density does not collapse or stick."""
        meshing, collapses, stuck = self._meshing, list[float](), 0
        if known and (self._must_run_again(known) or self._precision > meshing.tightest):
            self._precision /= 4
        plan = plan if known or meshing.is_single else self._fair_to_start(plan)
        while True:
            run, settling = self._begun(plan)
            if rest := self._rest(run, settling, known):
                return self._found(run, settling, rest)
            if not meshing.is_single:
                tails = tails_of(run.space, shares_of(run.space, run.state.density))
                plan = meshing.finer(plan, tails, True)
            is_last = meshing.is_single or plan.nodes > meshing.limit
            if run.ending == "stuck":
                if is_last or (stuck := stuck + 1) >= _TRIES:
                    raise SolverError(
                        "the flow came to a halt at a density that is no steady state: the mesh "
                        "holds it back. Use a smaller h, or solve"
                    )
                continue
            collapses.append(min(settling.collapse.time, run.t))
            is_settled = len(collapses) >= _TRIES and np.ptp(collapses[-2:]) < collapses[-1] / 4
            is_sure = is_settled and settling.collapse.is_unbounded
            if is_sure or is_last:
                doubted = "" if is_sure else ", or gathers in a spot that the mesh cannot resolve"
                raise NoSteadyState(
                    "there is no steady state for this start: the density blows up soon "
                    f"after t = {collapses[-1]:.2g}{doubted}"
                )

    def _begun(self, plan: Plan) -> tuple[Evolution, Settling]:
        job, precision = replace(self._job, journal=Journal()), self._precision
        kind = JointRun if isinstance(job.flow, WholeFlow) else Evolution
        run = kind(job, plan, StepControl(precision), "rest")
        return run, Settling(run, precision, self._doubt_of_start(run), self._meshing.tightest)

    def _fair_to_start(self, plan: Plan) -> Plan:
        """A mesh's own errors could tip a start that is steady but unstable. They are what refining
        takes off its distance from that state."""
        run, settling = self._begun(plan)
        distance = settling.imbalance()
        while distance:
            tails = tails_of(run.space, shares_of(run.space, run.state.density))
            if (finer := self._meshing.finer(plan, tails, True)).nodes > self._meshing.limit:
                break
            run, settling = self._begun(finer)
            if (smaller := settling.imbalance()) > distance / 2:
                break
            plan, distance = finer, smaller
        return plan

    def _doubt_of_start(self, run: Evolution) -> float:
        start = self._job.start
        own = max(each.errors.get("density_error", 0) for each in start.parts or [start])
        unresolved = tails_of(run.space, shares_of(run.space, run.state.density))[0].sum()
        return float(min(unresolved, self._meshing.tightest) + 3 * own)

    def _rest(self, run: Evolution, settling: Settling, known: Found | None) -> Rest | None:
        """The state that is `known` is carried over. If it depends on the way there, the flow runs
        from the start again, until the gap between the two results is small."""
        if not known:
            return settling.settle(run)
        settling.centre.pushes = known.pushes.copy()
        guess, held = carried_over(known.rest, run.space)
        carried = settling.carried(guess, held)
        if not carried or _is_another(carried, known.rest, guess):
            self._memory = Memory()
            return settling.settle(run)
        # The coarser mesh's flow may have drained a well to below this mesh's brim.
        is_drained = carried.unspilt is None and known.rest.unspilt is not None
        if not (is_drained or self._must_run_again(known)):
            return carried
        if (rest := settling.settle(run)) and not rest.is_vague:
            if blur := rest.state.blur:  # whose width must not count as a shift
                alike = settling.carried(guess, settling.law.mobile(rest.state.density))
                rest = alike if alike and alike.state.distance(rest.state.density) < blur else rest
            self._memory.note(self._shifts(run, carried.state, rest.state))
        return rest

    def _shifts(self, run: Evolution, old: Balance, new: Balance) -> dict[str, float]:
        """The relative differences between two states on the run's mesh."""
        flow, columns = self._job.flow, []
        for state in old, new:
            run.rest_at(state.density)
            columns.append([each.columns() for each in runs_in(run)])
        shifts = {"density": new.distance(old.density)}
        for prefix, before, after in zip(prefixes(flow), *columns, strict=True):
            changes, sizes = column_changes(after, before, flow), sizes_of(after, flow, new)
            shifts |= {prefix + name: abs(changes[name] / size)[0] for name, size in sizes.items()}
        return shifts

    def _found(self, run: Evolution, settling: Settling, rest: Rest) -> Found:
        space, is_unbounded = run.space, settling.collapse.is_unbounded
        if is_unbounded:
            self._require_bounded(space, rest.state.density)
        run.rest_at(rest.state.density)
        passed = [shares_of(space, each) for each in settling.way] if rest.remembers else []
        way = tails_of(space, *passed) / len(passed) if passed else np.zeros(1)
        return Found(run, rest, settling.steps, settling.centre.pushes, way, is_unbounded)

    def _require_bounded(self, space: Space, density: Array) -> None:
        """A mesh blunts a singular attraction, and can hold up a smooth spike a few nodes wide.
        Unlike a true state, that keeps growing on meshes which seem to resolve it."""
        shares = shares_of(space, density)
        if tails_of(space, shares)[0].sum() < _RESOLVED:
            peaks = [space.max(own.max(initial=0)) for own in space.split(shares)]
            self._lowest_peaks = np.minimum(self._lowest_peaks, peaks)
            if (peaks > 2 * self._lowest_peaks).any():
                raise NoSteadyState(
                    "there is no steady state for this start: the density blows up, into a spike "
                    "that narrows with every finer mesh"
                )
