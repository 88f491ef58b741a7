"""`device: tpu` on a stand-in for libtpu, which computes on the CPU. No test loads the real one."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from support import policies
from support.meshes import Host, assert_same_curve, assert_same_weights
from support.outside import unavailable
from support.program import HONE, hone, refusal
from support.runs import Run, contents
from support.servers import fake, free_ports

STAND_INS = Path(HONE).parents[1] / "tests/stand-in"


@pytest.fixture
def tpu(xla):
    return xla | {
        "PYTHONPATH": str(STAND_INS),
        "TPU_LIBRARY_PATH": "",
        "HONE_PJRT_PLUGIN": "",
        "STAND_IN_PLUGIN": xla["HONE_PJRT_PLUGIN"],
    }


@pytest.fixture
def with_chips(tmp_path):
    """Gives the words before a command that is to find so many TPU chips on its PCI bus."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        unavailable("needs mount namespaces")

    def words(count, device_id="0x006f"):
        cards = {f"0000:00:0{4 + i}.0": device_id for i in range(count)}
        cards |= {"0000:00:04.1": device_id, "0000:00:01.0": "0x0042"}  # A network card.
        for address, device in cards.items():
            folder = tmp_path / "bus/pci/devices" / address
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "class").write_text("0xff0000\n")  # Gloo reads it.
            (folder / "vendor").write_text("0x1ae0\n")
            (folder / "device").write_text(device + "\n")
        script = 'mount --bind "$0" /sys/bus && exec "$@"'
        return ["unshare", "-rm", "sh", "-c", script, tmp_path / "bus"]

    return words


def pod(index, hosts, slices=1):
    """The variables that GKE gives a host, and the same for the stand-in."""
    each = hosts // slices
    variables = {"STAND_IN_HOST": index, "STAND_IN_HOSTS": hosts, "STAND_IN_SLICES": slices}
    variables |= {"TPU_WORKER_HOSTNAMES": ",".join(["127.0.0.1"] * each)}
    variables |= {"TPU_WORKER_ID": index % each}
    if slices > 1:
        variables |= {"MEGASCALE_NUM_SLICES": slices, "MEGASCALE_SLICE_ID": index // each}
        variables |= {"MEGASCALE_COORDINATOR_ADDRESS": "127.0.0.1:8080"}
    return {name: str(value) for name, value in variables.items()}


@contextlib.contextmanager
def two_hosts(run, tpu, *overrides, slices=1):
    tpu = tpu | {"MASTER_PORT": free_ports(1)[0]}
    with (
        Host(run, "device=tpu", *overrides, env=tpu | pod(0, 2, slices)) as first,
        Host(run, "device=tpu", *overrides, env=tpu | pod(1, 2, slices)) as second,
    ):
        yield first, second


def train_on_two_hosts(run, tpu, *overrides, slices=1):
    with two_hosts(run, tpu, *overrides, slices=slices) as (first, second):
        run.stderr = first.end(0)
        assert second.end(0) == ""
    return run


def test_two_hosts_train_save_and_resume_after_one_is_killed(tpu, tmp_path):
    def make_run(name):
        return Run(
            tmp_path,
            name,
            data={"eval_fraction": 0.2},
            train={"steps": 12, "eval_every": 4},
            checkpoint={"every": 3},
            callbacks=["norms", {"name": "keep_best"}],
            sparsity={"algorithm": "gmp", "level": 0.3},
        )

    mesh = "mesh={fsdp: 2, tp: 2}"
    whole = train_on_two_hosts(make_run("whole"), tpu, mesh)
    on_cpu = make_run("cpu").train()
    assert_same_curve(whole, on_cpu)
    assert_same_weights(whole.path / "best", on_cpu.path / "best", 1e-3)
    assert len(list(whole.path.glob("checkpoints/step-*12/optimizer*"))) == 2

    killed = make_run("killed")
    with two_hosts(killed, tpu, mesh) as (first, second):
        first.reach_step(5)
        os.kill(second.ranks()[0], signal.SIGKILL)
        assert "rank 1" in first.end(1)
    train_on_two_hosts(killed, tpu, mesh)
    assert "resuming from step" in killed.stderr
    assert killed.curve() == whole.curve()
    assert contents(killed.final) == contents(whole.final)


def test_two_slices_sample_and_take_dp_across(tpu, policy, tmp_path):
    sections = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 3}}
    sections |= {"model": {"lora": {"rank": 4}}, "grpo": {"top_k": 50, "top_p": 0.9}}
    runs = [policies.grpo_run(tmp_path, policy, name=name, **sections) for name in ("tpu", "cpu")]
    train_on_two_hosts(runs[0], tpu, slices=2)
    assert "{dp: 2, fsdp: 2, tp: 1}" in runs[0].stderr
    assert_same_curve(runs[0], runs[1].train())
    assert policies.completions(runs[0]) == policies.completions(runs[1])


def test_auto_takes_the_chips_and_a_tpu_vm_finds_its_hosts(tpu, with_chips, tmp_path):
    def metadata(number):
        def answer(request):
            assert request.headers["Metadata-Flavor"] == "Google"
            values = {"worker-network-endpoints": "w-0:0:127.0.0.1,w-1:1:127.0.0.2"}
            values |= {"agent-worker-number": str(number), "tpu-env": "TYPE: 'V6E'\n"}
            return 200, values[request.path.rpartition("/attributes/")[2]].encode()

        return fake(answer)

    def start(number, server):
        own = {"STAND_IN_HOSTS": 2, "STAND_IN_HOST": number, "MASTER_PORT": port}
        own |= {"GCE_METADATA_HOST": server.removeprefix("http://")}
        return Host(run, "train.precision=auto", env=tpu | own, prefix=with_chips(2))

    run, port = Run(tmp_path, train={"steps": 3}), free_ports(1)[0]
    with metadata(0) as a, metadata(1) as b, start(0, a) as first, start(1, b) as second:
        assert re.search("bf16, .* XLA on 4 .* {dp: 1, fsdp: 4, tp: 1}", first.end(0))
        second.end(0)
    assert_same_curve(run, Run(tmp_path, "cpu", train={"steps": 3}).train(), tolerance=0.02)


