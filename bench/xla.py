"""hone's XLA back end beside MaxText, on XLA's CPU devices with one mesh and full recomputation."""

import argparse
import os
import statistics
import sysconfig
from pathlib import Path

import dialects
import hlo
from results import Findings
from safetensors import safe_open

# The keys of MaxText's, and the mesh's fsdp and tp.
SETTINGS = {
    "xla": (f"{dialects.SHAPES['full']} base_num_decoder_layers=8 per_device_batch_size=2", 2, 1),
    "xla-tp": (
        "per_device_batch_size=1 max_target_length=512 base_emb_dim=512 base_mlp_dim=1792 "
        "base_num_query_heads=4 base_num_kv_heads=4 base_num_decoder_layers=8",
        2,
        2,
    ),
}
WORKS = tuple(SETTINGS)
PLUGIN = Path(sysconfig.get_path("purelib")) / "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"


def count_parameters(file: Path) -> int:
    with safe_open(file, "np") as weights:
        return sum(weights.get_tensor(name).size for name in list(weights.keys()))


def measure(work: str, args: argparse.Namespace, folder: Path) -> Findings:
    keys, fsdp, tp = SETTINGS[work]
    keys += f" remat_policy=full ici_fsdp_parallelism={fsdp} ici_tensor_parallelism={tp}"
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_hlo_as_text --xla_dump_to={folder}"
    theirs = {"XLA_FLAGS": f"{flags}/theirs --xla_force_host_platform_device_count={fsdp * tp}"}
    theirs |= {"JAX_PLATFORMS": "cpu"}
    ours = {"XLA_FLAGS": f"{flags}/ours", "HONE_PJRT_PLUGIN": str(PLUGIN)}
    words = ["device=xla", f"mesh={{fsdp: {fsdp}, tp: {tp}}}", "train.micro_batch_tokens=65536"]
    steps = dialects.WARM_STEPS + args.turns
    match = dialects.maxtext(
        args, folder, f"{keys} jax_cache_dir={folder}/jax", steps, words, (ours, theirs)
    )
    yield match.against("MaxText")

    (step,) = [it for it in hlo.programs_in(folder / "theirs") if "train_step" in it.file.name]
    own = hlo.programs_in(folder / "ours")
    # MaxText's gradients are temporary, and hone's last between its programs.
    gradients = 4 * count_parameters(folder / "model.safetensors") / (fsdp * tp)
    temporary = max(it.temporary_bytes() for it in own) + gradients
    own_step, their_step = map(statistics.median, zip(*match.seconds, strict=True))
    pairs = {
        "seconds until the first step has ended": match.start_seconds,
        "the same without a step's own": (
            match.start_seconds[0] - own_step,
            match.start_seconds[1] - their_step,
        ),
        "MiB of temporary memory and gradients": (
            temporary / 2**20,
            step.temporary_bytes() / 2**20,
        ),
        "MiB of collectives in a step": (
            sum(it.collective_bytes() for it in own) / 2**20,
            step.collective_bytes() / 2**20,
        ),
    }
    for name, (a, b) in pairs.items():
        yield f"{name}: {a:.1f} against {b:.1f}, a ratio of {a / b:.2f}"
    yield f"the losses agree to {match.loss_gap:.1e}"
