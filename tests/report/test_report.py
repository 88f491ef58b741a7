"""`hone report`: its refusals, and its page as headless Chromium shows it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.outside import unavailable
from support.program import HONE, ROOT, hone, refusal
from support.runs import TINY, Run, write_rows
from support.stores import Google

RELEASED = ROOT / "tests/train/released"
MARKUP = "</script><img src=x onerror=alert(1)><!--<script>&amp;\"'{0}\u2028"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or unavailable("needs Chromium: apt install chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some runs. Any error, dialog or request of the page fails the test."""
    faults = []

    def open_page(*runs, **options):
        file = tmp_path / "report.html"
        hone("report", *runs, cwd=tmp_path)
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def written(folder, rows, config=None):
    folder.mkdir(parents=True)
    write_rows(folder / "metrics.jsonl", rows)
    if config:
        (folder / "config.yaml").write_text(json.dumps(config))
    return folder


def falling(count):
    return [{"step": n, "loss": 1 / n, "tokens": 50, "seconds": 0.5} for n in range(1, count + 1)]


def data_of(*runs, **options):
    page = hone("report", *runs, "-o", "-", **options).stdout
    return json.loads(re.search('application/json">(.*?)</script>', page)[1])


def table(page, selector):
    rows = page.locator(f"{selector} tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def chart(page, metric):
    figure = page.locator(f'figure[data-metric="{metric}"]')
    figure.locator("> svg .curve").first.wait_for(state="attached")
    return figure


def corners(figure):
    path = figure.locator("> svg .curve").first.get_attribute("d")
    return [tuple(map(float, corner.split())) for corner in path[1:].split("L")]


def test_runs_are_overlaid_with_the_keys_that_differ(show):
    full, lora = RELEASED / "v2/full", RELEASED / "v2/lora"
    page = show(full, lora)
    assert page.locator("#charts figcaption").all_text_contents() == [
        *["Loss", "Evaluation loss", "Share of held-out tokens predicted", "Learning rate"],
        *["Gradient norm", "Speed, tokens a second"],
    ]
    lines = list(map(json.loads, (lora / "metrics.jsonl").read_text().splitlines()))
    last, tokens = lines[-1], sum(line["tokens"] for line in lines)
    figures = [f"{last['loss']:.4g}", f"{last['eval_loss']:.4g}", str(tokens)]
    assert table(page, "#runs")[2][:5] == ["lora", "6", *figures]
    differences = {key: values for key, *values in table(page, "#differences")}
    assert differences["model.lora.rank"] == ["–", "2"]
    assert "seed" not in differences and "output_dir" not in differences

    loss = chart(page, "loss")
    assert loss.locator("> svg .curve").count() == 2
    page.get_by_role("checkbox", name="full").uncheck()
    heights = [y for _, y in corners(loss)]
    order = sorted(range(6), key=lambda i: -lines[i]["loss"])
    assert sorted(range(6), key=heights.__getitem__) == order
    page.locator("#more summary").click()
    assert chart(page, "eval_perplexity").locator(".readout b").all_text_contents() == ["29.63"]


def test_a_chart_can_be_read_zoomed_smoothed_and_made_logarithmic(show, tmp_path):
    page = show(written(tmp_path / "run", falling(100)))
    loss = chart(page, "loss")
    box, points = loss.locator("> svg").bounding_box(), corners(loss)

    def move_to(step):
        page.mouse.move(box["x"] + points[step - 1][0], box["y"] + 50)

    move_to(20)
    assert loss.locator(".readout").inner_text().split() == ["run", "step", "20", "0.05"]
    page.get_by_label("Log scale").check()
    top, middle, bottom = (corners(loss)[i][1] for i in (0, 9, 99))
    assert middle - top == pytest.approx(bottom - middle, abs=0.3)
    page.get_by_label("Smoothing").fill("10")
    assert corners(loss)[9][1] < middle - 1
    move_to(20)
    page.mouse.down()
    move_to(40)
    page.mouse.up()
    assert 21 <= len(corners(chart(page, "tokens_per_second"))) <= 23
    page.get_by_role("button", name="All steps").click()
    assert len(corners(loss)) == 100


def test_a_million_steps_make_a_small_page_that_keeps_their_spike(show, tmp_path):
    run = written(tmp_path / "run", [])
    line = '{{"step":{},"loss":{}}}\n'.format
    with open(run / "metrics.jsonl", "w") as file:
        file.writelines(line(n, 90 if n == 654_321 else n % 2) for n in range(1, 1_000_001))
    page = show(run)
    assert (tmp_path / "report.html").stat().st_size < 200_000
    assert table(page, "#runs")[1][1] == "1,000,000"
    (curve,) = json.loads(page.locator("#data").text_content())[0]["curves"]
    spike = curve["high"].index(90)
    assert curve["from"][spike] <= 654_321 <= curve["step"][spike]
    assert [first - 1 for first in curve["from"]] == [0, *curve["step"][:-1]]
    assert set(curve["value"][:spike]) == {0.5}
    assert "80" in chart(page, "loss").locator("text").all_text_contents()


def test_grpo_shows_its_curves_and_each_samples_rewards(show, tmp_path):
    run = Run(
        tmp_path,
        rows=[{"prompt": f"Say {n}"} for n in range(4)],
        architecture=TINY | {"vocab_size": 257},
        task="grpo",
        tokenizer={"source": "bytes"},
        grpo={"rewards": [{"name": "regex", "pattern": "^[ -~]"}], "max_new_tokens": 4},
        data={"batch_size": 1},
        train={"steps": 2},
    ).train()
    page = show(run.path)
    assert [len(corners(chart(page, name))) for name in ["reward", "kl"]] == [2, 2]
    lines = list(map(json.loads, (run.path / "completions.jsonl").read_bytes().splitlines()))
    for step in [2, 1]:
        page.locator("#sample-step").select_option(str(step))
        own = sorted((x for x in lines if x["step"] == step), key=lambda x: -x["reward"])
        assert page.locator(".prompt").all_text_contents() == [own[0]["prompt"]]
        texts = page.locator(".answer .text").all_text_contents()
        assert texts == [line["completion"] for line in own]
        rewards = page.locator(".reward").all_text_contents()
        assert list(map(float, rewards)) == [line["reward"] for line in own]


def contrast(*colours):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        light = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in parts]
        return 0.2126 * light[0] + 0.7152 * light[1] + 0.0722 * light[2] + 0.05

    return max(map(luminance, colours)) / min(map(luminance, colours))


