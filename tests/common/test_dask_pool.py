"""Against a real scheduler and two worker processes, all on this machine's loopback."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from distributed import Client
from PIL import Image
from support import seeded_models

from capsteer.annotate.text import ngrams
from capsteer.common import devices, pools
from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.parquet import read_table
from capsteer.common.pools import Cluster
from capsteer.extract.store.index import FeatureStore

DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
SAMPLE = ["--set=scenes.count=48", "--set=features.image_size=96", "--set=features.batch_photos=2"]


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    file = folder / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            command = [DASK, *arguments, *LOOPBACK, f"--scheduler-file={file}"]
            sharing = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}  # both workers' threads share the cores
            sharing["CAPSTEER_FEATURE_CACHE"] = str(folder / "features")
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=sharing, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port=0")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        workers = [
            start("worker", "--no-nanny", "--nthreads=1", f"--local-directory={folder}") for _ in range(2)
        ]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, 200)
        yield SimpleNamespace(address=address, workers=workers, client=client)


def stored(cli, *options):
    features, annotations = (
        Path(cli("path", stage, *options).out.strip()) for stage in ("features", "annotate")
    )
    regions = {image_id: each.features.tobytes() for image_id, each in FeatureStore(features).regions()}
    tables = [read_table(features / "regions.parquet"), read_table(annotations / "annotations.parquet")]
    return regions, [table.to_pylist() for table in tables]


def test_unfit_workers_are_reported_at_the_start(cluster, tmp_path):
    with Cluster(scheduler=cluster.address).open(tmp_path) as pool:
        fit = pool.requirements
        pool.requirements = replace(fit, marker=tmp_path / "elsewhere/marker")
        with pytest.raises(UserError, match=r"(tcp://127.0.0.1:\d+ cannot see the folder \S+elsewhere.*){2}"):
            pool.check()
        pool.requirements = replace(fit, versions=fit.versions | {"capsteer": "0.0.1"})
        with pytest.raises(UserError, match=r"has capsteer \S+ instead of 0\.0\.1"):
            pool.check()
        with pytest.raises(
            UserError, match=r"A worker on .* instead of 0\.0\.1"
        ):  # as for one that joins later
            list(pool.map(abs, [1]))


def test_work_in_flight_is_bounded_and_results_come_in_order(cluster):
    taken = []
    with Cluster(scheduler=cluster.address).open() as pool:
        for done, result in enumerate(pool.map(abs, (taken.append(n) or -n for n in range(20)))):
            assert (result, len(taken)) == (done, min(20, done + 4))


def test_any_tasks_warning_is_shown_once_and_its_other_messages_never(cluster, capsys):
    def talk(number):
        say(f"warning: {number % 2} is a small number.")
        say("working")
        return number

    with Cluster(scheduler=cluster.address).open() as pool:
        assert list(pool.map(talk, range(4))) == [0, 1, 2, 3]
    assert capsys.readouterr().err == "warning: 0 is a small number.\nwarning: 1 is a small number.\n"


def test_a_task_is_retried_and_its_error_reaches_the_user(cluster, tmp_path):
    def fail_at_first(failures):
        tries = tmp_path / str(failures)
        with tries.open("a") as file:
            file.write(".")
        if tries.stat().st_size <= failures:
            raise ValueError("a flaky disk")
        return "done"

    with Cluster(scheduler=cluster.address).open() as pool:
        assert list(pool.map(fail_at_first, [2])) == ["done"]
        with pytest.raises(UserError, match=r"(?s)failed 3 times.*fail_at_first.*ValueError: a flaky disk"):
            list(pool.map(fail_at_first, [3]))


def test_workers_write_and_continue_the_captions_of_one_process(
    cli, cluster, tiny_siglip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    words = [f"w{number}" for number in range(50)]
    seeded_models.write_starter(
        Path("model"), seeded_models.write_smolvlm(tmp_path / "base", words, tiny=True)
    )
    Path("photos").mkdir()
    for number in range(40):
        Image.new("RGB", (20, 10), (6 * number, 99, 255 - 6 * number)).save(f"photos/{number}.png")
    Path("photos/20.png").write_text("no photo")
    Path("requests.csv").write_text("image,prefix\n39.png,Look:\n")
    command = ["caption", "photos", "absent.png", "--model=./model", "--requests=requests.csv", "--no-strict"]
    command += [f"--set=check.weights={tiny_siglip}"]
    alone = cli(*command, "-o", "alone.csv", code=2).err
    rows = Path("alone.csv").read_text().splitlines(keepends=True)
    assert len(rows) == 40
    assert [row.split(",")[0] for row in rows if "Look:" in row] == ["photos/39.png"]

    command += ["-o", "spread.csv", "--scheduler", cluster.address]
    spread = cli(*command, code=2).err
    assert Path("spread.csv").read_text() == "".join(rows)
    assert spread.partition("Captioned")[2] == alone.partition("Captioned")[2] != ""
    Path("spread.csv").write_text("".join(rows[:17]))
    assert "Captioned 23 of 25 photos" in cli(*command, code=2).err
    assert Path("spread.csv").read_text() == "".join(rows)
    assert "writes 1 to 40 words" in cli(*command[:4], "--words=99", *command[-2:], code=2).err


def test_a_killed_worker_changes_no_feature_and_no_annotation(cli, cluster, tmp_path, monkeypatch):
    embedded, spread = (["--work", tmp_path / name, *SAMPLE] for name in ("embedded", "spread"))
    for stage in ("features", "annotate"):
        cli(stage, *embedded)
    monkeypatch.setattr(ngrams, "PART_SIZE", 7)
    cli("annotate", *spread, "--scheduler", cluster.address)

    def kill_one_at_work():
        wait_until(lambda: any(tmp_path.glob("spread/feature-cache/*/*.parquet")))
        wait_until(lambda: all(cluster.client.processing().values()))
        cluster.workers[0].kill()

    killer = threading.Thread(target=kill_one_at_work)
    killer.start()
    cli("features", *spread, "--scheduler", cluster.address)
    killer.join()
    assert len(cluster.client.nthreads()) == 1
    assert stored(cli, *spread) == stored(cli, *embedded)


def test_a_local_cluster_listens_on_loopback_alone_and_loads_once_a_worker():
    environment = dict(os.environ)
    with Cluster(workers=2).open() as pool:
        loads = set(pool.map(lambda _: (os.getpid(), pools.load_once("model", time.time)), range(20)))
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert len(loads) == len(dict(loads)) == 2
    assert not any(map(psutil.pid_exists, dict(loads)))
    assert dict(os.environ) == environment


def test_a_wrong_scheduler_address_is_one_message(cli, project):
    error = cli("tag", *project.options, "--scheduler=nonsense://127.0.0.1:1", code=2).err
    assert "No Dask scheduler answers at nonsense://" in error
    assert "one of the two" in cli("tag", *project.options, "--scheduler=x", "--workers=2", code=2).err


def test_each_worker_claims_another_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index))
    monkeypatch.setattr(devices, "gettempdir", lambda: tmp_path)
    claim = devices.claim_device.__wrapped__  # as in a new process each time
    assert [claim("auto"), claim("cpu"), claim("cuda")] == ["cuda:0", "cpu", "cuda:1"]
    with pytest.raises(UserError, match="all 2 GPUs are taken"):
        claim("auto")
