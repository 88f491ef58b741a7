"""Whatever kind of LoRA peft writes, and the kinds that hone trains beside plain adapters."""

import json
import math

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import oracle, policies
from support.meshes import assert_same_curve, assert_same_weights
from support.program import hone, refusal
from support.runs import Run, contents, token_rows

ROWS = token_rows(12)
IDS = [row["input_ids"] for row in ROWS[:3]]
ENDS = ["embed_tokens", "lm_head"]
SEVEN = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    def make(family, **keys):
        return oracle.make_model(tmp_path_factory.mktemp(family), family, **keys)

    return {
        "llama": make("llama"),
        "tied": make("llama", tie_word_embeddings=True),
        "biased": make("llama", attention_bias=True, mlp_bias=True),
        **{family: make(family) for family in ("gemma2", "gpt2", "phi3")},
    }


def assert_loads_and_exports(adapter, model, reload, folder, ids=IDS):
    expected = oracle.logits(model, ids)
    oracle.assert_same_logits(oracle.hone_logits(adapter, ids, folder), expected)
    hone("export", adapter, folder / "merged", "--merge")
    oracle.assert_same_logits(oracle.logits(oracle.load_model(folder / "merged"), ids), expected)
    hone("export", adapter, folder / "again")
    again = peft.PeftModel.from_pretrained(reload(), folder / "again").eval()
    oracle.assert_same_logits(oracle.logits(again, ids), expected)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("llama", {"modules_to_save": [*ENDS, "norm"]}),
        ("llama", {"modules_to_save": ["layers.1.mlp"], "use_dora": True}),
        ("tied", {"modules_to_save": ENDS}),
        ("tied", {"modules_to_save": ["lm_head"]}),
        ("tied", {"modules_to_save": ["embed_tokens"]}),
        ("tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        (
            "llama",
            {"rank_pattern": {"q_proj": 2, r"1\.mlp\..*": 7}, "alpha_pattern": {"v_proj": 3}},
        ),
        ("llama", {"rank_pattern": {"^model.layers.0.mlp.up_proj": 9}, "use_rslora": True}),
        ("llama", {"target_modules": SEVEN, "exclude_modules": r".*\.0\..*"}),
        ("tied", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("gemma2", {"target_modules": [*ENDS, "up_proj"]}),
        ("gemma2", {"target_modules": [*ENDS, "up_proj"], "use_dora": True}),
        ("gpt2", {"target_modules": ["wte", "wpe", "c_attn"], "modules_to_save": ["ln_f"]}),
        ("gpt2", {"bias": "all"}),
        ("biased", {"bias": "all", "modules_to_save": ["o_proj"]}),
        ("biased", {"lora_bias": True}),
        ("tied", {"trainable_token_indices": [IDS[0][1], 3]}),
        ("llama", {"trainable_token_indices": {"embed_tokens": [IDS[0][1]], "lm_head": [4, 9]}}),
        ("llama", {"init_lora_weights": "pissa"}),
        ("llama", {"init_lora_weights": "olora"}),
    ],
    ids=str,
)
def test_what_peft_writes_loads_merges_and_is_saved_again(base, options, bases, tmp_path):
    model = oracle.make_adapter(tmp_path / "adapter", bases[base], **options)
    assert_loads_and_exports(
        tmp_path / "adapter", model, lambda: oracle.load_model(bases[base]), tmp_path
    )


@pytest.mark.parametrize(
    ("base", "size", "options"),
    [
        ("llama", 104, {}),
        ("tied", 104, {}),
        ("llama", 90, {}),
        ("tied", 90, {"modules_to_save": ENDS}),
        ("llama", 104, {"modules_to_save": ["embed_tokens"]}),
        ("tied", 104, {"modules_to_save": ["lm_head"]}),
        ("llama", 104, {"target_modules": [*ENDS, "q_proj"]}),
        ("tied", 104, {"trainable_token_indices": [97, 98]}),
    ],
    ids=str,
)
def test_a_vocabulary_of_another_size(base, size, options, bases, tmp_path):
    def resized():
        model = oracle.load_model(bases[base])
        model.resize_token_embeddings(size, mean_resizing=False)
        return model

    model = oracle.adapt(resized(), tmp_path / "adapter", **options)
    ids = [[3, size - 1, 5, size - 6, size - 7, 8]]
    assert_loads_and_exports(tmp_path / "adapter", model, resized, tmp_path, ids)
    rows = [{"input_ids": ids[0], "labels": ids[0]}] * 4
    run = Run(tmp_path, source=tmp_path / "adapter", rows=rows, model={"lora": {"rank": 4}})
    loss = model(**oracle.padded(rows)).loss.item()
    assert run.train("train.steps=1").column("loss") == pytest.approx([loss], rel=1e-5)
    assert oracle.hone_logits(run.path, ids, tmp_path).shape == (6, size)


