"""Trainer and plan, against the command and against transformers."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import datasets
import numpy
import pytest
import torch
import yaml
from support import oracle, program, tickets
from support.runs import TINY, Run, contents, token_rows, write_rows

import hone

ROWS = token_rows(22)


def losses(result):
    return [line["loss"] for line in result.metrics]


@pytest.fixture(scope="module")
def by_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    sets = {
        name: write_rows(folder / f"{name}.jsonl", token_rows(5, seed=len(name)))
        for name in ["a", "bb"]
    }
    return Run(folder, data={"eval": sets}, checkpoint={"every": 4}).train()


@pytest.fixture
def config(by_command):
    return yaml.safe_load(by_command.file.read_text()) | {"output_dir": "run"}


@pytest.mark.parametrize("form", ["file", "dict", "keywords", "extends"])
def test_every_form_of_config_gives_the_commands_bytes(by_command, config, form):
    trainer = {
        "file": lambda: hone.Trainer(by_command.file, "output_dir=run"),
        "dict": lambda: hone.Trainer(config),
        "keywords": lambda: hone.Trainer(**config),
        "extends": lambda: hone.Trainer(
            extends=os.path.relpath(by_command.file), output_dir=Path("run")
        ),
    }[form]()
    assert losses(trainer.fit()) == by_command.column("loss")
    assert contents("run/checkpoints") == contents(by_command.path / "checkpoints")
    assert contents("run/final") == contents(by_command.final)


def test_keywords_beat_variables_which_beat_a_dict(config, monkeypatch):
    monkeypatch.setenv("HONE_SEED", "2")
    monkeypatch.setenv("HONE_TRAIN_STEPS", "2")
    resolved = hone.Trainer(config | {"seed": 1}, train={"steps": numpy.int64(3)}).config
    assert (resolved["seed"], resolved["train"]["steps"]) == (2, 3)
    assert resolved["train"]["precision"] == "fp32"


@pytest.mark.parametrize(
    "text", ["null", "1.0", 'a: "b" # c\n\t{d}', "é 😀 \u2028 \x7f \x85 \\n $HOME"]
)
def test_text_arrives_as_it_is(config, text):
    assert hone.Trainer(config, data={"system": text}).config["data"]["system"] == text
    assert hone.Trainer(config | {"data": {"system": text}}).config["data"]["system"] == text


@pytest.mark.parametrize("lora", [None, {"rank": 4, "alpha": 8}], ids=["full", "lora"])
def test_training_agrees_with_transformers(tmp_path, lora):
    base = oracle.make_model(tmp_path / "base")
    theirs = oracle.make_adapter(tmp_path / "adapter", base) if lora else oracle.load_model(base)
    result = hone.Trainer(
        model={"source": tmp_path / "adapter" if lora else base, "lora": lora},
        data={"train": ROWS, "batch_size": 4, "shuffle": False},
        optimizer={"learning_rate": 3e-3},
        train={"steps": 6, "precision": "fp32"},
    ).fit()
    history = oracle.train(theirs, ROWS, steps=6, batch_size=4, rate=3e-3)
    assert losses(result) == pytest.approx([line["loss"] for line in history], rel=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        iter,
        datasets.Dataset.from_list,
        lambda rows: datasets.Dataset.from_list(rows).with_format("torch"),
        lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
        lambda rows: datasets.Dataset.from_list(rows).to_pandas(),
        lambda rows: {"path": rows},
        lambda rows: [rows[:5], write_rows(Path("rest.jsonl"), rows[5:])],
    ],
    ids=["iterator", "dataset", "tensors", "stream", "frame", "source", "mixed"],
)
def test_rows_in_memory_train_as_their_file_does(by_command, config, form):
    result = hone.Trainer(config, data={"train": form(ROWS)}).fit()
    assert losses(result) == by_command.column("loss")


def test_nan_is_an_empty_cell(by_command, config):
    rows = [row | {"score": float("nan")} for row in ROWS]
    assert losses(hone.Trainer(config, data={"train": rows}).fit()) == by_command.column("loss")


def test_equal_rows_resume_a_run_and_others_do_not(config):
    hone.Trainer(config, data={"train": ROWS}).fit()
    assert len(hone.Trainer(config, "train.steps=9", data={"train": iter(ROWS)}).fit().metrics) == 9
    with pytest.raises(hone.InputError, match=r"data\.train: the data has changed"):
        hone.Trainer(config, "train.steps=10", data={"train": ROWS[1:]}).fit()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROWS[0], "text"], r"data\.train, row 2: a row is a dict"),
        ([ROWS[0] | {"image": b"1"}], "row 1, column `image`: a bytes is not text"),
        ([ROWS[0] | {"score": float("inf")}], "row 1, column `score`"),
        ([{"text": "\ud800"}], "row 1, column `text`"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), "give one split"),
        ([ROWS[0], {"input_ids": [1, 500]}], r"\.jsonl:2: .*500"),
        (len, r"data\.train: got a builtin"),
    ],
)
def test_bad_rows_are_named(config, rows, message):
    with pytest.raises(hone.InputError, match=message):
        hone.Trainer(config, data={"train": rows}).fit()
    assert not Path("run").exists()
    assert list(Path(os.environ["HONE_CACHE"]).glob("rows/.*")) == []


@pytest.mark.parametrize(
    "keys",
    [
        {"optimiser": {"name": "sgd"}},
        {"train": {"steps": 0}},
        {"callbacks": ["norm"]},
        {"data": {"train": "missing.jsonl"}},
        {"mesh": {"tp": 3}},
    ],
)
def test_errors_have_the_commands_message(by_command, config, keys):
    overrides = [f"{key}={json.dumps(value)}" for key, value in keys.items()]
    theirs = program.refusal("train", by_command.file, "output_dir=run", *overrides)
    with pytest.raises(hone.InputError) as caught:
        hone.Trainer(config, **keys).fit()
    assert (
        str(caught.value) == theirs.removeprefix("error: ").removeprefix("command line: ").strip()
    )


def test_an_error_in_a_dict_names_no_file():
    with pytest.raises(ValueError, match=r"^train\.steps: got `many`"):
        hone.Trainer({"train": {"steps": "many"}})


def test_a_failure_while_running_is_no_input_error(config):
    with pytest.raises(hone.Error, match="step 1") as caught:
        hone.Trainer(config, callbacks=[{"name": "check_loss", "max_loss": 0.1}]).fit()
    assert not isinstance(caught.value, hone.InputError)


def test_plan_is_the_commands(by_command):
    printed = program.hone("plan", by_command.file, "--json", "--on=h100:2").stdout
    assert hone.plan(by_command.file, on="h100:2") == json.loads(printed)
    assert hone.plan(by_command.file)["device"] == "cpu"


def test_validation_is_the_commands(by_command):
    trainer = hone.Trainer(by_command.file)
    table = json.loads(program.hone("eval", by_command.file, "--json").stdout)
    assert [(row["step"], row["set"]) for row in table] == [
        (4, "a"),
        (4, "bb"),
        (8, "a"),
        (8, "bb"),
    ]
    assert trainer.validate_all() == table
    assert trainer.validate_all("step-4") == table[:2]
    last = by_command.metrics()[-1]
    assert trainer.validate() == {name: last[name] for name in last if name.startswith("eval_")}
    assert trainer.validate("step-4")["eval_a_loss"] == table[0]["loss"]
    with pytest.raises(hone.InputError, match="matches 2 folders"):
        trainer.validate("step-*")


def test_validation_agrees_with_transformers(tmp_path):
    base = oracle.make_model(tmp_path / "base")
    sets = datasets.DatasetDict(
        few=datasets.Dataset.from_list(ROWS[:3]), all=datasets.Dataset.from_list(ROWS)
    )
    scores = hone.Trainer(
        model={"source": base}, data={"eval": sets}, train={"precision": "fp32"}
    ).validate()
    for name, rows in {"few": ROWS[:3], "all": ROWS}.items():
        theirs = oracle.load_model(base)(**oracle.padded(rows)).loss.item()
        assert scores[f"eval_{name}_loss"] == pytest.approx(theirs, rel=1e-5)


class Counter(hone.Callback):
    def __init__(self):
        self.count, self.events = 0, []

    def on_start(self, run):
        self.events.append(("start", run.step, run.last_step, run.config["data"]["batch_size"]))

    def after_update(self, run, metrics):
        self.count += 1
        metrics["count"] = self.count

    def after_evaluation(self, run, metrics):
        metrics["twice"] = 2 * metrics["eval_loss"]

    def on_finish(self, run):
        self.events.append(("finish", run.step))

    def save(self):
        return {"count": self.count, "best": float("inf")}

    def load(self, state):
        assert state["best"] == float("inf")
        self.count = state["count"]


def press_ctrl_c_at(step):
    return lambda run, metrics: run.step == step and os.kill(os.getpid(), signal.SIGINT)


MESHES = pytest.mark.parametrize("mesh", [{}, {"fsdp": 2}], ids=["alone", "mesh"])


@MESHES
def test_ctrl_c_saves_and_raises_and_callbacks_resume(by_command, config, mesh):
    handler = signal.getsignal(signal.SIGINT)
    config |= {"mesh": mesh}
    # A mesh hears of it a little later, so the run must be too long to end first.
    config["train"]["steps"], config["schedule"] = 10**6, {"steps": 8}
    first = Counter()
    with pytest.raises(KeyboardInterrupt, match=r"stopped after step \d+ of 1000000 and saved"):
        hone.Trainer(config, callbacks=[first, press_ctrl_c_at(3)]).fit()
    assert signal.getsignal(signal.SIGINT) is handler
    assert first.events == [("start", 0, 10**6, 4)]
    assert first.count == 3 or mesh

    second, seen, last = Counter(), [], max(first.count + 1, 8)
    result = hone.Trainer(
        config,
        callbacks=[second, lambda run, metrics: run.step == last and run.stop("enough")],
        loggers=lambda run, metrics: seen.append({"step": run.step} | metrics),
    ).fit()
    assert second.events == [("start", first.count, 10**6, 4), ("finish", last)]
    assert seen == result.metrics[first.count :]
    assert [line["count"] for line in result.metrics] == list(range(1, last + 1))
    assert losses(result)[:8] == pytest.approx(by_command.column("loss"), rel=1e-5 if mesh else 0)
    assert Path("run/final/model.safetensors").exists()


def test_ctrl_c_before_the_first_step_writes_nothing(config):
    class Interrupting(hone.Callback):
        def load(self, state):
            os.kill(os.getpid(), signal.SIGINT)

        def save(self):
            return 1

    hone.Trainer(config, callbacks=Interrupting()).fit()
    before = contents("run")
    with pytest.raises(hone.Interrupted, match="before the first step"):
        hone.Trainer(config, "train.steps=9", callbacks=Interrupting()).fit()
    assert contents("run") == before


@MESHES
def test_a_callbacks_exception_is_raised_once_the_run_is_saved(config, mesh):
    def fail(run, metrics):
        if run.step == 2:
            raise ConnectionError("the tracker is down")

    with pytest.raises(ConnectionError, match="the tracker is down") as caught:
        hone.Trainer(config, loggers=[fail], mesh=mesh).fit()
    assert "stopped after step 2 of 8 and saved" in caught.value.__notes__[0]
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-2"]


def test_a_callback_adds_to_an_evaluation(config):
    last = hone.Trainer(config, callbacks=["rates", Counter()]).fit().metrics[-1]
    assert last["twice"] == 2 * last["eval_loss"]
    assert last["tokens_per_second"] > 0
    with pytest.raises(hone.InputError, match=r"callbacks\[0\]: Counter is a class"):
        hone.Trainer(config, callbacks=[Counter])


def test_other_threads_run_while_it_computes(config):
    """Nothing asks this thread for the GIL in time, so the other runs only if it is given up."""
    started, ran = threading.Event(), threading.Event()
    seen = []
    thread = threading.Thread(target=lambda: started.wait() and ran.set())
    thread.start()

    def watch(run, metrics):
        seen.append(ran.is_set())
        started.set()
        if seen[-1]:
            run.stop()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        hone.Trainer(config, "train.steps=5000", callbacks=watch).fit()
    finally:
        sys.setswitchinterval(interval)
        started.set()
        thread.join()
    assert (seen[0], seen[-1]) == (False, True)


def test_torchs_settings_neither_reach_a_run_nor_change(by_command, config):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            threads = torch.get_num_threads()
            result = hone.Trainer(config).fit()
            assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled("cpu")
        assert (torch.get_num_threads(), torch.get_default_dtype()) == (threads, torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert losses(result) == by_command.column("loss")


@pytest.mark.parametrize("first", ["hone", "torch, transformers"])
def test_it_works_beside_transformers_in_either_order(by_command, python, first):
    code = f"""
