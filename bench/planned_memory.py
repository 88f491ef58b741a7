"""Compares the memory that `hone plan` estimates with a run's peak resident size."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from workloads import SMOLLM

NATIVE = "model: {source: %s}\ndata: {train: synthetic, max_length: 512, batch_size: 2}\n"
RUNS = {
    "SmolLM2-135M, every weight": ["run.yaml"],
    "the same with LoRA in NF4, recomputed": [
        *["run.yaml", "model.lora={}", "model.quantize=nf4", "train.remat=full"],
    ],
    "DistilGPT2 with LoRA, rows of 1,024": [
        *[
            "run.yaml",
            "model.source=distilbert/distilgpt2",
            "model.lora={}",
            "data.max_length=1024",
        ],
    ],
    "MaxText, 4 layers, rows of 2,048": [
        *["maxtext", "dataset_type=synthetic", "per_device_batch_size=1"],
        *["base_num_decoder_layers=4", "enable_checkpointing=false"],
    ],
    "Pax's TransformerAdamTest with Adafactor": [
        *["pax", "--exp=tasks.lm.params.lm_cloud.LmCloudTransformerAdamTest"],
        *["data.batch_size=2", "optimizer.name=adafactor"],
    ],
    "SmolLM2-135M on fsdp: 2": ["run.yaml", "mesh.fsdp=2"],
    "the same, saving only at the end": [
        *["run.yaml", "mesh.fsdp=2", "checkpoint={every: 0, every_minutes: 0}"],
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    hone = (parser.parse_args().build / "bin/hone").resolve()
    print(f"{'GiB':<44}{'planned':>8}{'peak':>8}")
    for name, words in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "run.yaml").write_text(NATIVE % SMOLLM)
            words = [words[0], "checkpoint.every=2", *words[1:], "train.steps=3", "output_dir=run"]
            plan = subprocess.check_output([hone, "plan", *words, "--json"], cwd=folder)
            process = subprocess.Popen([hone, "train", *words], cwd=folder, stderr=subprocess.PIPE)
            _, status, usage = os.wait4(process.pid, 0)  # Of a mesh, its largest process.
            process.returncode = os.waitstatus_to_exitcode(status)
            if status != 0:
                raise SystemExit(f"{name}: {process.communicate()[1].decode()}")
        planned, peak = json.loads(plan)["memory_bytes"] / 2**30, usage.ru_maxrss / 2**20
        print(f"{name:<44}{planned:>8.2f}{peak:>8.2f}{planned / peak - 1:>+8.0%}", flush=True)


if __name__ == "__main__":
    main()
