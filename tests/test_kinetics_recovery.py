"""Simulate from a model, fit it from automatic starts, and get the truth back."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import tgisim as tg
from tgisim.models import KINETICS

TRUTH = {
    "Exponential": {"growth": 0.002, "kill": 0.004},
    "Stein": {"growth": 0.002, "kill": 0.012},
    "SteinFojo": {"growth": 0.003, "kill": 0.02, "fraction": 0.7},
    "STGI": {"growth": 0.003, "kill": 0.012, "decay": 0.01},
    "Wang": {"growth": 0.1, "kill": 0.012},
    "Logistic": {"growth": 0.012, "kill": 0.005, "capacity": 200},
    "Gompertz": {"growth": 0.006, "kill": 0.004, "capacity": 200},
    "DelayedKill": {"growth": 0.01, "kill": 0.0004, "delay": 60},
    "DelayedTwoCompartment": {"growth": 0.003, "kill": 0.02, "fraction": 0.7, "delay": 50},
    "Simeoni": {"growth": 0.01, "linear_growth": 0.5, "kill": 0.02, "transit": 0.04},
}
SCANS = tg.Scans(every=30)
ERROR = tg.ResidualError(additive=1, proportional=0.04)


def unknown(model, *kept):
    """The same model without its numbers."""
    return model.with_values(
        {name: "auto" for name, value in model.values.items() if value and name not in kept}
    )


def recover(model, design, *fixed, **options):
    data = tg.simulate(model, design, replicates=1, keep_patients=True).trial(0)
    fit = tg.fit(unknown(model, *fixed).fix(*fixed), data, **options)
    z = (fit.estimates - pd.Series(model.values)) / fit.se
    assert fit.converged and not fit.unidentified and not fit.boundary, fit
    assert z.abs().max() < 3.5, z
    return fit


@pytest.mark.parametrize("kind", dict.fromkeys(KINETICS.values()))
def test_every_kinetics_class_is_recovered(kind):
    truth = {"baseline": 60, **TRUTH[kind.__name__]}
    varying = ("baseline", "kill")
    parameters = {
        name: tg.Parameter(x, sd=0.3 if name in varying else None) for name, x in truth.items()
    }
    model = tg.Model(kind(), parameters, error=ERROR, time_unit="day")
    # Under constant treatment these models show only a net rate, so the growth rate must be known.
    fixed = {
        "Exponential": ["growth"],
        "Logistic": ["capacity"],
        "Gompertz": ["capacity"],
        "Simeoni": ["growth", "linear_growth"],
    }.get(kind.__name__, [])
    design = tg.Design(patients=64, scans=tg.Scans(every=40), follow_up=440)
    # The Hessian of four states would take as long as the rest of these fits together.
    recover(model, design, *fixed, standard_errors="scores" if "transit" in truth else "auto")


class Resistance(tg.AbstractKinetics):
    """Sensitive cells are killed or turn resistant."""

    parameters: ClassVar = {
        "baseline": "size",
        "growth": "rate",
        "kill": "kill rate",
        "switch": "rate",
    }
    stiff: ClassVar = False

    def initial_state(self, params):
        return params["baseline"], jnp.zeros_like(params["baseline"])

    def vector_field(self, time, state, params, exposure):
        switching = params["switch"] * state[0]
        return (params["growth"] - params["kill"] * exposure) * state[0] - switching, params[
            "growth"
        ] * state[1] + switching

    def size(self, state, params):
        return state[0] + state[1]


def test_a_users_class_with_a_late_dose_that_is_reduced(tmp_path):
    parameters = {
        "baseline": tg.Parameter(60, sd=0.4),
        "growth": 0.003,
        "kill": tg.Parameter(2e-4, sd=0.4),
        "switch": 0.002,
    }
    model = tg.Model(
        Resistance(), parameters, error=tg.ResidualError(log=0.1, loq=8), time_unit="day"
    )
    dosing = {"low": tg.Regimen([20], [40]), "high": tg.Regimen([20, 110, 200], [120, 60, 0])}
    fit = recover(
        model,
        tg.Design(patients=120, arms=["low", "high"], dosing=dosing, scans=SCANS, follow_up=400),
    )
    assert (fit.data.scans["size"] == 0).any()
    fit.save(tmp_path)
    with pytest.raises(tg.InputError, match="passing kinetics=Resistance"):
        tg.load_fit(tmp_path)
    assert tg.load_fit(tmp_path, kinetics=Resistance()).predict().equals(fit.predict())


def test_latent_classes_box_cox_and_two_hazards_with_progression():
    parameters = {
        "baseline": tg.Parameter(60, sd=0.5, box_cox=-0.5),
        "growth": 0.002,
        "kill": tg.Parameter(0.015, sd=0.3, classes={"resistant": 0.001}),
    }
    hazards = {
        "death": tg.Hazard("loglogistic", {"shape": 1.6, "scale": 900}, links={"size": 0.008}),
        "dropout": tg.Hazard("exponential", {"rate": 0.001}, links={"progressed": 1.2}),
    }
    model = tg.Model(
        "stein",
        parameters,
        classes={"resistant": 0.35},
        error=ERROR,
        hazards=hazards,
        time_unit="day",
    )
    fit = recover(model, tg.Design(patients=250, scans=tg.Scans(every=60), follow_up=600))
    assert (fit.individuals["class"] == fit.data.patients["class"]).mean() > 0.85
    assert fit.individuals.probability_resistant.mean() == pytest.approx(
        fit.estimates["share_resistant"], abs=0.01
    )


def test_organs_with_a_shared_effect_and_a_correlation_between_them():
    shared = tg.Effect("arm", tg.Value(0.5, shared="treatment"))

    def organ(baseline, kill):
        return {
            "baseline": tg.Parameter(baseline, sd=0.5),
            "growth": 0.002,
            "kill": tg.Parameter(kill, effects=[shared]),
        }

    model = tg.Model(
        "stein",
        organs={"liver": organ(50, 0.005), "lung": organ(30, 0.01)},
        correlations={("baseline_liver", "baseline_lung"): 0.6},
        error={"liver": ERROR, "lung": tg.ResidualError(additive=2)},
        hazards={
            "death": tg.Hazard(
                "exponential", {"rate": 0.001}, links={"size_liver": 0.015, "size_lung": 0.002}
            )
        },
        time_unit="day",
    )
    pool = pd.DataFrame({"liver": [1, 1, 1, 0], "lung": [1, 1, 0, 1]})
    fit = recover(
        model,
        tg.Design(
            patients=240, population=pool, arms=[0, 1], scans=tg.Scans(every=60), follow_up=500
        ),
    )
    assert "treatment" in fit.estimates and fit.se["corr_baseline_liver_baseline_lung"] < 0.1
    assert fit.individuals.baseline_lung.isna().tolist() == (fit.data.patients.lung == 0).tolist()


def test_the_two_stage_route_recovers_a_metrics_effect():
    scale = tg.Parameter(
        500, effects=[tg.Effect("log_growth", -0.7, centre=-6), tg.Effect("ratio", -0.5, centre=1)]
    )
    model = tg.Model(
        "stein",
        {
            "baseline": tg.Parameter(60, sd=0.5),
            "growth": tg.Parameter(0.002, sd=0.6),
            "kill": tg.Parameter(0.012, sd=0.5),
        },
        error=tg.ResidualError(proportional=0.01),
        hazards={"death": tg.Hazard("lognormal", {"sigma": 0.5, "scale": scale})},
        metrics={"log_growth": "log(growth)", "ratio": "size_at(56) / size_at(0)"},
        time_unit="day",
    )
    fit = recover(model, tg.Design(patients=200, scans=SCANS, follow_up=450), route="two-stage")
    own = fit.individuals
    assert own.ratio.tolist() == pytest.approx(
        (np.exp(-56 * own.kill) + np.expm1(56 * own.growth)).tolist()
    )


def test_the_sequential_route_weakens_the_link_that_the_joint_one_finds(joint_fit, synthetic):
    fit = tg.fit(joint_fit.model, synthetic, route="sequential")
    assert fit.converged and fit.route == "sequential"
    # Curves fitted without survival run on unchecked after the last scan.
    assert 0 < fit.estimates["death:size"] < joint_fit.estimates["death:size"]
    own, patients = fit.individuals, synthetic.patients
    nodes, weights = np.polynomial.legendre.leggauss(200)
    roots = np.append((nodes + 1) / 2, 1)[:, None]
    b, g, k, c = own[["baseline", "growth", "kill", "decay"]].to_numpy().T
    end, arm = patients.time.to_numpy(), (patients.arm == "1").to_numpy()
    times = end * roots**2
    sizes = b * np.exp(g * times + k / c * np.expm1(-c * times))

    def log_likelihood(shape, tilt, scale, effect, link):
        shape = shape * np.exp(tilt * arm)
        hazard = (
            shape / scale * (times / scale) ** (shape - 1) * np.exp(effect * arm + link * sizes)
        )
        return (
            np.log(hazard[-1, patients.event]).sum() - (weights @ (hazard * roots * end)[:-1]).sum()
        )

    second = fit.estimates.filter(like="death")
    for step in np.diag(0.5 * fit.se[second.index]):
        assert max(log_likelihood(*(second + sign * step)) for sign in (-1, 1)) < log_likelihood(
            *second
        )
    with pytest.raises(tg.InputError, match="compare only"):
        tg.compare_fits({"joint": joint_fit, "sequential": fit})


def test_levels_go_by_label_also_after_saving(tmp_path):
    sites = np.resize(["a", "b", "c"], 30)
    patients = pd.DataFrame({"id": range(30), "site": sites})
    sizes = np.resize([20, 40, 80], 30) * np.exp(np.repeat([-0.1, 0.1], 15))
    data = tg.read_trial(patients[["id"]].assign(time=0, size=sizes), patients, time_unit="day")
    parameters = {"baseline": tg.Parameter(effects=[tg.Effect("site")]), "growth": 0, "kill": 0}
    tg.fit(tg.Model("exponential", parameters, error=tg.ResidualError(log="auto")), data).save(
        tmp_path
    )

    def baselines(*levels):
        design = tg.Design(
            patients=len(levels),
            population=pd.DataFrame({"site": levels}),
            resample=False,
            follow_up=1,
        )
        return (
            tg.simulate(tg.load_fit(tmp_path), design, replicates=1, keep_patients=True)
            .patients()
            .baseline.tolist()
        )

    assert baselines("c", "a") == pytest.approx([80, 20], rel=2e-3)
    assert baselines("c", "c") == pytest.approx([80, 80], rel=2e-3)
    with pytest.raises(tg.InputError, match="Unknown level of site 'd'"):
        baselines("d")


def test_padding_leaks_into_neither_likelihood_nor_gradient():
    from tgisim.fitting import machine_for
    from tgisim.fitting._marginal import Marginal
    from tgisim.fitting._problem import pose

    organ = {"baseline": 40, "growth": 0.003, "kill": 0.01, "decay": 0.02}
    hazard = tg.Hazard("weibull", {"shape": 0.8, "scale": 500}, links={"size": 0.01})
    model = tg.Model(
        "stgi", organs={"liver": organ, "lung": organ}, error=ERROR, hazards={"death": hazard}
    )
    rows = [
        ("a", 0, 42, "lung"),
        *(("b", t, 40 - t / 30, o) for t in (-14, 40, 80, 120, 160) for o in ("liver", "lung")),
    ]
    patients = pd.DataFrame(
        {"id": ["a", "b"], "time": [30, 200], "event": [1, 1], "liver": [0, 1], "lung": 1}
    )
    data = tg.read_trial(
        pd.DataFrame(rows, columns=["id", "time", "size", "organ"]), patients, time_unit="day"
    )
    values = np.array(list(model.values.values()))

    def by_hand(values):
        own, total = dict(zip(model.values, values, strict=True)), 0.0

        def size(time, organ):
            b, g, k, c = (
                own[f"{name}_{organ}"] for name in ("baseline", "growth", "kill", "decay")
            )
            return b * math.exp(g * time + k / c * math.expm1(-c * max(time, 0)))

        def hazard(time, organs):
            shape, scale = own["death_shape"], own["death_scale"]
            return (
                shape
                / scale
                * (time / scale) ** (shape - 1)
                * math.exp(own["death:size"] * sum(size(time, o) for o in organs))
            )

        for _, time, reading, organ in rows:
            sd = own["error_additive"] + own["error_proportional"] * size(time, organ)
            total += stats.norm.logpdf(reading, size(time, organ), sd)
        for end, organs in ((30, ["lung"]), (200, ["liver", "lung"])):
            total += math.log(hazard(end, organs)) - integrate.quad(hazard, 0, end, (organs,))[0]
        return total

    with machine_for(seed=0, device="cpu", precision="float64", solver=None, threads=1) as machine:
        marginal = Marginal(pose(model, data), machine)
        evaluation = marginal.evaluate(values, marginal.fresh_chunks(1))
    steps = np.diag(values * 1e-5)
    gradient = [
        (by_hand(values + step) - by_hand(values - step)) / (2 * step.sum()) for step in steps
    ]
    assert evaluation.log_likelihood.sum() == pytest.approx(by_hand(values), abs=1e-4)
    assert evaluation.score.sum(axis=1) == pytest.approx(gradient, rel=2e-3)


def adaptive_quadrature(fit, breaks):
    """The joint log-likelihood of a straight line, by Gauss-Hermite nodes on each patient's posterior."""
    v, total = fit.estimates, 0.0
    sds = v[["sd_intercept", "sd_slope"]].to_numpy()
    omega = np.outer(sds, sds) * np.where(np.eye(2), 1, v["corr_intercept_slope"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    grid, weights = (
        np.reshape(np.meshgrid(nodes, nodes), (2, -1)),
        np.outer(weights, weights).ravel() / (2 * np.pi),
    )
    rates, edges = v.filter(like="death_rate").to_numpy(), np.array([0, *breaks, np.inf])
    for name, scans in fit.data.scans.groupby("id"):
        patient = fit.data.patients.loc[name]
        active, basis = patient.arm == "ddI", np.column_stack([np.ones(len(scans)), scans.time])
        mean = np.array([v["intercept"], v["slope"] + active * v["slope:arm"]])
        covariance = basis @ omega @ basis.T + v["error_additive"] ** 2 * np.eye(len(scans))
        total += stats.multivariate_normal(basis @ mean, covariance).logpdf(
            scans["size"].to_numpy()
        )
        gain = omega @ basis.T @ np.linalg.inv(covariance)
        centre = mean + gain @ (scans["size"] - basis @ mean)
        level, trend = v["death:size"] * (
            centre[:, None] + np.linalg.cholesky(omega - gain @ basis @ omega) @ grid
        )
        risks = np.exp(
            active * v["death:arm"] + level + trend * np.minimum(edges, patient.time)[:, None]
        )
        hazard = rates[np.searchsorted(breaks, patient.time)] * risks[-1]
        total += np.log(
            weights @ (hazard**patient.event * np.exp(-rates @ np.diff(risks, axis=0) / trend))
        )
    return total


@pytest.mark.validation
def test_a_users_linear_model_agrees_with_the_reference_fit_of_the_aids_data(public_data):
    rows = pd.read_csv(public_data / "joint_classics" / "aids.csv")
    scans = pd.DataFrame({"id": rows.patient, "time": rows.obstime, "size": rows.CD4**0.5})
    first = rows.drop_duplicates("patient")
    patients = pd.DataFrame(
        {"id": first.patient, "time": first.Time, "event": first.death, "arm": first.drug}
    )
    line = tg.Equations(
        parameters={"intercept": "signed size", "slope": "signed size per time"},
        initial={"size": "intercept"},
        derivatives={"size": "slope"},
    )
    # The reference cuts its baseline hazard just after the sevenths of all follow-up times.
    breaks = np.quantile(patients.time, np.arange(1, 7) / 7) + 1e-4
    model = tg.build_model(
        line,
        hazard="piecewise",
        breaks=breaks,
        effects=["slope:arm", "death:arm"],
        error="additive",
        correlations="full",
    )
    fit = tg.fit(
        model,
        tg.read_trial(scans, patients, time_unit="month", control="ddC"),
        standard_errors="hessian",
    )
    reference = {
        "intercept": (2.5558, 0.0372), "slope": (-0.0423, 0.0046), "slope:arm": (0.0051, 0.0065),
        "death:arm": (0.3511, 0.1537), "death:size": (-1.1016, 0.1180),
    }  # fmt: skip

    assert fit.converged
    # The reference's -2107.6 comes from a fixed 15-point grid. An adaptive one gives the true value.
    assert fit.log_likelihood == pytest.approx(adaptive_quadrature(fit, breaks), abs=0.5)
    assert fit.log_likelihood > -2107.647
    for name, (estimate, error) in reference.items():
        assert fit.estimates[name] == pytest.approx(estimate, abs=1.25 * error), name
        assert fit.se[name] == pytest.approx(error, rel=0.15), name
    spreads = fit.estimates[["sd_intercept", "sd_slope", "error_additive"]]
    assert spreads.tolist() == pytest.approx([0.8660, 0.0388, 0.3754], rel=0.05)


def test_draws_that_the_data_pin_down_hold_still_as_a_correlation_moves():
    """A thin, curved posterior loses its draws if they turn about its mean."""
    from tgisim.fitting._proposal import place

    precision = 1e8 * np.array([[2.0, 1.0], [1.0, 3.0]])
    maps = []
    for correlation in (0.0, 0.7):
        root = np.linalg.cholesky([[1, correlation], [correlation, 1]])
        stretch = place(precision[..., None], np.zeros((2, 1)), root[..., None])[1][..., 0]
        maps.append(root @ stretch)
        posterior = np.linalg.inv(precision + np.linalg.inv(root @ root.T))
        assert 1e8 * maps[-1] @ maps[-1].T == pytest.approx(1e8 * posterior)
    assert 1e4 * maps[0] == pytest.approx(1e4 * maps[1], abs=1e-6)


def test_the_likelihood_of_many_precise_scans_is_laplaces():
    """Each posterior is a hundredth of the prior's width or less, and close to normal."""
    generator, times, sd, error = np.random.default_rng(0), np.arange(0, 450, 10), 0.4, 0.005
    typical = {"baseline": 60, **TRUTH["STGI"]}

    def log_sizes(z):
        b, g, k, c = np.array(list(typical.values())) * np.exp(sd * z)
        return np.log(b) + g * times + k / c * np.expm1(-c * times)

    scans, laplace = [], 0.0
    for patient, z in enumerate(generator.normal(size=(16, 4))):
        logs = log_sizes(z) + generator.normal(0, error, len(times))
        scans.append(pd.DataFrame({"id": patient, "time": times, "size": np.exp(logs)}))
        mode = optimize.least_squares(lambda z, y=logs: np.append((log_sizes(z) - y) / error, z), z)
        laplace -= mode.cost + np.linalg.slogdet(mode.jac.T @ mode.jac)[1] / 2
        laplace -= (logs + np.log(error * math.sqrt(2 * math.pi))).sum()
    parameters = {name: tg.Parameter(x, sd=sd) for name, x in typical.items()}
    model = tg.Model("stgi", parameters, error=tg.ResidualError(log=error))
    model, data = model.fix(*model.values), tg.read_trial(pd.concat(scans), time_unit="day")
    assert tg.fit(model, data).log_likelihood == pytest.approx(laplace, abs=0.5)
    with pytest.warns(tg.ResultWarning, match="never found the random effects of patient"):
        tg.fit(model.with_values({"error_log": 1e-5}), data, stopping=tg.Stopping(max_draws=1024))
