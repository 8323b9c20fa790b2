import contextlib
import gc
import io
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import tgisim as tg
import tgisim.cli

ROOT = Path(__file__).parents[1]
EXAMPLE_DATA = ROOT / "examples" / "data"
# Compilation is most of the suite's time, and many tests compile the same kernels.
CACHE = ROOT / ".pytest_cache" / "jax"

# With a core each, parallel test workers do not wait on one another's XLA threads.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(os.environ["PYTEST_XDIST_WORKER"][2:]) % len(cores)]})

# As the command does: tracing makes millions of objects that all stay alive.
gc.set_threshold(200_000, 20, 20)
jax.config.update("jax_compilation_cache_dir", str(CACHE))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(scope="session")
def public_data():
    if "TGISIM_DATA" not in os.environ:
        pytest.skip("TGISIM_DATA does not name the folder of public data sets")
    return Path(os.environ["TGISIM_DATA"])


@pytest.fixture(scope="session")
def synthetic():
    return tg.read_trial(EXAMPLE_DATA / "scans.csv", EXAMPLE_DATA / "patients.csv", time_unit="day")


@pytest.fixture(scope="session")
def joint_fit(synthetic):
    effects = ["kill:arm", "decay:arm", "death:arm", "death_shape:arm"]
    return tg.fit(tg.build_model("stgi", hazard="weibull", effects=effects), synthetic)


def command_line(*arguments):
    return [sys.executable, "-m", "tgisim", *map(str, arguments)]


def environment(**extra):
    return {**os.environ, "TGISIM_CACHE": str(CACHE), **extra}


@pytest.fixture
def cli(tmp_path):
    """Runs a command in a scratch folder, and checks its exit status.

    It shares this process's compiled kernels, unless it is given an environment of its own.
    """

    def here(arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.chdir(tmp_path),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            tgisim.cli.run(list(map(str, arguments)))
        return subprocess.CompletedProcess(
            arguments, stop.value.code, out.getvalue(), err.getvalue()
        )

    def run(*arguments, status=0, **env):
        options = {"cwd": tmp_path, "env": environment(**env), "capture_output": True, "text": True}
        done = subprocess.run(command_line(*arguments), **options) if env else here(arguments)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