def test_embeddings_that_were_changed_and_saved_beside_the_adapter(bases, tmp_path):
    model = oracle.make_adapter(tmp_path / "adapter", bases["llama"])
    oracle.jitter([model.get_input_embeddings().weight, model.get_output_embeddings().weight], 0.1)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    assert_loads_and_exports(
        tmp_path / "adapter", model, lambda: oracle.load_model(bases["llama"]), tmp_path
    )


def test_a_bias_that_the_base_has_no_place_for_runs_but_is_not_merged(bases, tmp_path):
    model = oracle.make_adapter(tmp_path / "adapter", bases["llama"], lora_bias=True)
    ours = oracle.hone_logits(tmp_path / "adapter", IDS, tmp_path)
    oracle.assert_same_logits(ours, oracle.logits(model, IDS))
    assert "lora_bias" in refusal("export", tmp_path / "adapter", tmp_path / "out", "--merge")


def test_a_missing_copy_is_refused(bases, tmp_path):
    oracle.make_adapter(tmp_path / "adapter", bases["llama"])
    oracle.edit_json(tmp_path / "adapter/adapter_config.json", modules_to_save=["lm_head"])
    assert "lm_head.weight is missing" in refusal("export", tmp_path / "adapter", tmp_path / "out")


@pytest.mark.parametrize(
    ("base", "keys"),
    [
        ("llama", {"modules_to_save": [*ENDS, "norm", "1.mlp.down_proj"]}),
        ("tied", {"modules_to_save": ["embed_tokens"]}),
        ("gemma2", {"targets": [*ENDS, "q_proj"], "rank_pattern": {"embed_tokens": 2}}),
        (
            "gpt2",
            {"targets": ["wte", "wpe"], "alpha_pattern": {"wpe": 1}, "modules_to_save": ["c_fc"]},
        ),
        ("phi3", {"targets": SEVEN}),
    ],
    ids=str,
)
def test_training_equals_peft_s_and_resumes(base, keys, bases, tmp_path):
    rows = [*ROWS[:11], {"input_ids": [5, 0, 6, 0, 7], "labels": [5, 0, 6, 0, 7]}]  # With padding.
    sections = {"model": {"lora": {"rank": 4} | keys}, "data": {"shuffle": False}}
    sections |= {"schedule": {"name": "cosine", "warmup_steps": 0}, "train": {"steps": 6}}

    def make_run(name):
        return Run(tmp_path, name, source=bases[base], rows=rows, **sections)

    start = make_run("start").train("optimizer.learning_rate=0", "train.steps=1")
    options = {"target_modules" if key == "targets" else key: value for key, value in keys.items()}
    theirs = oracle.make_adapter(tmp_path / "theirs", bases[base], **options)
    theirs = peft.get_peft_model_state_dict(theirs, save_embedding_layers=False)
    ours = load_file(start.final / WEIGHTS)
    assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}

    model = oracle.load_model(bases[base])
    unadapted = oracle.logits(model, IDS)
    model = peft.PeftModel.from_pretrained(model, start.final, is_trainable=True).eval()
    oracle.assert_same_logits(oracle.logits(model, IDS), unadapted)
    expected = oracle.train(model, rows, steps=6, batch_size=4, rate=3e-3)
    run = make_run("run").train("checkpoint.every=3")
    for name in ("loss", "grad_norm"):
        assert run.column(name) == pytest.approx([line[name] for line in expected], rel=1e-4)
    assert_loads_and_exports(run.path, model, lambda: oracle.load_model(bases[base]), tmp_path)

    whole = contents(run.final)
    run.final.rename(tmp_path / "old-final")
    (run.path / "checkpoints/step-6").rename(tmp_path / "old-step")
    assert contents(run.train("checkpoint.every=3").final) == whole

    onward = Run(tmp_path, "onward", source=run.path, rows=rows, **sections)
    assert "merging" not in onward.train("optimizer.learning_rate=0", "train.steps=1").stderr
    assert contents(onward.final)[WEIGHTS] == whole[WEIGHTS]


