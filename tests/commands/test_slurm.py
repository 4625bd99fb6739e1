"""nnunet-emf submit against a real SLURM: one node on 127.0.0.1, started and stopped here."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from samples import SCRIPTS, Home, load_json, wait_for

NAME = "Dataset001_Phantom"
SMALL = ("--gpus", 0, "--cpus", 1, "--memory", 2, "--time", "0:10:00", "--partition", "main")
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes={host} Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    programs = [
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in ("munged", "slurmctld", "slurmd")
    ]
    if not all(programs) or os.geteuid() != 0:
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        root, host = Path(folder), socket.gethostname().split(".")[0]
        root.chmod(0o755)
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o600)
        (root / "slurm.conf").write_text(CONFIGURATION.format(root=root, host=host, ports=(free_port(), free_port())))
        patch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        munge = [
            f"--{name}={root}/munge.{name.split('-')[0]}" for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        daemons = [subprocess.Popen([programs[0], "--foreground", *munge])]
        try:
            wait_for((root / "munge.socket").exists, 10)
            daemons += [subprocess.Popen([program, "-D"]) for program in programs[1:]]
            wait_for(lambda: "idle\n" in ask("sinfo", "-h", "-o", "%T"), 40, pause=0.3)
            yield {"SLURM_CONF": root / "slurm.conf"}
        finally:
            ask("scancel", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.fixture
def cluster(lab, slurm, tmp_path):
    """Folders whose names a shell would mangle, and a way to run nnunet-emf with them."""
    home = Home(tmp_path / 'it\'s "my" $HOME `x`')
    shutil.copytree(lab.raw / NAME, home.raw / NAME)
    home.command = lambda *arguments, **options: home.run("nnunet-emf", *arguments, **slurm, **options)
    return home


def wait_until_idle():
    wait_for(lambda: not ask("squeue", "-h"), 600, pause=1)


def shorten_requeue_hold(job):
    """SLURM would hold it for two minutes. In the second of its requeueing, the node would refuse it as killed."""
    wait_for(lambda: "PENDING" in ask("squeue", "-h", "-j", job, "-o", "%T"), pause=0.5)
    ask("scontrol", "update", f"JobId={job}", "StartTime=now+5")


def test_two_folds_with_one_requeued_end_in_a_summary_and_predictions(cluster):
    model = cluster.results / NAME / "PPANTrainer__PPANPlans__2d"
    run = ("submit", 1, "--net", "ppan", "--folds", 0, 1, "--minutes", 0.1, *SMALL)
    predict = ("--predict", cluster.raw / NAME / "imagesTs", cluster.root / "masks", "--shards", 2)
    planned = cluster.command(*run, "--dry-run")
    assert [line.strip() for line in planned.splitlines() if line.startswith(" ")] == [
        "preprocessing",
        *(f"fold_{n}" for n in range(2)),
        "report",
    ]
    assert not ask("squeue", "-h") and not cluster.results.exists()

    cluster.command(*run, *predict)
    assert cluster.command(*run).count("already") == 4
    assert "Stop it before you restart" in cluster.command(*run, "--restart", status=1)
    assert "pending" in cluster.command("status", 1)
    job = load_json(model / "slurm/jobs.json")["fold_0"]
    wait_for((model / "fold_0/checkpoint_latest.pth").exists, 200)
    ask("scancel", "--signal=USR2", job["id"])  # what SLURM sends before a time limit
    shorten_requeue_hold(job["id"])
    wait_until_idle()

    log = Path(job["log"]).read_text()
    assert "Requeued job" in log and "Stopped by SIG" in log and " --c\n" in log
    assert len(load_json(model / "crossval_results_folds_0_1/summary.json")["metric_per_case"]) == 4
    assert load_json(model.parent / "report.json")["models"][0]["unscored_folds"] == dict.fromkeys("234", "not started")
    assert len(list((cluster.root / "masks").glob("*.nii.gz"))) == 4
    assert cluster.command("status", 1).count("finished") == 2
    assert "Everything is finished already" in cluster.command(*run)
    (model / "crossval_results_folds_0_1/postprocessing.json").unlink()
    assert "report" in cluster.command(*run, "--dry-run").split()


def test_the_manuals_script_requeues_one_task_and_leaves_its_sibling_alone(fresh, slurm, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    (tmp_path / "folds.sh").write_text(re.search(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", manual, re.DOTALL)[1])
    this_node = ["--array=0-1", "--gpus=0", "--cpus-per-task=1", "--mem=2G"]
    settings = {"PATH": f"{SCRIPTS}:{os.environ['PATH']}", "nnUNet_emf_minutes": "10", "nnUNet_emf_size": "tiny"}
    command = ["sbatch", "--parsable", *this_node, "folds.sh", "1", "-device", "cpu"]
    array = subprocess.check_output(command, cwd=tmp_path, env=os.environ | fresh.folders | settings, text=True).strip()
    sibling, last = (tmp_path / f"slurm-{array}_{task}.out" for task in (0, 1))
    try:
        wait_for(lambda: all(log.exists() and "Epoch 1/" in log.read_text() for log in (sibling, last)), 300, pause=0.3)
        ask("scancel", "--signal=USR1", f"{array}_1")  # the last task, whose own id is that of the whole array
        shorten_requeue_hold(f"{array}_1")
        wait_for(lambda: last.read_text().count("This split has") == 2, 300, pause=0.3)
        assert "Stopped by SIGUSR1" in last.read_text()
        assert last.read_text().count("Starting a new training") == 1
        assert "Restarts=0" in ask("scontrol", "show", "job", f"{array}_0")
        assert "Stopped by" not in sibling.read_text()
    finally:
        ask("scancel", array)
        wait_until_idle()


def test_a_real_error_fails_once_and_names_its_log(cluster):
    (cluster.raw / NAME / "dataset.json").unlink()
    cluster.command("submit", 1, "--folds", 0, *SMALL)
    wait_until_idle()
    log = Path(load_json(next(cluster.results.glob("*/*/slurm/jobs.json")))["preprocessing"]["log"])
    assert f"preprocessing failed: see {log}" in cluster.command("status", 1)
    assert log.read_text().count("Starting with") == 1


def test_bad_scheduler_options_are_refused(cluster):
    assert "is not the name of a partition" in cluster.command("submit", 1, "--account", "a\nrm x", status=1)
    assert "SLURM refused" in cluster.command("submit", 1, *SMALL, "--partition", "absent", status=1)
