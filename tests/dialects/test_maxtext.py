import json
import math
import re
import shlex

import pytest
import torch
import transformers
from support import oracle
from support.dialects import converted, corpus, metrics_of, note_on, plan
from support.program import hone, refusal
from support.runs import write_rows

DOCUMENTED = shlex.split(
    "base_output_directory=out per_device_batch_size=1 enable_checkpointing=false "
    "remat_policy=full global_parameter_scale=1 steps=20 max_target_length=2048 "
    "use_iota_embed=true reuse_example_batch=1 dataset_type=synthetic attention=flash "
    "gcs_metrics=True enable_single_controller=True run_name=demo-pathways-job"
)
SMALL = shlex.split(
    "base_emb_dim=64 base_mlp_dim=96 base_num_decoder_layers=2 base_num_query_heads=2 "
    "base_num_kv_heads=2 head_dim=32 max_target_length=128 train.precision=fp32"
)
NUMBER = r"(\d+\.\d{3})"
STEP = re.compile(
    rf"completed step: (\d+), seconds: {NUMBER}, TFLOP/s/device: {NUMBER}, Tokens/s/device: "
    rf"{NUMBER}, total_weights: (\d+), loss: {NUMBER}, lm_loss: {NUMBER}, perplexity: {NUMBER}$",
    re.MULTILINE,
)


def test_the_documented_command_has_the_published_size():
    planned = plan("maxtext", "/deps/src/maxtext/configs/base.yml", *DOCUMENTED)
    assert (planned["parameters"], planned["flops_per_token"]) == (1_104_218_112, 6_634_340_352)
    assert "use_iota_embed" in planned["idle_keys"]
    note_on(planned, "no effect", "enable_single_controller")


def test_int8_is_the_only_quantisation():
    words = ["maxtext", "base.yml", *DOCUMENTED, "use_qwix_quantization=true"]
    assert plan(*words, "quantization=int8")["precision"] == "int8"
    assert "int8" in refusal("plan", *words, "quantization=fp8")


def test_the_documented_command_logs_as_maxtext_does(tmp_path):
    words = ["maxtext", "base.yml", *DOCUMENTED, *SMALL, "learning_rate=1e-3"]
    lines = [list(map(float, line)) for line in STEP.findall(hone(*words, cwd=tmp_path).stderr)]
    steps, _, teraflops, speeds, weights, losses, lm_losses, perplexities = zip(*lines, strict=True)
    assert steps == tuple(range(20)) and set(weights) == {128} and losses == lm_losses
    assert losses[0] == pytest.approx(math.log(32000) + 0.5, abs=0.25)
    assert losses[0] == losses[1] and list(losses) == sorted(losses, reverse=True)
    assert perplexities == pytest.approx([math.exp(loss) for loss in losses], rel=1e-3)
    flops = plan(*words)["flops_per_token"]
    assert teraflops == pytest.approx([speed * flops / 1e12 for speed in speeds], abs=1e-3)

    run = tmp_path / "out/demo-pathways-job"
    text = (run / "metrics/metrics_step_000000_to_step_000019.txt").read_text()
    logged = [json.loads(line) for line in text.splitlines()]
    assert [line["learning/loss"] for line in logged] == [it["loss"] for it in metrics_of(run)]
    assert not list(run.glob("checkpoints/step-*"))


def test_text_is_read_and_evaluated(tmp_path):
    oracle.make_tokenizer(tmp_path / "bytes")
    write_rows(tmp_path / "rows.json", [{"body": f"row {i} " * 9} for i in range(40)])
    words = "dataset_type=hf hf_path=json hf_train_files=rows.json hf_eval_files=rows.json"
    words += " train_data_columns=[body] tokenizer_path=bytes per_device_batch_size=2 steps=4"
    words += " eval_interval=2 eval_steps=1 vocab_size=257 run_name=text checkpoint_period=2"
    log = hone("maxtext", *SMALL, *words.split(), cwd=tmp_path).stderr
    assert len(STEP.findall(log)) == 4 and log.count("Completed eval after train step") == 2
    assert (tmp_path / "maxtext_output/text/checkpoints/step-4").is_dir()


@pytest.mark.parametrize(
    ("scale", "sizes"),
    [(2, (2048, 14336, 16, 32)), (4, (4096, 14336, 16, 32)), (8, (4096, 14336, 32, 32))],
)
def test_global_parameter_scale(scale, sizes):
    shape = converted("maxtext", f"global_parameter_scale={scale}")["model"]["architecture"]
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    assert tuple(shape[key] for key in keys) == sizes


