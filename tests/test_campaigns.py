"""However a campaign is run, stopped or shared, it gives the same trials."""

import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from conftest import command_line, environment

import tgisim as tg

REPLICATES = 2000
COMMAND = [
    "simulate",
    "imvigor211",
    "--replicates",
    REPLICATES,
    "--seed",
    3,
    "--chunk",
    64,
    "--no-report",
]


def run(**options):
    return tg.load_study("imvigor211").simulate(**{"replicates": REPLICATES, "seed": 3, **options})


@pytest.fixture(scope="module")
def expected():
    return run().to_frame()


def assert_folder_holds(folder, expected):
    written = pd.read_csv(folder / "trials.csv").astype(expected.dtypes)
    pd.testing.assert_frame_equal(written, expected, check_exact=True)
    assert json.loads((folder / "run.json").read_text())["complete"]


def test_shards_merge_into_the_whole(cli, tmp_path, expected):
    for index in (1, 2):
        run(shard=(index, 3), out=tmp_path / "shared").save(tmp_path / "shared")
    assert (
        "Replicates are missing: 1,333 to 1,999"
        in cli("merge", "shared", "--out", "whole", status=2).stderr
    )
    cli(*COMMAND, "--shard", "0/3", "--out", "last")
    cli("merge", "shared", "last", "--out", "whole", "--no-report")
    assert_folder_holds(tmp_path / "whole", expected)
    run(seed=4, replicates=5, out=tmp_path / "other")
    with pytest.raises(tg.InputError, match="not shards of one campaign"):
        tg.merge_campaigns([tmp_path / "whole", tmp_path / "other"], tmp_path / "mixed")


def wait_for_a_new_chunk(chunks, running):
    before = len(list(chunks.glob("*.npz")))
    while len(list(chunks.glob("*.npz"))) == before and running():
        time.sleep(0.005)


