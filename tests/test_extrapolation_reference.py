"""Extrapolation and reconstruction against SciPy, flexsurv and published trials."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tgisim_kernels.gamma import log_gamma_tail

import tgisim as tg
from tgisim.extrapolation import GROUPS, MODELS, extrapolate, reconstruct
from tgisim.models import FAMILIES

ROOT = Path(__file__).parents[1]
FLEXSURV = pd.read_csv(ROOT / "tests" / "reference" / "extrapolation_flexsurv.csv")
REAL = [curve for curve in FLEXSURV["curve"].unique() if not curve.startswith("example")]
# These programs run once on a few numbers, so optimising them would be most of their cost.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
WITHIN = {
    "exponential": {"weibull", "gompertz", "gamma", "generalized_gamma"},
    **{family: {"generalized_gamma"} for family in ("weibull", "lognormal", "gamma")},
}
PARTS = {f"{p}{a}": (a,) for a in GROUPS["standard"] for p in ("", "cure_")}
PARTS |= {f"mixture_{a}_{b}": (a, b) for a in GROUPS["standard"] for b in GROUPS["standard"]}


def nested(inner, outer):
    order = [
        0 if m in GROUPS["standard"] else 1 if m in GROUPS["cure"] else 2 for m in (inner, outer)
    ]
    return order[0] <= order[1] and any(
        all(a == b or b in WITHIN.get(a, ()) for a, b in zip(PARTS[inner], hosts, strict=False))
        for hosts in (PARTS[outer], PARTS[outer][::-1])
    )


def check_against_flexsurv(table, curve, relative, **options):
    background = {"age": 62, "male": 0.6} if relative else {}
    result = extrapolate(tg.read_patients(table, time_unit="month"), **background, **options)
    reference = FLEXSURV[(FLEXSURV["curve"] == curve) & (FLEXSURV["relative"] == relative)]
    assert len(reference) == 13
    for row in reference.itertuples():
        fit = result.fit(row.model)
        assert fit.solution.converged
        gain = fit.log_likelihood - (row.log_likelihood - row.background)
        assert gain > -0.01 or not row.valid, row.model
        if row.valid and gain > 0.01:
            # flexsurv stopped short. SciPy's own density must confirm the higher value.
            assert row.model == "generalized_gamma"
            scale, sigma, q = fit.parameters.values()
            law = stats.gengamma(q**-2, q / sigma, scale=scale * abs(q) ** (2 * sigma / q))
            time, event = table["time"].to_numpy(), table["event"].to_numpy()
            expected = result.population.hazards(time / 12)[0] / 12 if relative else 0
            terms = np.where(event, law.pdf(time) + expected * law.sf(time), law.sf(time))
            assert np.log(terms).sum() - row.background == pytest.approx(fit.log_likelihood)
    return result, reference


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 2e-4)])
def test_log_gamma_tail_matches_scipy(dtype, tolerance):
    w, q = np.meshgrid(
        np.linspace(-6, 6, 97), [-8, -3, -1, -0.4, -0.11, -0.02, 0.02, 0.09, 0.3, 0.5, 1, 2, 8]
    )
    shape, x = q**-2, np.exp(q * w) / q**2
    survival = np.where(q > 0, special.gammaincc(shape, x), special.gammainc(shape, x))
    with jax.enable_x64(True):
        density, tail = jit(log_gamma_tail)(w.astype(dtype), q.astype(dtype))
    assert tail.dtype == dtype
    seen = survival > (1e-200 if dtype == "float64" else 1e-2)
    np.testing.assert_allclose(
        np.array(tail)[seen], np.log(survival[seen]), rtol=tolerance, atol=tolerance
    )
    expected = stats.gamma.logpdf(x, shape) + np.log(np.abs(q) * x)
    seen &= expected > -1e6
    np.testing.assert_allclose(
        np.array(density)[seen], expected[seen], rtol=tolerance, atol=tolerance
    )


def test_log_gamma_tail_is_normal_at_zero_with_the_edgeworth_slope():
    w = np.linspace(-5, 5, 21)
    with jax.enable_x64(True):
        slope = jax.vmap(jax.value_and_grad(lambda q, w: log_gamma_tail(w, q)[1]))
        tail, derivative = jit(slope)(jnp.zeros(21), w)
    np.testing.assert_allclose(tail, stats.norm.logsf(w), atol=1e-9)
    np.testing.assert_allclose(
        derivative, -(w**2 + 2) / 6 * stats.norm.pdf(w) / stats.norm.sf(w), atol=1e-7
    )


@pytest.mark.parametrize("relative", [False, True])
def test_treatment_effects_and_their_errors_match_flexsurv(relative):
    table = pd.read_csv(ROOT / "examples" / "data" / "patients.csv")
    table["time"] /= 365.25 / 12
    models = ["standard", "spline"]
    check_against_flexsurv(table.drop(columns="arm"), "example", relative, models=models)
    result, reference = check_against_flexsurv(
        table, "example_arm", relative, models=models, treatment_effect=True
    )
    for row in reference[reference["valid"]].itertuples():
        effect = result.fit(row.model).to_frame().iloc[-1]
        assert effect["estimate"] == pytest.approx(row.last, abs=0.02 * row.last_se)
        assert effect["se"] == pytest.approx(row.last_se, rel=0.01)


@pytest.mark.validation
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("curve", REAL)
def test_real_curves_reach_flexsurvs_maxima_and_respect_nesting(public_data, curve, relative):
    if "/" in curve:
        trial, arm = curve.split("/")
        table = pd.read_csv(public_data / "kmdata_ipd" / f"{trial}.csv")
        table = table[table["arm"] == arm]
    else:
        table = pd.read_csv(public_data / "nice_data_cuts" / "ipd.csv")
        table = table[table["curve"] == curve].rename(columns={"status": "event"})
    result, _ = check_against_flexsurv(table, curve, relative)
    assert np.mean([result.fit(model).solution.converged for model in GROUPS["mixture"]]) >= 0.95
    values = {model: result.fit(model).log_likelihood for model in MODELS if model in PARTS}
    below = [
        (a, b) for a in values for b in values if nested(a, b) and values[b] < values[a] - 1e-4
    ]
    assert not below


@pytest.mark.validation
def test_reconstruction_gives_published_hazard_ratios(public_data):
    folder, arms = public_data / "km_curves", ("pbo", "pembro")
    files = [
        {arm: folder / f"keynote189_{arm}_{kind}.csv" for arm in arms} for kind in ("clicks", "NAR")
    ]
    keynote = reconstruct(*files, time_unit="month")
    assert keynote.survival.hazard_ratio == pytest.approx(0.49, abs=0.03)
    one_arm = reconstruct(
        folder / "Checkmate_067_S3A_Nivolumab.csv",
        folder / "Checkmate_067_At_Risk.csv",
        time_unit="month",
    )
    folder = public_data / "bonner_cetuximab"
    curves = {arm: folder / f"lrc_curve_{arm}.csv" for arm in ("radio", "radioplus")}
    cetuximab = reconstruct(curves, folder / "lrc_at_risk.csv", time_unit="month")
    assert cetuximab.survival.hazard_ratio == pytest.approx(0.68, abs=0.06)
    for result in (keynote, one_arm, cetuximab):
        assert (result.at_risk["published"] == result.at_risk["reconstructed"]).all()
        assert result.arms["mean_gap"].max() < 0.006


@pytest.mark.parametrize(
    ("family", "params", "law"),
    [
        (FAMILIES["gamma"], {"shape": 2.5, "rate": 0.4}, stats.gamma(2.5, scale=2.5)),
        (
            FAMILIES["generalized_gamma"],
            {"sigma": 0.5, "scale": 4, "q": 1},
            stats.weibull_min(2, scale=4),
        ),
        (
            FAMILIES["generalized_gamma"],
            {"sigma": 0.5, "scale": 4, "q": 0},
            stats.lognorm(0.5, scale=4),
        ),
    ],
)
def test_gamma_families_in_32_bits_have_the_right_hazards_and_finite_gradients(family, params, law):
    time, params = (
        np.float32([0, 1e-3, 0.5, 4, 9, 16]),
        {name: jnp.float32(x) for name, x in params.items()},
    )

    def total(params):
        log_hazard, cumulative = family().hazards(time, params)
        return (log_hazard - cumulative).sum(), (log_hazard, cumulative)

    gradient, (log_hazard, cumulative) = jit(jax.grad(total, has_aux=True))(params)
    assert cumulative.dtype == np.float32 and np.isfinite(list(gradient.values())).all()
    np.testing.assert_allclose(cumulative, -law.logsf(time), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(
        log_hazard[1:], law.logpdf(time[1:]) - law.logsf(time[1:]), atol=1e-3
    )