@pytest.mark.parametrize(
    "lora",
    [
        {"modules_to_save": [*ENDS, "norm", "o_proj"]},
        {"targets": [*ENDS, "down_proj"], "rank_pattern": {"down_proj": 2}},
    ],
    ids=str,
)
def test_a_mesh_trains_and_resumes_alike(lora, bases, tmp_path):
    sections = {"model": {"lora": lora}, "optimizer": {"name": "sgd", "learning_rate": 0.1}}
    sections["schedule"] = {"name": "constant", "warmup_steps": 0}
    alone, run = (Run(tmp_path, name, source=bases["tied"], **sections) for name in "ab")
    alone.train("train.steps=4")
    for steps in (2, 4):
        run.train(f"train.steps={steps}", "mesh={fsdp: 2, tp: 2}")
    assert_same_curve(run, alone)
    assert_same_weights(run.final, alone.final)


def test_an_older_pefts_norm_also_meant_the_layers_norms(tmp_path):
    base = oracle.make_model(tmp_path / "base")
    norms = ["norm", "input_layernorm", "post_attention_layernorm"]
    model = oracle.make_adapter(tmp_path / "adapter", base, modules_to_save=norms)
    oracle.edit_json(tmp_path / "adapter/adapter_config.json", modules_to_save=["norm"])
    rows = [[3, 4, 5]]
    ours = oracle.hone_logits(tmp_path / "adapter", rows, tmp_path)
    oracle.assert_same_logits(ours, oracle.logits(model, rows))


def test_the_reference_of_dpo_keeps_the_modules_as_they_were(tmp_path):
    base = policies.make_policy(tmp_path / "base")
    rows = [{"prompt": f"q{i}", "chosen": "yes", "rejected": "no"} for i in range(4)]
    norms = ["norm", "input_layernorm", "post_attention_layernorm"]
    frozen = {"lora": {"modules_to_save": [*ENDS, *norms]}, "freeze": ["lora_?"]}
    whole = {"freeze": ["*_proj"]}
    a, b = (
        Run(tmp_path, name, source=base, rows=rows, task="dpo", model=model).train("train.steps=3")
        for name, model in {"a": frozen, "b": whole}.items()
    )
    assert a.column("loss")[0] == pytest.approx(math.log(2)) != a.column("loss")[2]
    assert a.column("loss") == pytest.approx(b.column("loss"), rel=1e-4)


@pytest.mark.parametrize("saved", [ENDS, ["embed_tokens"]], ids=str)
def test_new_tokens_in_modules_that_are_trained_whole(saved, tmp_path):
    base = oracle.make_model(tmp_path / "base", vocab_size=257, tie_word_embeddings=True)
    oracle.make_tokenizer(base)
    sections = {
        "tokenizer": {"special_tokens": ["<a>"]},
        "model": {"lora": {"modules_to_save": saved}},
    }
    run = Run(tmp_path, source=base, rows=[{"text": "x<a>y"}] * 4, **sections).train()
    model = oracle.load_model(base)
    model.resize_token_embeddings(258, mean_resizing=False)
    expected = oracle.logits(peft.PeftModel.from_pretrained(model, run.final), [[5, 257, 6]])
    for source in (run.path, run.path / "checkpoints/step-8"):
        oracle.assert_same_logits(oracle.hone_logits(source, [[5, 257, 6]], tmp_path), expected)


