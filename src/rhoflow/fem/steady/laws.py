"""The local law of a flow, of one species or several."""

from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.graph import Space
from rhoflow.fem.species.scheme import StackedSpace
from rhoflow.fem.steady.balance import LocalLaw
from rhoflow.fem.steady.crossing import CrossLaw
from rhoflow.fem.steady.species import JointLaw, runs_in
from rhoflow.model.couplings import CrossPressure
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import WholeFlow


def law_of(run: Evolution) -> LocalLaw:
    return _law(run.job.flow, run.space, [each.energy for each in runs_in(run)])


def law_on(flow: GradientFlow, space: Space) -> LocalLaw:
    """Collective. For a system, `space` may be stacked already."""
    flows = list(flow.species.values()) if isinstance(flow, WholeFlow) else [flow]
    if isinstance(flow, WholeFlow) and space is space.single:
        space = StackedSpace(space, len(flows))
    return _law(flow, space, [DiscreteEnergy(each, space.single) for each in flows])


def _law(flow: GradientFlow, space: Space, energies: list[DiscreteEnergy]) -> LocalLaw:
    if not isinstance(flow, WholeFlow):
        return LocalLaw(flow, energies[0])
    with flow.company.absent():
        laws = [LocalLaw(energy.flow, energy) for energy in energies]
    is_crossed = any(isinstance(term, CrossPressure) for term in flow.terms)
    return (CrossLaw if is_crossed else JointLaw)(flow, space, laws)
