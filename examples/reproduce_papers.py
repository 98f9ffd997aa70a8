"""Every figure of both papers, and a table of their claims with the numbers measured here."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from common import late_rate, on_all_cores

Claims = Iterator[tuple[str, str, str, Any]]  # the figure, the claim, the numbers, the verdict
SERIAL = (
    "fits_in_1d", "fit_in_2d", "fit_in_3d", "decay_rate", "neuron_paths", "linear_power_descent",
    "linear_sinh_huber",
)  # fmt: skip


def listed(values: Any) -> str:
    return ", ".join(f"{value:.3g}" for value in np.ravel(values))


def falls(values: Any) -> bool:
    return bool((np.diff(values) < 0).all())


def risk_claims(figures: str, numbers: dict[str, Any]) -> Claims:
    """Numbers in threes are for the three δ, widest first."""
    times, limit, sgd, pde = (numbers[name] for name in ("t", "limit", "sgd", "pde"))
    yield figures, "The risk floor falls with δ", f"risk {listed(sgd[:, -1])}", falls(sgd[:, -1])
    gaps = np.abs(sgd - limit)[:, 1:].max(axis=1)
    yield (
        figures,
        "SGD nears the limit PDE as δ shrinks",
        f"largest gap {listed(gaps)}",
        falls(gaps),
    )
    middle = np.abs(times - 5).argmin()
    rates = -np.diff(np.log(limit))[middle:] / np.diff(times)[middle:]
    yield (
        figures, "The limit's risk decays exponentially",
        f"rate {late_rate(times, limit):.3g}; after t = 5, {rates.min():.3g} to {rates.max():.3g}",
        rates.min() > 0.8 * rates.max(),
    )  # fmt: skip
    early = (times > 0) & (times <= 2)
    misses = np.abs(sgd / pde - 1)[:, early].max(axis=1)
    yield (
        "added", f"SGD follows its δ-PDE in {figures}",
        f"relative gap to t = 2: {listed(misses)}; W₂ at most {listed(numbers['w2'].max(axis=1))}",
        misses.max() < 0.25,
    )  # fmt: skip


def centre_claims(numbers: dict[str, Any]) -> Claims:
    for name, delta in (("chosen", "δ chosen on the hold-out set"), ("fixed", "δ = 0.6")):
        random, at_data, *learned = numbers[name][2000, 200]
        for sgd, error in zip(("projected", "unprojected"), learned, strict=True):
            yield (
                "5", f"Learned centres beat random ones: {sgd}, {delta}",
                f"error {error:.3g}, against {random:.3g} (random) and {at_data:.3g} (data points)",
                error < min(random, at_data),
            )  # fmt: skip
    gains = {size: errors[0] / errors[-1] for size, errors in numbers["fixed"].items()}
    by_samples = [gain for (_, neurons), gain in gains.items() if neurons == 200]
    by_neurons = [gain for (samples, _), gain in gains.items() if samples == 2000]
    for trend, values, verdict in (
        ("grows with n", by_samples, falls(by_samples[::-1])),
        ("is gone at the largest N", by_neurons, by_neurons[-1] < 1.2),
    ):
        claim = f"The gain {trend}: unprojected, δ = 0.6"
        yield "5", claim, f"random / learned: {listed(values)}", verdict


def added_claims(numbers: dict[str, Any]) -> Claims:
    for name, decay in numbers["decay_rate"].items():
        measured = f"rate {decay['rate']:.3g}, against {decay['bound']:.3g}"
        yield "added", f"The risk is below R₀ exp(−2ν₀αt): {name}", measured, decay["share"] <= 1
    cube = numbers["fit_in_3d"]
    gap = np.abs(cube["sgd"] / cube["pde"] - 1).max()
    measured = f"relative gap {gap:.2g}; W₂ at most {cube['w2'].max():.3g}"
    yield "added", "SGD follows its δ-PDE in 3D", measured, gap < 0.25


def linear_claims(numbers: dict[str, Any]) -> Claims:
    for panel, points in numbers["linear_power_descent"].items():
        to_least, to_limit = (
            np.linalg.norm(points["descent"] - points[name]) for name in ("lp_minimiser", "limit")
        )
        yield (
            f"linear 1{panel}", "Descent ends near the least ℓ_p norm",
            f"{to_least:.2g} away, and {to_limit:.2g} from the Bregman projection", to_least < 0.02,
        )  # fmt: skip
    ratios = list(numbers["linear_sinh_huber"].values())
    measured = f"ratio near 0, at its least, and far away: {listed(ratios)}"
    yield (
        "linear 2",
        "g_sinh resembles Huber's function",
        measured,
        np.allclose(ratios, 1, atol=0.3),
    )


def claims(numbers: dict[str, Any]) -> Claims:
    fits, paths = numbers["fits_in_1d"], numbers["neuron_paths"]
    yield from risk_claims("1, 2", fits["concave"])
    first, last, to_pde = paths.values()
    measured = f"W₂ falls from {first:.3g} to {last:.3g}; {to_pde:.3g} to the δ-PDE"
    yield "3", "The neurons end up spread like the target", measured, last < first / 5
    yield from risk_claims("4", numbers["fit_in_2d"])
    yield from centre_claims(numbers["learned_centres"])
    yield from risk_claims("6, 7", fits["bimodal"])
    risks = fits["few_neurons"]["sgd"][:, -1]
    yield "8, 9", "N = 20 gets worse as δ shrinks", f"risk {listed(risks)}", falls(-risks)
    yield from added_claims(numbers)
    yield from linear_claims(numbers)


def run_example(name: str, out: Path, quick: bool) -> Any:
    return import_module(name).main(out, quick)


def main(out: Path, quick: bool = False) -> dict[str, Any]:
    """Each example's numbers, by its name. The table goes to claims.md."""
    run = partial(run_example, out=out, quick=quick)
    numbers = dict(zip(SERIAL, on_all_cores(run, SERIAL, quick), strict=True))
    numbers["learned_centres"] = run("learned_centres")  # it shares out its own trials
    rows = ["| figure | claim | measured | reproduces |", "|---|---|---|---|"] + [
        f"| {figure} | {claim} | {measured} | {'yes' if verdict else '**no**'} |"
        for figure, claim, measured, verdict in claims(numbers)
    ]
    (out / "claims.md").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return numbers


if __name__ == "__main__":
    folder = Path("results/papers")
    print(f"Writing the figures to {folder}. This takes a few minutes.", flush=True)
    main(folder)
    print((folder / "claims.md").read_text(encoding="utf-8"))