def test_users_text_stays_text_and_fits_a_phone_in_light_and_dark(show, tmp_path):
    name = MARKUP.replace("/", "") + "w" * 100
    rows = [{"step": 1, "loss": 1e308, MARKUP: 1, "__proto__": 2}, {"step": 2, "loss": -1e308}]
    run = written(tmp_path / name, rows, {MARKUP: "x" * 300})
    sample = {"step": 1, "prompt": [{"role": "user", "content": MARKUP}], "reward": None}
    sample |= {"completion": MARKUP + "x" * 500, "rewards": {MARKUP: 1}}
    write_rows(run / "completions.jsonl", [sample])
    others = [written(tmp_path / f"other{n}", falling(3), {"seed": n}) for n in range(7)]
    page = show(run, *others, viewport={"width": 360, "height": 740}, is_mobile=True)
    page.locator("#more summary").click()
    chart(page, "__proto__")
    assert table(page, "#runs")[1][0] == name and name in page.title()
    assert MARKUP in page.locator("figcaption").all_text_contents()
    assert table(page, "#differences")[1][0] == MARKUP
    texts = page.locator("#samples .text").all_text_contents()
    assert texts == ["user: " + MARKUP, sample["completion"]]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    def styles(selector, key):
        script = "(nodes, key) => nodes.map((node) => getComputedStyle(node)[key])"
        return set(page.locator(selector).evaluate_all(script, key))

    for scheme, opposite in [("light", "rgb(0, 0, 0)"), ("dark", "rgb(255, 255, 255)")]:
        page.emulate_media(color_scheme=scheme)
        (panel,) = styles("figure", "backgroundColor")
        assert contrast(panel, opposite) > 15
        texts = styles("figcaption, .faint", "color") | styles("text", "fill")
        assert min(contrast(panel, colour) for colour in texts) >= 4.5
        lines = styles(".curve", "stroke")
        assert len(lines) == 8 and min(contrast(panel, colour) for colour in lines) >= 3


def test_a_run_in_progress_is_shown_without_its_torn_lines(show, tmp_path):
    rows = [*falling(3), {"step": 4, "loss": None}]
    run = written(tmp_path / "run", rows, {"train": {"steps": 10}})
    with open(run / "metrics.jsonl", "a") as file:
        file.write('{"step":5,"loss":0.1')
    whole = '{"step":1,"prompt":"a","completion":"b"}\n'
    (run / "samples.jsonl").write_bytes((whole + '{"step":2,"prompt":"☃').encode()[:-1])
    started = written(tmp_path / "started", [], {"seed": 1})
    page = show(run, started)
    steps = [row[1] for row in table(page, "#runs")[1:]]
    assert steps == ["4 of 10, unfinished", "0, unfinished"]
    assert len(corners(chart(page, "loss"))) == 3
    assert page.locator(".warning").all_text_contents() == ["run: not finite at step 4"]
    assert page.locator("#samples .text").all_text_contents() == ["a", "b"]
    assert "metrics.jsonl:5: the last line is not whole" in hone("report", run, "-o", "-").stderr
    assert "No step has been logged" in show(started).locator("#charts").inner_text()