import {first}
import hone
hone.Trainer({str(by_command.file)!r}, output_dir="first").fit()
import torch, transformers
ids = torch.tensor([[1, 2, 3]])
transformers.AutoModelForCausalLM.from_pretrained("first/final")(ids, labels=ids).loss.backward()
hone.Trainer({str(by_command.file)!r}, output_dir="second").fit()
"""
    python("-c", code)
    assert contents("first/final") == contents("second/final") == contents(by_command.final)


def test_a_loaded_run_is_asked_as_it_was_trained(tmp_path):
    base = tickets.make_base(tmp_path / "base")
    model = hone.load(tickets.ticket_run(tmp_path, base).train().path)
    for options, system in [({}, tickets.SYSTEM), ({"system": "B."}, "B."), ({"system": ""}, None)]:
        for prompt in ("hi", [{"role": "user", "content": "hi"}]):
            ((sample,),) = model.sample(prompt, max_tokens=1, **options)
            assert list(sample.prompt_ids) == tickets.prompt_ids(base, "hi", system)


@MESHES
def test_a_callback_generates_and_a_function_is_a_metric(tmp_path, mesh):
    said = {}

    class Asker(hone.Callback):
        def before_training(self, run, metrics):
            said["base"] = metrics["eval_twice"]

        def on_finish(self, run):
            said["text"] = run.generate("a", max_tokens=5)

    def twice(completions, n, **_):
        return [2.0 * it for it in n]

    run = Run(
        tmp_path,
        rows=[{"prompt": "a", "completion": "bc", "n": 2}] * 4,
        architecture=TINY | {"vocab_size": 257},
        tokenizer={"source": "bytes"},
        data={"eval_fraction": 0.5},
    )
    hone.Trainer(run.file, callbacks=[Asker()], eval={"metrics": [twice]}, mesh=mesh).fit()
    assert said == {"base": 4, "text": hone.load(run.path).generate("a", max_tokens=5)}
