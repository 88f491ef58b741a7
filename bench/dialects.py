"""Gives MaxText, Tunix and hone the same command line, weights and batches, and compares them.

Each peer gets a virtual environment of its own, which is made on first use.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import yaml
from huggingface_hub import hf_hub_download
from results import Findings, Result
from safetensors.numpy import load_file
from turns import Contender, alternate, loss_gap
from workloads import LORA_RANK, LOSS_TOLERANCE, SMOLLM, WORKLOADS

WORKS = ("full", "gsm8k", "maxtext", "maxtext-blocks")
WARM_STEPS = 2  # JAX may compile again for the second.
PEERS = Path(__file__).with_name("dialects")
# MaxText lists its dependencies under the extra `tpu`. These of them are for TPUs or developers.
UNNEEDED = ("libtpu", "nvidia", "pynvml", "pytype", "xprof", "tensorboard-plugin", "keras")

MAXTEXT = (
    "dataset_type=synthetic reuse_example_batch=1 enable_checkpointing=false run_name=run "
    "attention=dot_product skip_jax_distributed_system=true hardware=cpu learning_rate=1e-3 "
    "enable_tensorboard=false"
)
TINY = (
    "per_device_batch_size=2 max_target_length=32 base_emb_dim=64 base_mlp_dim=96 head_dim=16 "
    "base_num_query_heads=4 base_num_kv_heads=2 base_num_decoder_layers=2 vocab_size=128 "
    "scan_layers=false override_model_config=true"
)
EXPERTS = (
    "num_experts=8 num_experts_per_tok=2 base_moe_mlp_dim=32 load_balance_loss_weight=0 "
    "megablox=false sparse_matmul=false"
)
LATENT = (
    f"{EXPERTS} base_num_kv_heads=4 first_num_dense_layers=1 kv_lora_rank=16 "
    "qk_nope_head_dim=16 qk_rope_head_dim=8 v_head_dim=16"
)
DELTA = (
    f"{EXPERTS} base_num_decoder_layers=4 base_mlp_dim=32 gdn_key_head_dim=16 "
    "gdn_value_head_dim=16 gdn_num_key_heads=2 gdn_num_value_heads=4 gdn_chunk_size=16"
)
BLOCKS = {
    "llama2": "",
    "llama3.1": "model_name=llama3.1-8b",
    "mistral": "model_name=mistral-7b opt_type=adam_pax lr_schedule_type=wsd",
    "gemma": "model_name=gemma-2b",
    "gemma2": "model_name=gemma2-2b sliding_window_size=8 attn_logits_soft_cap=2",
    "gemma3": "model_name=gemma3-4b sliding_window_size=8 base_num_decoder_layers=6",
    "qwen2": "model_name=qwen2.5-1.5b adamw_mask=[bias,norm]",
    "qwen3": "model_name=qwen3-0.6b",
    "gpt3": "model_name=gpt3-52k base_num_kv_heads=4",
    "mixtral": f"model_name=mixtral-8x7b {EXPERTS} base_mlp_dim=32",
    "qwen3_moe": f"model_name=qwen3-30b-a3b {EXPERTS} base_mlp_dim=32",
    "deepseek2": f"model_name=deepseek2-16b {LATENT}",
    "deepseek3": f"model_name=deepseek3-671b {LATENT} q_lora_rank=24",
    "gpt_oss": f"model_name=gpt-oss-20b {EXPERTS} base_mlp_dim=32 sliding_window_size=8",
    "olmo3": "model_name=olmo3-7b sliding_window_size=8 base_num_decoder_layers=4",
    "qwen3_next": f"model_name=qwen3-next-80b-a3b {DELTA}",
    "qwen3_5": f"model_name=qwen3.5-35b-a3b {DELTA} mrope_section=[1,1,0]",
}
SHAPES = {
    "full": (  # SmolLM2-135M's.
        "per_device_batch_size=4 max_target_length=512 base_emb_dim=576 base_mlp_dim=1536 "
        "base_num_query_heads=9 base_num_kv_heads=3 head_dim=64 base_num_decoder_layers=30 "
        "vocab_size=49152"
    ),
    "maxtext": (  # MaxText's default model with an eighth of its layers' size.
        "per_device_batch_size=2 max_target_length=1024 base_emb_dim=1024 base_mlp_dim=3584 "
        "base_num_query_heads=8 base_num_kv_heads=8 base_num_decoder_layers=8"
    ),
}
MAXTEXT_MODES = {
    "scanned": "remat_policy=minimal",
    "unrolled": "remat_policy=none scan_layers=false",
}
MODES = (*MAXTEXT_MODES, "tunix")

Variables = tuple[dict[str, str], dict[str, str]]  # hone's, and the peer's.


def environment(folder: Path, install: Callable[[list[str], Path], None]) -> str:
    python = folder / "bin/python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install([str(python), "-m", "pip", "install", "--quiet"], folder)
        (folder / "ready").touch()
    return str(python)


def install_maxtext(pip: list[str], folder: Path) -> None:
    subprocess.run([*pip, "--no-deps", "maxtext==0.2.7"], check=True)
    (package,) = metadata.distributions(
        name="maxtext", path=[str(path) for path in folder.glob("lib/*/site-packages")]
    )
    needs = [line.split(";")[0] for line in package.requires or [] if line.endswith("'tpu'")]
    needs = [need for need in needs if not need.startswith(UNNEEDED)]
    subprocess.run([*pip, *needs, "jax==0.12.0.1", "jaxlib==0.12.0.1"], check=True)


def install_tunix(pip: list[str], _: Path) -> None:
    subprocess.run([*pip, "google-tunix==0.1.8"], check=True)


def last_wins(*texts: str) -> list[str]:
    return list({word.split("=")[0]: word for word in " ".join(texts).split()}.values())


@dataclass(frozen=True)
class Match:
    seconds: list[tuple[float, float]]
    peak_bytes: tuple[int, int]
    loss_gap: float
    start_seconds: tuple[float, float]  # Until the first step has ended.

    def against(self, peer: str) -> Result:
        return Result(peer, self.seconds, self.peak_bytes)


def play(
    args: argparse.Namespace,
    folder: Path,
    peer: list[str],
    start: Callable[[], list[str]],
    variables: Variables = ({}, {}),
) -> Match:
    """The peer goes first, since hone starts from what it writes."""
    metrics = folder / "peer/metrics.jsonl"
    metrics.parent.mkdir(parents=True)
    with Contender(
        [*peer[:2], str(folder), str(metrics), *peer[2:]], metrics, variables[1]
    ) as theirs:
        their_start = theirs.take_turn(1) - theirs.lines()[0].get("seconds_of_writing", 0)
        theirs.take_turn(WARM_STEPS - 1)
        own = [str(args.build / "bin/hone"), *start(), f"output_dir={folder}/run"]
        with Contender(own, folder / "run/metrics.jsonl", variables[0]) as ours:
            our_start = ours.take_turn(1)
            ours.take_turn(WARM_STEPS - 1)
            seconds = alternate(ours, theirs, args.turns)
    gap = loss_gap(ours, theirs, LOSS_TOLERANCE[args.precision])
    return Match(seconds, (ours.peak_bytes, theirs.peak_bytes), gap, (our_start, their_start))


def write_shapes(folder: Path) -> None:
    """Of the tensors in the files of the model that the folder's config.json describes."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "random")
    tensors = load_file(folder / "random/model.safetensors")
    (folder / "shapes.json").write_text(
        json.dumps({name: it.shape for name, it in tensors.items()})
    )


