import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.program import hone, refusal
from support.runs import Run, contents, token_rows

ROWS = [row["input_ids"] for row in token_rows(3)]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    options = {"tie_word_embeddings": True, "dtype": torch.bfloat16}
    return {
        family: oracle.make_model(tmp_path_factory.mktemp(family), family, **options)
        for family in oracle.FAMILIES
    }


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"r": 16, "lora_alpha": 16, "use_rslora": True, "layers_to_transform": [1]}),
        ("llama", {"target_modules": ["lm_head", "o_proj"]}),
        ("gpt2", {"fan_in_fan_out": True}),
    ],
    ids=str,
)
def test_a_peft_adapter_loads(family, options, bases, tmp_path):
    if "layers_to_transform" in options:
        options = options | {"target_modules": ["v_proj"]}
    model = oracle.make_adapter(tmp_path / "adapter", bases[family], **options)
    ours = oracle.hone_logits(tmp_path / "adapter", ROWS, tmp_path)
    oracle.assert_same_logits(ours, oracle.logits(model, ROWS))


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("llama", "all-linear"),
        ("llama", r".*\.1\.self_attn\.[qv]_proj"),
        ("llama", ["lm_head", "0.mlp.up_proj"]),
        ("gpt2", "all-linear"),
        ("gpt2", ["attn.c_proj"]),
    ],
    ids=str,
)
def test_our_adapter_and_its_merge_load_in_peft_and_transformers(family, targets, bases, tmp_path):
    lora = {"rank": 4, "alpha": 6.5, "rslora": True, "dropout": 0.1, "targets": targets}
    run = Run(tmp_path, source=bases[family], model={"lora": lora}).train()
    ours = oracle.hone_logits(run.path, ROWS, tmp_path)
    base = oracle.load_model(bases[family])
    assert (ours - oracle.logits(base, ROWS)).abs().max() > 0.05

    expected = peft.get_peft_model(base, peft.LoraConfig(target_modules=targets))
    names = set(peft.get_peft_model_state_dict(expected, save_embedding_layers=False))
    assert set(load_file(run.final / "adapter_model.safetensors")) == names
    adapted = oracle.load_adapter(run.final, bases[family])
    assert set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)) == names
    oracle.assert_same_logits(ours, oracle.logits(adapted, ROWS))

    hone("export", run.path, tmp_path / "merged", "--merge")
    oracle.assert_same_logits(ours, oracle.logits(oracle.load_model(tmp_path / "merged"), ROWS))
    tied = json.loads((tmp_path / "merged/config.json").read_text())["tie_word_embeddings"]
    assert tied == ("lm_head" not in targets)


def test_export_of_a_run_and_of_its_last_checkpoint_is_its_final_model(bases, tmp_path):
    run = Run(tmp_path, source=bases["llama"], model={"lora": {}}).train()
    for name, source in {"a": run.path, "b": run.path / "checkpoints/step-8"}.items():
        hone("export", source, tmp_path / name)
        exported = contents(tmp_path / name)
        assert b"This is a LoRA adapter" in exported.pop("README.md")
        assert exported == contents(run.final)
    assert "not an empty folder" in refusal("export", run.path, tmp_path / "a", "--merge")


def test_new_adapters_start_as_in_peft(bases, tmp_path):
    run = Run(tmp_path, source=bases["llama"], model={"lora": {"rank": 64}})
    run.train("optimizer.learning_rate=0")
    for name, matrix in load_file(run.final / "adapter_model.safetensors").items():
        theirs = torch.nn.Linear(matrix.shape[1], 64).weight.detach() * ("lora_A" in name)
        assert matrix.abs().max() == pytest.approx(theirs.abs().max(), rel=0.02)
        assert matrix.std() == pytest.approx(theirs.std(), rel=0.1)


def test_a_run_keeps_a_base_that_exists_nowhere_else_and_can_be_moved(bases, tmp_path):
    first = Run(tmp_path, "first", source=bases["llama"], model={"lora": {"rank": 2}}).train()
    second = Run(tmp_path, "second", source=first.path, model={"lora": {"rank": 3}}).train()
    assert "merging the adapter" in second.stderr
    base = oracle.logits(oracle.load_model(second.path / "base"), ROWS)
    oracle.assert_same_logits(base, oracle.hone_logits(first.path, ROWS, tmp_path))
    expected = oracle.logits(oracle.load_adapter(second.final, second.path / "base"), ROWS)
    moved = second.path.rename(tmp_path / "moved")
    for source in (moved, moved / "checkpoints/step-8"):
        oracle.assert_same_logits(oracle.hone_logits(source, ROWS, tmp_path), expected)


def test_a_resume_notices_that_the_base_has_changed(bases, tmp_path):
    base = shutil.copytree(bases["llama"], tmp_path / "base")
    run = Run(tmp_path, source=base, model={"lora": {}}).train()
    weights = base / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\0\0")
    assert "have changed" in refusal("train", run.file, "train.steps=9")


@pytest.mark.parametrize(
    ("targets", "hint"),
    [
        ("[q_proj, v_prj]", "did you mean `v_proj`"),
        ("[input_layernorm]", "this model has down_proj"),
        ("q_proj", "regular expression for a whole name"),
        ("'(q'", "not a regular expression"),
    ],
)
def test_a_target_that_matches_nothing_is_refused(targets, hint, tmp_path):
    message = refusal("train", Run(tmp_path).file, f"model.lora.targets={targets}")
    assert "model.lora.targets" in message and hint in message


@pytest.mark.parametrize(
    "option",
    [{"layer_replication": [[0, 2]]}, {"init_lora_weights": "loftq"}, {"peft_type": "IA3"}],
)
def test_an_unsupported_adapter_option_is_refused(option, bases, tmp_path):
    oracle.make_adapter(tmp_path / "adapter", bases["llama"])
    oracle.edit_json(tmp_path / "adapter/adapter_config.json", **option)
    assert f": {next(iter(option))}: " in refusal("export", tmp_path / "adapter", tmp_path / "out")


def test_a_stray_key_in_an_adapter_is_refused(bases, tmp_path):
    oracle.make_adapter(tmp_path / "adapter", bases["llama"])
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file(
        {k.replace("layers.1", "layers.7"): v.clone() for k, v in load_file(file).items()}, file
    )
    assert "layers.7" in refusal("export", tmp_path / "adapter", tmp_path / "out")


def test_a_frozen_token_that_the_base_never_learned_is_named(tmp_path):
    base = oracle.make_model(tmp_path / "base", vocab_size=257)
    oracle.make_tokenizer(base)
    weights = {k: v.clone() for k, v in load_file(base / "model.safetensors").items()}
    weights["model.embed_tokens.weight"][256] = 0
    save_file(weights, base / "model.safetensors")
    run = Run(tmp_path, source=base, rows=[{"text": "a<end>b"}], model={"lora": {}}).train()
    assert run.stderr.count('token 256 "<end>", whose embedding is all zeros') == 1