def test_layers(tmp_path):
    (tmp_path / "parent.yml").write_text("base_config: base.yml\nsteps: 10_000\nvocab_size: 5\n")
    (tmp_path / "own.yml").write_text("base_config: parent.yml\nlearning_rate: 3.e-4\n")
    words = ["own.yml", "model_name=qwen3-0.6b"]
    native = converted(*words, cwd=tmp_path, env={"M_MAX_TARGET_LENGTH": "99"})
    assert (native["train"]["steps"], native["data"]["max_length"]) == (10_000, 99)
    assert native["optimizer"]["learning_rate"] == 3e-4
    assert native["model"]["architecture"]["vocab_size"] == 151936  # The model's file wins.
    assert "override_model_config" in refusal("plan", *words, "vocab_size=7", cwd=tmp_path)
    assert "M_STEPS" in refusal("plan", *words, "steps=7", cwd=tmp_path, env={"M_STEPS": "8"})
    (tmp_path / "parent.yml").write_text("base_config: own.yml\n")
    assert "base_config" in refusal("plan", *words, cwd=tmp_path)


def test_the_case_of_a_word_changes_nothing():
    words = ["run_name=a", "dataset_type=synthetic", "dtype=float32"]
    capitals = [f"{key}={value.upper()}" for key, value in (it.split("=") for it in words[1:])]
    assert converted("maxtext", words[0], *capitals) == converted("maxtext", *words)


def test_an_absent_mesh_is_replaced_and_its_batch_kept():
    words = ["maxtext", "ici_fsdp_parallelism=64", "ici_tensor_parallelism=4"]
    here, there = plan(*words), plan(*words, "--on", "v6e-256")
    assert here["config"]["data"]["batch_size"] == there["config"]["data"]["batch_size"] == 12 * 256
    assert here["processes"] == 1 and note_on(here, "256 devices is replaced")
    assert there["mesh"] == {"dp": 1, "fsdp": 64, "ep": 1, "tp": 4}
    assert plan("maxtext", "--on=h100:8")["config"]["data"]["batch_size"] == 12 * 8


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("learning_rat=1", "did you mean `learning_rate`"),
        ("use_multimodal=true", "use_multimodal"),
        ("attention_type=mla", "attention_type"),
        ("mtp_num_layers=1", "mtp_num_layers"),
        ("global_parameter_scale=3", "power of two"),
        ("per_device_batch_size=0.25", "gives 0 rows"),
        ("model_name=nothing", "model_name"),
        ("steps", "key=value"),
    ],
)
def test_refusals(word, cause):
    assert cause in refusal("maxtext", "base.yml", word)


def test_a_token_stays_out_of_the_run(tmp_path):
    words = ["maxtext", corpus("maxtext/base.yml"), *SMALL, "hf_access_token=hf_secret"]
    result = hone(*words, *DOCUMENTED[:3], "dataset_type=synthetic", "steps=1", cwd=tmp_path)
    assert "hf_secret" not in result.stderr + hone("plan", *words).stdout
    assert not any(b"hf_secret" in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())


# The published models' text parts, in billions of parameters.
NEWER_MODELS = {
    "deepseek2-16b": 15.7,
    "deepseek3-671b": 671,
    "gemma4-26b": 25.2,
    "gemma4-e2b": 4.63,
}
NEWER_MODELS |= {
    "gpt-oss-20b": 20.9,
    "olmo3-7b": 7.30,
    "qwen3-next-80b-a3b": 79.7,
    "qwen3.5-35b-a3b": 34.7,
}


@pytest.mark.parametrize("name", NEWER_MODELS)
def test_a_newer_block_is_a_model_of_transformers(name):
    words = ["maxtext", f"model_name={name}", "dataset_type=synthetic"]
    keys = converted(*words)["model"]["architecture"]
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**keys)
        )
    size = sum(it.numel() for it in model.parameters())
    assert size / 1e9 == pytest.approx(NEWER_MODELS[name], rel=3e-3)
    assert plan(*words)["parameters"] == size


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["student_overrides={model_name: llama3.1-8b}"], "teacher_overrides"),
        (["num_experts=4"], "only in these blocks"),
        (["model_name=deepseek3-tiny", "routed_bias_update_rate=0.001"], "routed_bias_update_rate"),
    ],
)
def test_another_job_or_model_is_not_planned_in_its_place(words, cause):
    assert cause in refusal("plan", "maxtext", *words)