def test_samples_are_chosen_evenly_and_say_what_is_left_out(tmp_path):
    run = written(tmp_path / "run", falling(1))
    rows = [
        {"step": step, "group": group, "prompt": "p", "completion": "c"}
        for step in range(1, 101)
        for group in range(6)
        for _ in range(20 if step == 100 else 1)
    ]
    rows[0]["completion"] = "start" + "é" * 5000 + "end"
    write_rows(run / "completions.jsonl", rows)
    (samples,) = data_of(run)[0]["samples"]
    assert [each["step"] for each in samples["steps"]] == [*range(1, 100, 8), 100]
    first, last = samples["steps"][0], samples["steps"][-1]
    assert (samples["total"], last["total"]) == (100, 120)
    assert [len(group["answers"]) for group in last["groups"]] == [16] * 4
    text = first["groups"][0]["answers"][0]["text"]
    assert re.fullmatch(r"starté+\n\[… 600\d bytes left out …\]\né+end", text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_gives_the_same_page(tmp_path, encoding):
    file = written(tmp_path / "run", falling(5)) / "metrics.jsonl"
    clean = data_of(file)
    file.write_text("\r\n\r\n".join(file.read_text().splitlines()), encoding=encoding)
    assert data_of(file) == clean


def test_names_are_as_short_as_tells_them_apart():
    runs = data_of(RELEASED / "v1/full", "full/", "lora/metrics.jsonl", cwd=RELEASED / "v2")
    assert [run["name"] for run in runs] == ["v1/full", "v2/full", "lora"]
    assert str(ROOT) not in json.dumps(runs)


def test_a_run_in_a_bucket_is_read_from_there():
    run = RELEASED / "v2/lora"
    with Google().serve() as store:
        for name in ["metrics.jsonl", "config.yaml"]:
            store.put(f"runs/lora/{name}", (run / name).read_bytes())
        (remote,) = data_of("gs://b/runs/lora/", env=store.env)
    assert [remote | {"finished": True}] == data_of(run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"step":1}\n{"step":2,\n{"step":3}\n', "jsonl:2: the JSON ends too soon"),
        ('{"step":1,"loss":NaN}\n', "jsonl:1: not valid JSON"),
        ("step,loss", "jsonl:1: not valid JSON"),
        ('{"step":2}\n{"step":1}\n', "jsonl:2: step 1 follows step 2"),
        ('{"loss":1}\n', "jsonl:1: no `step`"),
        ("[1]\n", "jsonl:1: no `step`"),
        ('{"step":1,"\udcff":1}\n{"step":2}\n', "jsonl:1: the byte 0xFF is not UTF-8"),
        (json.dumps({"step": 1} | dict.fromkeys(range(1001), 1)), "more than 1000 metrics"),
    ],
    ids=range(8),
)
def test_a_damaged_log_is_refused_by_its_line(tmp_path, text, message):
    (tmp_path / "metrics.jsonl").write_text(text, errors="surrogateescape")
    assert message in refusal("report", ".", cwd=tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_wrong_arguments_are_refused_and_destroy_nothing(tmp_path):
    run = written(tmp_path / "runs/a", falling(2), {"seed": 0})
    for arguments, message in [
        (["missing"], "missing: No such file"),
        (["runs"], "as in runs/*"),
        ([run / "config.yaml"], "name its output_dir"),
        ([run, "runs/a/"], "named twice"),
        ([run] * 65, "name up to 64"),
        ([run, "-o", run / "metrics.jsonl"], "--output"),
        ([run, "-o", "runs"], "--output"),
    ]:
        assert message in refusal("report", *arguments, cwd=tmp_path)
    assert data_of(run)[0]["steps"] == 2


def test_it_runs_without_libtorch():
    module = Path(HONE).parents[1] / "lib/hone-report.so"
    linked = subprocess.run(["ldd", module], capture_output=True, text=True, check=True).stdout
    assert "libhone_report" in linked and "libtorch" not in linked and "libc10" not in linked


def test_answers_are_compared_and_stay_text(show, tmp_path):
    def answers(step, right):
        row = {"step": step, "set": "eval", "row": "/home/ann/a.csv:2", "right": MARKUP}
        return [
            row
            | {
                "prompt": f"q{i}",
                "answer": f"{MARKUP}{i}",
                "scores": {"exact_match": int(i < right)},
            }
            for i in range(12)
        ]

    for name, right in [("a", 9), ("b", 11)]:
        written(tmp_path / name, [{"step": 1, "loss": 1}])
        write_rows(tmp_path / name / "answers.jsonl", answers(0, 1) + answers(1, right))
    page = show("a", "b")
    assert "better (p = 0.0078)" in page.inner_text("#scores")
    assert "no more than chance (p = 0.5)" in page.inner_text("#comparison")
    first = page.locator("#answers .group").first
    # The wrong answers come first, and equal ones go by their prompts: q10, q11, q9.
    assert first.locator(".answer .text").all_text_contents() == [MARKUP, *[MARKUP + "10"] * 2]
    assert "/home/ann" not in page.content()