def maxtext(
    args: argparse.Namespace,
    folder: Path,
    keys: str,
    steps: int,
    own_words: Sequence[str] = (),
    variables: Variables = ({}, {}),
) -> Match:
    python = environment(args.peers_folder / "maxtext", install_maxtext)
    kind = "float32" if args.precision == "fp32" else "bfloat16"
    words = last_wins(MAXTEXT, keys, f"steps={steps} dtype={kind}")
    words.append(f"base_output_directory={folder}")

    convert = [str(args.build / "bin/hone"), "convert", "maxtext", *words]
    native = yaml.safe_load(subprocess.check_output(convert))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(native["model"]["architecture"]))
    if native["model"]["architecture"]["model_type"] != "hone":
        write_shapes(folder)

    def start() -> list[str]:
        return [
            *["maxtext", *words, f"model.source={folder}"],
            *[f"data.train={folder}/rows.jsonl", "data.pack=false", "data.shuffle=false"],
            f"data.max_length={native['data']['max_length'] + 1}",
            *[f"train.precision={args.precision}", *own_words],
        ]

    return play(args, folder, [python, str(PEERS / "maxtext_peer.py"), *words], start, variables)


def smollm_for_tunix(args: argparse.Namespace) -> Path:
    source: Path = args.peers_folder.resolve() / "smollm"
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hf_hub_download(SMOLLM, file, local_dir=source)
    # Tunix's Llama takes this base for RoPE whatever its config says.
    shape = json.loads((source / "config.json").read_text()) | {"rope_theta": 1_000_000}
    (source / "config.json").write_text(json.dumps(shape))
    return source


def tunix(args: argparse.Namespace, folder: Path, steps: int) -> Match:
    python = environment(args.peers_folder / "tunix", install_tunix)
    source, rows = smollm_for_tunix(args), WORKLOADS["gsm8k"].rows
    words = [
        *["model_config.mesh.shape=(1,1)", "model_config.lora_config.module_path=.*_proj"],
        *[f"model_config.lora_config.rank={LORA_RANK}", "model_config.lora_config.alpha=32"],
        *[f"tokenizer_config.tokenizer_path={source}", f"batch_size={rows}"],
        *["optimizer_config.opt_type=adamw", "optimizer_config.learning_rate=2e-4"],
        *[f"training_config.max_steps={steps}", "training_config.eval_every_n_steps=1000"],
    ]
    # GSM8K's questions and answers stand where peft_main has English and French.
    # transformers 5 cuts a run of spaces otherwise than SmolLM2's tokenizer.json does.
    lines = re.sub(" +", " ", args.gsm8k.read_text()).splitlines()
    problems = map(json.loads, lines[: 2 * steps * rows])
    pairs = [{"translation": {"en": it["question"], "fr": it["answer"]}} for it in problems]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(it) + "\n" for it in pairs))
    own = ["tunix", "peft_main", "base_config.yaml", *words, "train.precision=fp32"]
    own += [f"model.source={folder}/adapter", f"data.train={folder}/pairs.jsonl"]
    return play(args, folder, [python, str(PEERS / "tunix_peer.py"), *words], lambda: own)


def measure(work: str, args: argparse.Namespace, folder: Path) -> Findings:
    if args.device != "cpu":
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    steps, modes = WARM_STEPS + args.turns, args.peers or ("scanned", "tunix")
    if work == "maxtext-blocks":
        for name, keys in BLOCKS.items():
            match = maxtext(args, folder / name, f"{TINY} {keys}", 20 + steps)
            yield f"the losses of {name} agree to {match.loss_gap:.1e}"
    elif work == "gsm8k":
        if "tunix" in modes and args.precision == "fp32":
            yield tunix(args, folder, steps).against("Tunix")
    else:
        for mode in filter(modes.__contains__, MAXTEXT_MODES):
            match = maxtext(args, folder / mode, f"{SHAPES[work]} {MAXTEXT_MODES[mode]}", steps)
            yield match.against(f"MaxText, {mode}")
