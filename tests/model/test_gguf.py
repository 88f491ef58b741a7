"""GGUF files and Modelfiles, as llama.cpp and Ollama read them."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import oracle, servers, tickets
from support.outside import (
    DISTILGPT2,
    SMOLLM,
    SMOLLM3,
    downloaded,
    family_template,
    mistral_tokenizer,
    shared,
)
from support.program import hone, refusal
from support.runs import Run


@contextlib.contextmanager
def llama_cpp(folder, *flags):
    (port,) = servers.free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "-m", folder / "model.gguf", "--host", "127.0.0.1", "--port", port]
    command += [
        "-c",
        256,
        "-np",
        1,
        "-t",
        2,
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
        "--no-warmup",
        *flags,
    ]
    with servers.program(
        command, folder.parent / "llama.log", lambda: servers.DIRECT.open(url + "/health")
    ):
        yield lambda path, **body: servers.post(url + path, body)


def export(source, folder, *options):
    hone("export", source, folder / "gguf", "--format", "gguf", *options)
    return folder / "gguf"


def greedy(ask, ids, count):
    return ask(
        "/completion",
        prompt=ids,
        n_predict=count,
        temperature=0,
        return_tokens=True,
        n_probs=5,
        cache_prompt=False,
    )


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 64,
    "rope_theta": 100.0,
}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 3.0],
    "long_factor": [2.0, 3.0, 5.0, 9.0],
}
LINEAR = {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0}
NO_WINDOW = {"sliding_window": None}
DELTA = {"linear_value_head_dim": 16, "linear_key_head_dim": 16}
DEEPSEEK_YARN = YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}
MODELS = {family: {"family": family} for family in oracle.ALL_FAMILIES if family != "gptj"} | {
    "cohere2": {"family": "cohere2", "sliding_window_pattern": 4, "num_hidden_layers": 4},
    "deepseek_v2": {"family": "deepseek_v2", "topk_method": "greedy"},
    "deepseek's yarn": {
        "family": "deepseek_v3",
        "rope_parameters": DEEPSEEK_YARN,
        "max_position_embeddings": 256,
    },
    "exaone4": {"family": "exaone4", "layer_types": ["full_attention"] * 2} | NO_WINDOW,
    # llama.cpp has only the tanh form of GELU.
    "falcon 7b": {"family": "falcon", "new_decoder_architecture": False, "activation": "gelu_new"},
    "glm": {"family": "glm", "head_dim": 8},
    "olmoe": {"family": "olmoe", "num_key_value_heads": 4},
    "gemma 4 with experts": {
        "family": "gemma4_text",
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    }
    | oracle.GEMMA4_EXPERTS,
    "gpt_oss": {"family": "gpt_oss", "rope_parameters": YARN, "max_position_embeddings": 256},
    "ministral": {"family": "ministral", "sliding_window": 64},
    "mixtral": {"family": "mixtral"} | NO_WINDOW,
    "qwen2_moe": {"family": "qwen2_moe", "mlp_only_layers": []},
    **{
        name: {"family": name} | DELTA
        for name in ("qwen3_5_moe_text", "qwen3_5_text", "qwen3_next")
    },
    "starcoder2": {"family": "starcoder2"} | NO_WINDOW,
    "llama": {"hidden_size": 256, "num_attention_heads": 32, "num_key_value_heads": 4},
    "llama 3": {"rope_parameters": LLAMA3, "head_dim": 32, "tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"family": "mistral"} | NO_WINDOW,
    "phi3": {"family": "phi3"} | NO_WINDOW,
    "longrope": {
        "family": "phi3",
        "rope_parameters": LONGROPE,
        "original_max_position_embeddings": 16,
    }
    | NO_WINDOW,
    "qwen2": {"family": "qwen2", "use_sliding_window": False},
    "yarn": {"family": "qwen3", "rope_parameters": YARN, "max_position_embeddings": 256},
    "two ropes": {
        "family": "gemma3_text",
        "rope_parameters": {"full_attention": LINEAR, "sliding_attention": {"rope_theta": 30.0}},
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_transformers_probabilities(name, tmp_path):
    base = oracle.make_model(
        tmp_path / "base", **json.loads(json.dumps(MODELS[name])), vocab_size=260
    )
    ids = oracle.make_tokenizer(base)("Some text, longer than any window.")["input_ids"]
    expected = oracle.logits(oracle.load_model(base), [ids])[-1].log_softmax(-1).topk(5)
    with llama_cpp(export(base, tmp_path, "--type", "f32")) as ask:
        # The likeliest byte of a random model may be no character, which the server holds back.
        answer = ask("/completion", prompt=ids, n_predict=1, n_probs=5, grammar='root ::= "a"')
        found = answer["completion_probabilities"][0]["top_logprobs"]
    assert [entry["id"] for entry in found] == expected.indices.tolist()
    assert [entry["logprob"] for entry in found] == pytest.approx(
        expected.values.tolist(), abs=5e-3
    )


def texts():
    lines = shared("data/gsm8k/test.jsonl").read_text().splitlines()[:60]
    return [text for line in lines for text in json.loads(line).values()] + [
        "naïve 正体字 😀\n\n  x\t= 1",
        "  Việt",
    ]


@pytest.mark.parametrize("tokenizer", [SMOLLM, SMOLLM3, DISTILGPT2, "sentencepiece"])
def test_llama_cpp_gives_the_same_ids(tokenizer, tmp_path):
    base = oracle.make_model(
        tmp_path / "base", vocab_size=128256 if tokenizer == SMOLLM3 else 50304
    )
    if tokenizer == "sentencepiece":
        (base / "tokenizer.model").write_bytes(mistral_tokenizer())
        (base / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    else:
        for file in downloaded(tokenizer, weights=False).glob("tokenizer*.json"):
            shutil.copy(file, base)
    ours = hone("tokenize", base, stdin="".join(json.dumps(text) + "\n" for text in texts())).stdout
    with llama_cpp(export(base, tmp_path)) as ask:
        for text, ids in zip(texts(), ours.splitlines(), strict=True):
            assert ask("/tokenize", content=text, add_special=True)["tokens"] == json.loads(ids), (
                text
            )


@pytest.mark.parametrize(("name", "strips"), [("tuned", True), ("not-Phi-3", False)])
def test_llama_cpp_knows_a_tokenizer_of_phi3_by_the_name(name, strips, tmp_path):
    base = oracle.make_model(tmp_path / name, vocab_size=270)
    tokenizer = oracle.make_tokenizer(base)
    tags = ["<unk>", "<s>", "</s>", "<|endoftext|>"] if strips else []
    user = transformers.AddedToken("<|user|>", rstrip=strips, special=True, normalized=False)
    tokenizer.add_tokens([*tags, user], special_tokens=True)
    tokenizer.save_pretrained(base)
    folder, text = export(base, tmp_path), "<|user|>\nHi"
    with llama_cpp(folder) as ask:
        assert ask("/tokenize", content=text)["tokens"] == tokenizer(text)["input_ids"]
    stated = gguf.GGUFReader(folder / "model.gguf").fields["general.name"].contents()
    assert stated == ("tuned (Phi-3)" if strips else "not-Phi -3")


CHAT = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    rows = [{"messages": [*CHAT, {"role": "assistant", "content": "Paris, matey."}]}]
    run = Run(
        tmp_path_factory.mktemp("tuned"),
        source=downloaded(SMOLLM),
        rows=rows,
        model={"lora": {}, "quantize": "nf4"},
    )
    return run.train(
        "train.steps=8", "data.batch_size=1", "optimizer.learning_rate=1e-3", "train.threads=2"
    )


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
@pytest.mark.outside
def test_a_real_qlora_run_gives_the_same_greedy_text(kind, tuned, tmp_path):
    with llama_cpp(export(tuned.path, tmp_path, "--type", kind)) as ask:
        for question in [CHAT[0]["content"], "What is the capital of Italy?"][
            : 2 if kind == "f16" else 1
        ]:
            ours = json.loads(
                hone(
                    "generate", tuned.path, "--prompt", question, "--max-tokens", 24, "--json"
                ).stdout
            )
            prompt = ask("/apply-template", messages=[{"role": "user", "content": question}])[
                "prompt"
            ]
            assert (
                ask("/tokenize", content=prompt, add_special=True)["tokens"] == ours["prompt_ids"]
            )
            assert greedy(ask, ours["prompt_ids"], 24)["tokens"] == ours["ids"]
            assert "matey" in ours["text"]


def test_q8_0_blocks_are_those_of_the_gguf_package(tmp_path):
    base = oracle.make_model(tmp_path / "base", vocab_size=257)
    oracle.make_tokenizer(base)
    tensors = {
        t.name: t
        for t in gguf.GGUFReader(export(base, tmp_path, "--type", "q8_0") / "model.gguf").tensors
    }
    weight = load_file(base / "model.safetensors")["model.layers.1.mlp.up_proj.weight"].numpy()
    assert np.array_equal(
        tensors["blk.1.ffn_up.weight"].data, gguf.quantize(weight, gguf.GGMLQuantizationType.Q8_0)
    )
    assert tensors["blk.1.ffn_down.weight"].tensor_type.name == "F16"  # Its rows have 48 values.


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    host = f"127.0.0.1:{servers.free_ports(1)[0]}"
    env = os.environ | {"HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    # Beside llama.cpp, Ollama would load that one's ggml in place of its own.
    env["LD_PRELOAD"] = str(
        Path(shutil.which("ollama")).parents[1] / "lib/ollama/libggml-base.so.0"
    )

    def chat(folder, messages, **more):
        subprocess.run(
            ["ollama", "create", "tuned"], cwd=folder, env=env, check=True, capture_output=True
        )
        options = {"temperature": 0, "repeat_penalty": 1, "num_predict": 24, "num_ctx": 256}
        body = {"model": "tuned", "messages": messages, "stream": False, "options": options}
        return servers.post(f"http://{host}/api/chat", body | more)

    with servers.program(
        ["ollama", "serve"], home / "log", lambda: servers.DIRECT.open(f"http://{host}"), env
    ):
        yield chat


@pytest.mark.outside
def test_ollama_runs_the_modelfile(ollama, tuned, tmp_path):
    ours = hone("generate", tuned.path, "--prompt", CHAT[0]["content"]).stdout
    assert ollama(export(tuned.path, tmp_path), CHAT)["message"]["content"] + "\n" == ours


@pytest.mark.outside
def test_ollama_asks_as_the_run_was_trained(ollama, tmp_path):
    run = tickets.ticket_run(tmp_path, tickets.make_base(tmp_path / "base")).train()
    answer = ollama(export(run.path, tmp_path), CHAT, _debug_render_only=True, truncate=False)
    assert answer["_debug_info"]["rendered_template"] == (
        f"!<turn>s:{tickets.SYSTEM}<stop><turn>u:{CHAT[0]['content']}<stop><turn>a:"
    )


QUOTES = r"""{% for m in messages %}{{ '\"\"\"{{ \\' + m.role + ': ' + m.content }}"""
QUOTES += "{% endfor %}{{ '>' }}"


@pytest.mark.parametrize("name", ["gemma3", "llama3", "phi3", "qwen2_5", "smollm2", "quotes"])
@pytest.mark.outside
def test_ollama_renders_a_chat_as_the_template_does(name, ollama, tmp_path):
    base = oracle.make_model(tmp_path / "base", vocab_size=257, max_position_embeddings=2048)
    tokenizer = oracle.make_tokenizer(base)
    tokenizer.bos_token = "<end>"
    tokenizer.chat_template = QUOTES if name == "quotes" else family_template(name)
    tokenizer.save_pretrained(base)
    folder = export(base, tmp_path)
    turns = [
        *CHAT,
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "Sure?"},
    ]
    for messages in (CHAT, [{"role": "system", "content": "Be brief."}, *turns]):
        rendered = ollama(folder, messages, _debug_render_only=True, truncate=False)["_debug_info"][
            "rendered_template"
        ]
        assert rendered == tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"hidden_act": "relu"}, "activation"),
        ({"family": "smollm3", "no_rope_layer_interval": 2}, "no_rope_layers"),
    ],
    ids=str,
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(options, part, tmp_path):
    base = oracle.make_model(tmp_path / "base", vocab_size=257, **options)
    oracle.make_tokenizer(base)
    assert part in refusal("export", base, tmp_path / "out", "--format", "gguf")
    assert not (tmp_path / "out").exists()


def test_a_model_in_16_bits(tmp_path):
    base = oracle.make_model(tmp_path / "base", dtype=torch.bfloat16)
    hone("export", base, tmp_path / "out", "--type", "bf16")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert model.dtype == torch.bfloat16
    for name, weight in load_file(base / "model.safetensors").items():
        assert torch.equal(model.state_dict()[name], weight)


WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "vocab_size": 257}
QUANTISED = {
    "llama": WIDE | {"num_hidden_layers": 8, "head_dim": 64},
    "tied, in rows that are no whole blocks": WIDE
    | {"hidden_size": 96, "tie_word_embeddings": True},
    "phi3": WIDE | {"family": "phi3"} | NO_WINDOW,
    "eight experts": WIDE | {"family": "mixtral", "num_local_experts": 8} | NO_WINDOW,
    "falcon": WIDE | {"family": "falcon", "activation": "gelu_new"},
    "gpt2": {"family": "gpt2", "n_embd": 256, "n_head": 4, "vocab_size": 257},
    "qwen2_moe": WIDE | MODELS["qwen2_moe"] | {"moe_intermediate_size": 256},
}


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_tensors_are_those_of_llama_quantize(name, tmp_path):
    source = oracle.make_model(tmp_path / "model", **QUANTISED[name])
    oracle.make_tokenizer(source)
    whole = export(source, tmp_path, "--type", "f32") / "model.gguf"
    for kind in (
        ["q4_k_m", "q5_k_m", "q6_k", "q4_0"] if "llama" in name or "tied" in name else ["q4_k_m"]
    ):
        theirs = tmp_path / f"{kind}.gguf"
        subprocess.run(
            ["llama-quantize", whole, theirs, kind, "1"], check=True, capture_output=True
        )
        files = [
            gguf.GGUFReader(it)
            for it in (export(source, tmp_path / kind, "--type", kind) / "model.gguf", theirs)
        ]
        ours, theirs = ({it.name: it for it in file.tensors} for file in files)
        assert {key: it.tensor_type for key, it in ours.items()} == {
            key: it.tensor_type for key, it in theirs.items()
        }
        assert all(np.array_equal(ours[key].data, theirs[key].data) for key in theirs)
        assert len({file.get_field("general.file_type").contents() for file in files}) == 1


@pytest.mark.parametrize("name", ["llama", "gpt2", "phi3", "gemma2", "qwen3"])
def test_llama_cpp_adds_an_adapter_as_peft_does(name, tmp_path):
    base = oracle.make_model(tmp_path / "model", **MODELS[name] | {"vocab_size": 257})
    oracle.make_tokenizer(base)
    model = oracle.make_adapter(tmp_path / "adapter", base, use_rslora=True)
    adapter = export(tmp_path / "adapter", tmp_path / "alone", "--adapter", "--type", "f32")
    ids = list(range(5, 17))
    with llama_cpp(
        export(base, tmp_path, "--type", "f32"), "--lora", adapter / "adapter.gguf"
    ) as ask:
        answer = ask("/completion", prompt=ids, n_predict=1, n_probs=5, grammar='root ::= "a"')
    expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    for entry in answer["completion_probabilities"][0]["top_logprobs"]:
        assert entry["logprob"] == pytest.approx(expected[entry["id"]].item(), abs=5e-3)


@pytest.mark.parametrize(
    ("options", "part"),
    [({"use_dora": True}, "DoRA"), ({"modules_to_save": ["lm_head"]}, "modules_to_save")],
)
def test_an_adapter_that_gguf_cannot_hold_is_refused(options, part, tmp_path):
    oracle.make_adapter(tmp_path / "adapter", oracle.make_model(tmp_path / "model"), **options)
    assert part in refusal(
        "export", tmp_path / "adapter", tmp_path / "out", "--format", "gguf", "--adapter"
    )