def output_of(words, *arguments, env):
    options = {"capture_output": True, "text": True, "check": True}
    return subprocess.run([*words, HONE, *arguments], env=os.environ | env, **options).stdout


@pytest.mark.parametrize(
    ("words", "hosts", "slices", "mesh", "rows"),
    [
        ("maxtext per_device_batch_size=2 ici_tensor_parallelism=2", 8, 2, (2, 8, 2), 64),
        ("maxtext per_device_batch_size=1 remat_policy=none", 2, 1, (1, 8, 1), 8),
        ("pax --exp=tasks.lm.params.lm_cloud.LmCloudSpmd2BLimitSteps", 1, 1, (1, 4, 1), 32),
        ("tunix peft_main base_config.yaml batch_size=6", 1, 1, (1, 2, 2), 6),
    ],
)
def test_a_dialect_keeps_its_mesh_and_batch(words, hosts, slices, mesh, rows, with_chips):
    extra = ["run_name=a", "dataset_type=synthetic"] if words.startswith("maxtext") else []
    text = output_of(with_chips(4), "convert", *words.split(), *extra, env=pod(0, hosts, slices))
    config = yaml.safe_load(text)
    assert "is replaced" not in text
    assert tuple(config["mesh"][axis] for axis in ("dp", "fsdp", "tp")) == mesh
    assert config["data"]["batch_size"] == rows
    assert "remat" not in config["train"]


def test_the_chips_are_listed_and_planned_for(with_chips, tmp_path):
    words, env = with_chips(4, "0x0076"), pod(0, 2)
    found = json.loads(output_of(words, "devices", "--json", env=env))
    assert found["tpus"] == {"generation": "tpu7x", "chips": 4, "devices": 8}
    plan = json.loads(output_of(words, "plan", Run(tmp_path).file, "--json", env=env))
    assert plan["mesh"] == {"dp": 1, "fsdp": 16, "ep": 1, "tp": 1}


# The values are those of MaxText's accelerator_to_spec_map.py.
@pytest.mark.parametrize(
    ("on", "name", "chip", "bounds", "slices", "wrap"),
    [
        ("v6e-4:2", "v6e:2x2", "default", "221", 2, "000"),
        ("v5e-1", "v5e:1x1", "default", "111", 1, "000"),
        ("v6e-128", "v6e:8x16", "default", "221", 1, "010"),
        ("v5p-128", "v5:4x4x4", "megacore", "221", 1, "111"),
        ("tpu7x-8", "tpu7x:2x2x1", "default", "221", 1, "000"),
    ],
)
def test_a_slice_is_compiled_for_without_a_chip(
    on, name, chip, bounds, slices, wrap, tpu, tmp_path
):
    result = hone("plan", Run(tmp_path).file, "--on", on, "--compile", "--json", env=tpu)
    options = f"chip_config_name={chip} chips_per_host_bounds={bounds} num_slices={slices}"
    assert f"topology {name} metadata=0 {options} wrap={wrap}\n" in result.stderr
    plan = json.loads(result.stdout)
    assert plan["mesh"]["dp"] == slices
    assert plan["programs"]["micro_batch"]["temporary_bytes"] > 0


def test_a_run_is_refused_if_its_compiled_step_is_too_large(tpu, tmp_path):
    train = {"steps": 3, "micro_batch_tokens": 64}
    run = Run(tmp_path, "tpu", mesh={"fsdp": 2}, train=train, data={"max_length": 40})
    plan = json.loads(hone("plan", run.file, "device=tpu", "--compile", "--json", env=tpu).stdout)
    peak = max(program["peak_bytes"] for program in plan["programs"].values())

    message = refusal("train", run.file, "device=tpu", env=tpu | {"STAND_IN_BYTES": str(peak - 1)})
    assert "on each device" in message
    assert "mesh.fsdp" in message
    assert not run.path.exists()

    on_tpu = run.train("device=tpu", env=tpu | {"STAND_IN_BYTES": str(peak)})
    assert_same_curve(on_tpu, Run(tmp_path, "cpu", train=train).train("device=cpu"))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PYTHONPATH": ""}, "pip install libtpu"),
        ({"PATH": "/nowhere"}, "set TPU_LIBRARY_PATH"),
        ({"TPU_LIBRARY_PATH": "/no/libtpu.so"}, "/no/libtpu.so"),
        ({"STAND_IN_VERSION": "70"}, "has version 0.70 of PJRT"),
        ({"STAND_IN_CHIPS": "4"}, "has 2 devices, but there are 4; remove it, or use one such as"),
        ({"STAND_IN_HOSTS": "2"}, "start it once on each host"),
        ({"STAND_IN_EXHAUSTED": "1"}, "memory in hbm.; lower train.micro_batch_tokens"),
        (pod(0, 2, 2) | {"MEGASCALE_COORDINATOR_ADDRESS": ""}, "the first slice's first host"),
    ],
)
def test_what_cannot_start_is_refused_before_anything_is_written(variables, cause, tpu, tmp_path):
    run = Run(tmp_path, mesh={"fsdp": 2})
    assert cause in refusal("train", run.file, "device=tpu", env=tpu | variables)
    assert not run.path.exists()