def test_a_run_killed_at_random_moments_resumes(cli, tmp_path):
    generator, chunks = random.Random(0), tmp_path / "out" / "chunks"
    arguments = [*COMMAND, "--replicates", 20 * REPLICATES, "--out", tmp_path / "out"]
    # Forking from a server that has imported everything saves most of each start.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tgisim.cli", "tgisim.study"])
    code = (
        f"import os, tgisim.cli; os.environ['TGISIM_CACHE'] = {environment()['TGISIM_CACHE']!r};"
        f"tgisim.cli.run({list(map(str, arguments))!r})"
    )
    for _ in range(20):
        process = context.Process(target=exec, args=(code,))
        process.start()
        wait_for_a_new_chunk(chunks, process.is_alive)
        time.sleep(generator.uniform(0, 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    done = max(int(path.stem.split("-")[-1]) for path in chunks.glob("*.npz"))
    cli(*arguments, "--replicates", done + 100)
    assert_folder_holds(tmp_path / "out", run(replicates=done + 100).to_frame())


def test_ctrl_c_stops_a_run_without_a_traceback_and_keeps_its_chunks(cli, tmp_path, expected):
    # Tests that run in the background ignore the signal, and their children inherit that.
    code = (
        "import signal, tgisim.cli; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "tgisim.cli.main()"
    )
    arguments = map(str, [*COMMAND, "--replicates", 10**7, "--out", tmp_path / "out"])
    command = [sys.executable, "-c", code, *arguments]
    process = subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True)
    wait_for_a_new_chunk(tmp_path / "out" / "chunks", lambda: process.poll() is None)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/chunks/*")}
    cli(*COMMAND, "--out", "out")
    assert kept and kept == {path: path.stat().st_mtime_ns for path in kept}
    assert_folder_holds(tmp_path / "out", expected)


def test_a_folder_keeps_only_the_columns_that_its_results_depend_on(tmp_path, expected):
    study = tg.load_study("imvigor211")
    pool = study.design.population.assign(surname="Confidential", new_lesion_time=1.0)
    trials = tg.simulate(study.model, study.design.replace(population=pool), replicates=5, seed=3)
    trials.save(tmp_path)
    assert not [path for path in tmp_path.rglob("*.*") if b"Confidential" in path.read_bytes()]
    again = tg.load_campaign(tmp_path).trial(1500)
    assert tg.analyse_trial(again, study.design).hazard_ratio == pytest.approx(
        expected.hazard_ratio[1500], rel=1e-5
    )
    # A pool's own outcomes never pass for those of a simulated trial.
    assert {"surname", "new_lesion_time"} & set(trials.trial(0).patients) == {"surname"}


def test_two_runs_can_share_a_folder(tmp_path, expected):
    commands = [command_line(*COMMAND, "--chunk", chunk, "--out", tmp_path) for chunk in (64, 192)]
    processes = [
        subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL)
        for command in commands
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert_folder_holds(tmp_path, expected)


def test_a_truncated_chunk_is_named_and_then_repaired(tmp_path, expected):
    run(out=tmp_path).save(tmp_path)
    chunk = next(tmp_path.glob("chunks/*.npz"))
    chunk.write_bytes(chunk.read_bytes()[:-200])
    with pytest.raises(tg.InputError, match=f"{chunk.name} is damaged. Run the campaign again"):
        tg.load_campaign(tmp_path).summary()
    with pytest.warns(tg.ResultWarning, match=chunk.name):
        run(out=tmp_path).save(tmp_path)
    assert_folder_holds(tmp_path, expected)


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, expected, monkeypatch):
    save, room = np.savez, iter(range(3))

    def until_full(file, **arrays):
        if next(room, None) is None:
            file.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", until_full)
        with pytest.raises(tg.InputError, match="No space left on device"):
            run(out=tmp_path, chunk=64)
    assert len(list((tmp_path / "chunks").iterdir())) == 3
    run(out=tmp_path).save(tmp_path)
    assert_folder_holds(tmp_path, expected)


@pytest.mark.parametrize(
    ("options", "what"),
    [({"seed": 4}, "seed"), ({"scenarios": {"base": {"kill": 0.007}}}, "study"), ({}, "version")],
)
def test_a_folder_with_another_campaign_is_refused_and_untouched(tmp_path, options, what):
    run(replicates=5, out=tmp_path).save(tmp_path)
    if what == "version":
        manifest = tmp_path / "campaign.json"
        manifest.write_text(manifest.read_text().replace(tg.__version__, "0.0.1"))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(tg.InputError, match=f"another {what}"):
        run(replicates=5, out=tmp_path, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_folder_repeats_its_run_and_any_one_replicate(tmp_path, expected):
    run(replicates=100, out=tmp_path).save(tmp_path, format="parquet")
    loaded = tg.load_campaign(tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "trials.parquet"), expected.head(100))
    pd.testing.assert_frame_equal(loaded.to_frame(), expected.head(100))
    again = tg.analyse_trial(loaded.trial(1500), loaded.campaign.scenarios["base"].design)
    assert again.hazard_ratio == pytest.approx(expected.hazard_ratio[1500], rel=1e-5)


def test_several_devices_share_the_work(tmp_path, expected):
    code = (
        "import sys, tgisim as tg; from tgisim.base import runtime;"
        f"tg.load_study('imvigor211').simulate(replicates={REPLICATES}, seed=3, chunk=64).save(sys.argv[1]);"
        "assert len({key[2] for key in runtime._kernels}) == 2"
    )
    devices = environment(XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")
    subprocess.run([sys.executable, "-c", code, tmp_path], env=devices, check=True)
    assert_folder_holds(tmp_path, expected)


def test_a_cluster_that_loses_a_worker_gives_the_same_trials(cli, tmp_path, expected):
    from distributed import Client, LocalCluster

    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "threads_per_worker": 1,
        "local_directory": tmp_path,
    }
    kernels = {"TGISIM_CACHE": environment()["TGISIM_CACHE"]}
    with (
        LocalCluster(n_workers=2, env=kernels, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cli(*COMMAND, "--scheduler", cluster.scheduler_address, "--out", "first")
        victim = next(iter(client.run(os.getpid).values()))

        def kill_once_under_way():
            while not list(tmp_path.glob("second/chunks/*.npz")):
                time.sleep(0.002)
            os.kill(victim, signal.SIGKILL)

        threading.Thread(target=kill_once_under_way, daemon=True).start()
        run(client=client, chunk=64, out=tmp_path / "second").save(tmp_path / "second")
        assert victim not in client.run(os.getpid).values()
    for folder in ("first", "second"):
        assert_folder_holds(tmp_path / folder, expected)