@pytest.mark.parametrize(
    ("keys", "part"),
    [
        ({"lora": {"modules_to_save": ["lm_haed"]}}, "`lm_haed` matches no module"),
        ({"lora": {"modules_to_save": ["q_proj"]}, "quantize": "nf4"}, "q_proj is quantised"),
        ({"lora": {"modules_to_save": ["q_proj"], "targets": ["q_proj"]}}, "leave one to adapt"),
        ({"lora": {"rank_pattern": {"qproj": 2}}}, "rank_pattern: `qproj`"),
        ({"lora": {"alpha_pattern": {"(": 2}}}, "not a regular expression"),
        ({"lora": {"targets": ["embed_tokens"], "dora": True}}, "DoRA cannot adapt"),
    ],
    ids=str,
)
def test_keys_that_cannot_work_are_refused(keys, part, tmp_path):
    assert part in refusal("train", Run(tmp_path, model=keys).file)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """A Gemma 3 with an image encoder."""
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    text = oracle.FAMILIES["gemma3_text"] | {"num_hidden_layers": 2}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4, image_token_index=96
    )
    torch.manual_seed(0)
    model = transformers.Gemma3ForConditionalGeneration(config)
    oracle.jitter(model.parameters(), 0.15)
    folder = tmp_path_factory.mktemp("seeing")
    model.save_pretrained(folder)
    return folder


TEXT = [[5, 9, 2, 40, 7, 7, 31]]


def logits_with_an_image(model):
    pixels = torch.linspace(-1, 1, 192).view(1, 3, 8, 8)
    with torch.no_grad():
        return model(input_ids=torch.tensor([[5, 96, 96, 96, 96, 7]]), pixel_values=pixels).logits


def test_our_adapter_of_a_model_that_sees_images_loads_in_peft(seeing, tmp_path):
    lora = {"rank": 4, "modules_to_save": ["norm", "lm_head"], "rank_pattern": {"q_proj": 2}}
    run = Run(tmp_path, source=seeing, model={"lora": lora}).train()
    model = oracle.load_adapter(run.final, seeing)
    assert set(peft.get_peft_model_state_dict(model)) == set(load_file(run.final / WEIGHTS))
    assert_loads_and_exports(run.path, model, lambda: oracle.load_model(seeing), tmp_path, TEXT)


@pytest.mark.parametrize("old_names", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": r".*language_model.*\.(q|v)_proj"},
        {
            "target_modules": ["q_proj", "fc1", "lm_head"],
            "modules_to_save": ["multi_modal_projector"],
        },
        {"target_modules": ["v_proj", "patch_embedding", "position_embedding"], "use_dora": True},
    ],
    ids=str,
)
def test_peft_s_adapter_of_a_model_that_sees_images(options, old_names, seeing, tmp_path):
    adapter = tmp_path / "adapter"
    model = oracle.make_adapter(adapter, seeing, **options)

    def as_before(name):
        name = name.replace("model.language_model.", "language_model.model.")
        name = name.replace("model.model.vision_tower.", "model.vision_tower.vision_model.")
        name = name.replace("model.model.multi_modal", "model.multi_modal")
        return name.replace("lm_head", "language_model.lm_head")

    if old_names:
        tensors = load_file(adapter / WEIGHTS)
        save_file({as_before(k): v.clone() for k, v in tensors.items()}, adapter / WEIGHTS)
    oracle.assert_same_logits(
        oracle.hone_logits(adapter, TEXT, tmp_path), oracle.logits(model, TEXT)
    )
    hone("export", adapter, tmp_path / "merged", "--merge")
    expected = logits_with_an_image(model)
    oracle.assert_same_logits(
        logits_with_an_image(oracle.load_model(tmp_path / "merged")), expected
    )
    hone("export", adapter, tmp_path / "again")
    assert len(load_file(tmp_path / "again" / WEIGHTS)) == len(load_file(adapter / WEIGHTS))
    if old_names:
        return
    onward = Run(tmp_path, source=adapter, model={"lora": {}})
    onward.train("optimizer.learning_rate=0", "train.steps=1")
    hone("export", onward.path, tmp_path / "onward", "--merge")
    oracle.assert_same_logits(
        logits_with_an_image(oracle.load_model(tmp_path / "onward")), expected
    )


def test_training_every_weight_gives_a_model_of_the_same_kind(seeing, tmp_path):
    run = Run(tmp_path, source=seeing).train("train.steps=1")
    assert json.loads((run.final / "config.json").read_text())["model_type"] == "gemma3"
    expected = oracle.logits(oracle.load_model(run.final), TEXT)
    oracle.assert_same_logits(oracle.hone_logits(run.path, TEXT, tmp_path), expected)
