from transformers import AutoModelForCausalLM, AutoTokenizer


def test_the_last_samples_are_what_transformers_generates(run):
    prompts = ["abc", 'é "1.50"\n', "007"]
    samples = {"name": "samples", "prompts": prompts, "every": 20, "max_tokens": 8}
    stderr = run.train("train.steps=30", callbacks=[samples])
    lines = run.lines("samples.jsonl")
    assert [(x["step"], x["prompt"]) for x in lines] == [(s, p) for s in [20, 30] for p in prompts]

    model = AutoModelForCausalLM.from_pretrained(run.folder / "final")
    tokenizer = AutoTokenizer.from_pretrained(run.folder / "final")
    for line in lines[3:]:
        ids = tokenizer(line["prompt"], return_tensors="pt").input_ids
        new = model.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :]
        assert line["completion"] == tokenizer.decode(new, skip_special_tokens=True)
        assert f"> {line['prompt']}\n{line['completion']}\n" in stderr


def test_a_resume_draws_the_same_samples_once(run):
    callbacks = [{"name": "samples", "prompts": ["a", "a"], "every": 2, "temperature": 1}]
    run.train(callbacks=callbacks)
    unbroken = run.lines("samples.jsonl")
    assert unbroken[0]["completion"] != unbroken[1]["completion"]
    run.rewind(2)
    run.train(callbacks=callbacks)
    assert run.lines("samples.jsonl") == unbroken


def test_a_users_file_of_the_same_name_is_left_alone(run):
    run.folder.mkdir()
    (run.folder / "samples.jsonl").write_text('{"text": "mine"}\n')
    assert "there already" in run.refusal(callbacks=[{"name": "samples", "prompts": "a"}])
    assert run.lines("samples.jsonl") == [{"text": "mine"}]
