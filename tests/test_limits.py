"""Each limit in the manual: input past it is refused by a process that has little memory."""

import gzip
import io
import json
import os
import re
import resource
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest
import xlsxwriter
from support import servers
from support.program import HONE, ROOT
from tensorboard.summary.writer.record_writer import RecordWriter

MIB = 1 << 20
MEMORY = 512 * MIB
CONFIG = """\
model: {architecture: {model_type: llama, vocab_size: 257}}
tokenizer: {source: bytes}
data: {train: a.jsonl}
train: {threads: 1}
"""
RUN = ROOT / "tests/train/released/v1/full"
CASES = []


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capped(*args, stdin="", env=None):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    return subprocess.run(
        [HONE, *args],
        input=stdin,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
        preexec_fn=cap,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=120,
        check=False,
    )


def write(name, content):
    """A number stands for that many zero bytes, which take no room."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        path.write_bytes(b"")
        os.truncate(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def limit(row, message, *attempts, status=2):
    """`row` is the limit's first cell in the page. Each attempt returns a process's result."""
    for number, attempt in enumerate(attempts, 1):
        CASES.append(pytest.param(row, attempt, message, status, id=f"{row} {number}"))


def config(text, *overrides):
    write("a.yaml", text)
    return capped("data", "a.yaml", *overrides)


def dotenv(text):
    write(".env", text)
    return config(CONFIG)


def chain_of_files(count):
    for index in range(count):
        write(f"{index}.yaml", f"extends: {index + 1}.yaml" if index + 1 < count else CONFIG)
    return config("extends: 0.yaml")


def aliases(first, levels):
    lists = (f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(levels))
    return f"a0: &a0 [{first}]\n" + "".join(lists)


def nested_anchors(inside):
    return "a: " + "".join(f"&a{i} [" for i in range(30)) + inside + "]" * 30


limit(
    "a config or `.env` file",
    "larger than the limit of 1048576 bytes",
    lambda: config(MIB + 1),
    lambda: dotenv(4096 * MIB),
)
limit("files reached through `extends`", "more than 64 files", lambda: chain_of_files(65))
limit(
    "nesting of YAML",
    "more than 32 levels deep",
    lambda: config("a: " + "[" * (MIB - 3)),
    lambda: config("- " * (MIB // 2)),
    lambda: config(CONFIG, "seed=" + "[" * 33 + "0" + "]" * 33),
)
limit("parts of a dotted key", "is not a key", lambda: config(CONFIG, "a." * 16 + "a=1"))
limit(
    "keys in one map, or variables in `.env`",
    "more than 5000 ",
    lambda: config("".join(f"k{i}: 1\n" for i in range(5001))),
    lambda: dotenv("".join(f"K{i}=1\n" for i in range(5001))),
)
limit(
    "a config with its aliases expanded",
    "expands to more than 100000 values or 8388608 bytes",
    lambda: config(aliases("x", 12)),
    lambda: config(aliases("x" * 100_000, 4)),
)
limit(
    "what its anchors hold, counted for each anchor",
    "the anchors hold more than 100000 values or 8388608 bytes",
    lambda: config(nested_anchors("x," * 99_000)),
    lambda: config(nested_anchors("x" * 900_000)),
)
limit(
    "the values of `.env`, expanded",
    "expand to more than 1048576 bytes",
    lambda: dotenv("DOUBLED=x\n" + "DOUBLED=$DOUBLED$DOUBLED\n" * 60),
)


def data(name, content, *overrides):
    write(name, content)
    return config(CONFIG, f"data.train={name}", *overrides)


def endless(start):
    return gzip.compress(start) + gzip.compress(b"x" * MIB) * 4096


def npy(header, payload=b""):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header.encode() + payload


def one_long_row(length):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': (1, {length}), }}\n"
    return npy(header, bytes(length))


def workbook(part, closing, filler, times):
    """An empty workbook, with `filler` many times before `closing` in one part."""
    with xlsxwriter.Workbook("small.xlsx") as book:
        book.add_worksheet().write_column("A1", ["text", "ab"])
    out = io.BytesIO()
    with (
        zipfile.ZipFile("small.xlsx") as small,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for name in small.namelist():
            head, found, tail = small.read(name).partition(closing)
            with large.open(name, "w") as file:
                file.write(head)
                for _ in range(times if name.endswith(part) else 0):
                    file.write(filler)
                file.write(found + tail)
    return data("a.xlsx", out.getvalue())


limit(
    "a workbook, unpacked",
    "limit of 1 GiB",
    lambda: workbook("sheet1.xml", b"</sheetData>", b" " * MIB, 1025),
)
limit(
    "the distinct texts of a workbook",
    "limit of 128 MiB",
    lambda: workbook("Strings.xml", b"</sst>", b"<si><t>" + b"a" * MIB + b"</t></si>", 129),
)
limit(
    "merged ranges of a sheet, or styles of a workbook",
    "limit of 262144",
    lambda: workbook("sheet1.xml", b"</worksheet>", b'<mergeCell ref="A2:A3"/>' * 1024, 257),
)
limit(
    "a row of a workbook",
    "longer than the limit of 64 MiB",
    lambda: workbook("sheet1.xml", b"</row>", b"<c/>" * 1024, 1024),
)
limit(
    "a row of JSON, CSV or TSV",
    ":2: the row is longer than the limit of 64 MiB",
    lambda: data("a.jsonl.gz", endless(b'{"text": "a"}\n{"text": "')),
    lambda: data("a.csv.gz", endless(b"text\n")),
)
limit(
    "nesting in a row",
    "nested more than 64 levels",
    lambda: data("a.jsonl", '{"a":' + "[" * 64 + "1" + "]" * 64 + "}"),
    lambda: data("a.jsonl", '{"a":' + "[" * MIB + "]" * MIB + "}"),
    lambda: data("a.jsonl", '{"a":' * MIB),
)
limit("columns of CSV or TSV", "limit of 16384", lambda: data("a.csv", "text,b\n" + "," * MIB))
limit("a row of a token file", "16777216", lambda: data("a.npy", one_long_row(2**24 + 1)))
limit("the header of a `.npy` file", "header", lambda: data("a.npy", npy(" " * 2**16 + "\n")))
limit(
    "token ids in data",
    "1073741824",
    lambda: data(
        "a.jsonl", f'{{"input_ids": [1, {2**30}]}}', f"model.architecture.vocab_size={2**31}"
    ),
)
limit(
    "an epoch of a mixture",
    "bring the weights closer",
    lambda: data(
        "a.jsonl", '{"text": "ab"}', "data.train=[{path: a.jsonl, weight: 1e11}, {path: a.jsonl}]"
    ),
)


def tokenize(files=None, text='"a a"', *flags, **parts):
    model = {"type": "BPE", "vocab": {"a": 0, " ": 1, "\n": 2}, "merges": []}
    defaults = {"tokenizer.json": json.dumps({"model": model} | parts)}
    for name, content in (defaults | (files or {})).items():
        if content is not None:
            write(f"model/{name}", content)
    return capped("tokenize", "model", *flags, stdin=text)


def replacing(pattern, content, times=1):
    step = {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
    return {"type": "Sequence", "normalizers": [step] * times}


def prefixing(times, ids):
    single = [{"SpecialToken": {"id": "s"}}] * times + [{"Sequence": {"id": "A"}}]
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"s": {"ids": ids}}}


limit(
    "`tokenizer.json`, or a template's file",
    "larger than the limit of 268435456 bytes",
    lambda: tokenize({"tokenizer.json": 256 * MIB + 1}),
    lambda: tokenize({"chat_template.jinja": 4096 * MIB}),
)
limit(
    "a SentencePiece model",
    "larger than the limit of 67108864 bytes",
    lambda: tokenize({"tokenizer.json": None, "tokenizer.model": 64 * MIB + 1}),
)
limit(
    "ids of a tokenizer",
    "not a whole number from 0 to 4194303",
    lambda: tokenize(model={"type": "BPE", "vocab": {"a": 2**22}, "merges": []}),
)
limit(
    "a Unigram token",
    "longer than 2048 bytes",
    lambda: tokenize(model={"type": "Unigram", "vocab": [["a" * 2049, 0]]}),
)
limit(
    "steps in one stage, such as the normalizer",
    "more than 64 ",
    lambda: tokenize(normalizer=replacing("b", "c", 65)),
    lambda: tokenize(
        pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits"}] * 50_000}
    ),
)
limit(
    "a text after its normalizers",
    "more than 32 times as long",
    lambda: tokenize(normalizer=replacing("a", "aa", 64)),
    lambda: tokenize(text=json.dumps("a" * 9999), normalizer=replacing("a", "b" * MIB)),
)
limit(
    "tokens that the post-processor adds",
    "adds more than 64 tokens",
    lambda: tokenize(post_processor=prefixing(1, [0] * 65)),
    lambda: tokenize(post_processor=prefixing(30_000, [0] * 30_000)),
)
limit(
    "one search by a regular expression",
    "match limit exceeded",
    lambda: tokenize(text=json.dumps("a" * 60 + " a"), normalizer=replacing("(a|aa)+$", "")),
)


def render(source):
    """The fault is in the template's second line."""
    chat = '[{"role": "user", "content": "a"}]'
    return tokenize({"chat_template.jinja": "\n" + source}, chat, "--chat")


def repeated(step, start, times):
    return render(
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for _ in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )


limit("a template's source", "longer than 256 KiB", lambda: render("a" * 2**18))
limit(
    "nesting of blocks and expressions, or of lists and dicts; operators in one chain",
    "line 2: nested more than 128",
    lambda: render("{{ " + "(" * 9999 + " }}"),
    lambda: render("{{ " + "not " * 9999 + " }}"),
    lambda: render("{{ 1" + " + 1" * 9999 + " }}"),
    lambda: render("{% if 1 %}" * 9999),
    lambda: repeated("[ns.x]", 1, 999),
)
limit(
    "blocks, expressions and macro calls open at once",
    "line 2: nested more than 512",
    lambda: render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
)
limit(
    "loop passes and macro calls in one render",
    "line 2: loops and macros run more than 1000000 times",
    lambda: render("{% for _ in range(9999) %}" * 2 + "{% endfor %}" * 2),
)
limit(
    "items of a `range`",
    "line 2: a range has more than 100000 items",
    lambda: render("{{ range(100001) }}"),
)
limit(
    "the messages, any one value, the output",
    "line 2: a text or list is larger than 64 MiB",
    lambda: render("{{ 'a' * 10 ** 15 }}"),
    lambda: repeated("ns.x ~ ns.x", "'a'", 99),
    lambda: repeated("[ns.x, ns.x]", 1, 99),
    lambda: render("{% set s = 'a' * 9999 %}{% for _ in s %}{{ s }}{% endfor %}"),
)
limit(
    "values built, scanned or compared in one render",
    "line 2: the template handles more than 1 GiB",
    lambda: repeated("ns.x ~ ''", "'a' * 10 ** 5", 99999),
    lambda: repeated("range(99999) | unique", 1, 1),
)


def export(name, content, source="final"):
    shutil.copytree(RUN / source, "model")
    write(f"model/{name}", content)
    return capped("export", "model", "out")


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return export("model.safetensors", struct.pack("<Q", len(text)) + text + data)


def overlapping(count):
    entry = {"dtype": "U8", "shape": [4 * MIB], "data_offsets": [0, 4 * MIB]}
    return safetensors({f"w{i}": entry for i in range(count)}, bytes(4 * MIB))


limit(
    "`config.json`, a checkpoint's manifest and other JSON files",
    "larger than the limit of 67108864 bytes",
    lambda: tokenize({"tokenizer_config.json": 64 * MIB + 1}),
    lambda: export("manifest.json", 1000 * MIB, "checkpoints/step-3"),
)
limit(
    "nesting of any other JSON",
    re.compile("more than 64 levels|too deep|header is damaged"),
    lambda: tokenize({"tokenizer_config.json": "[" * (32 * MIB)}),
    lambda: tokenize({"tokenizer.json": '{"a":' * 99 + "1" + "}" * 99}),
    lambda: tokenize(text="[" * 65 + "]" * 65),
    lambda: safetensors(b"[" * (32 * MIB)),
)
limit(
    "a safetensors header",
    "not a safetensors file",
    lambda: export("model.safetensors", struct.pack("<Q", 100_000_001)),
)
limit(
    "dimensions of a tensor",
    "more than 64 dimensions",
    lambda: safetensors({"w": {"dtype": "U8", "shape": [1] * 65, "data_offsets": [0, 1]}}, b"a"),
)
limit("a file's tensors together", "its tensors overlap", lambda: overlapping(1000))
limit(
    "layers of a model",
    "4096",
    lambda: export("config.json", '{"model_type": "llama", "num_hidden_layers": 4097}'),
)
limit(
    "any other size in `config.json`",
    "16777216",
    lambda: export("config.json", f'{{"model_type": "llama", "vocab_size": {2**24 + 1}}}'),
)


def from_bucket(answer):
    with servers.fake(answer) as url:
        env = {"STORAGE_EMULATOR_HOST": url, "GOOGLE_OAUTH_ACCESS_TOKEN": "t"}
        return capped("tokenize", "gs://b/model", env=env | {"no_proxy": "127.0.0.1"})


def babbling_reward():
    write("reward.py", "import os\nwhile True:\n    os.write(3, b'x' * 2**20)\n")
    write("a.jsonl", '{"prompt": "a"}')
    write("a.yaml", CONFIG + "task: grpo\ngrpo: {rewards: [reward.py]}")
    small = "{hidden_size: 8, intermediate_size: 8, num_attention_heads: 2, num_hidden_layers: 1}"
    return capped("train", "a.yaml", f"model.architecture={small}")


limit(
    "a service's answer, other than a file",
    "an endless answer",
    lambda: from_bucket(lambda request: (200, bytes(65 * MIB), {"Retry-After": 0})),
    status=1,
)
limit(
    "redirects of one request",
    "redirects",
    lambda: from_bucket(lambda request: (302, b"", {"Location": request.path, "Retry-After": 0})),
    status=1,
)


def long_record():
    writer = RecordWriter(Path("a.tfrecord").open("wb"))  # noqa: SIM115
    writer.write(bytes(8 * MIB + 1))
    writer.close()
    return data("a.tfrecord", Path("a.tfrecord").read_bytes())


limit("a record of TFRecord or ArrayRecord", "longer than 8 MiB", long_record)
limit("an answer of a Python reward", "longer than 64 MiB", babbling_reward)


@pytest.mark.parametrize(("row", "attempt", "message", "status"), CASES)
def test_input_past_a_limit_is_refused(row, attempt, message, status):
    result = attempt()
    assert (result.returncode, result.stderr.count("error: ")) == (status, 1), result.stderr[:999]
    pattern = message if isinstance(message, re.Pattern) else re.escape(message)
    assert re.search(pattern, result.stderr[result.stderr.index("error: ") :]), result.stderr[:999]


def test_the_page_lists_these_limits():
    rows = re.findall(
        r"^\| (.+?) \|", (ROOT / "docs/reference/limits.md").read_text(), re.MULTILINE
    )
    assert set(rows) - {"what", "---"} == {case.values[0] for case in CASES}


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: data("a.jsonl", '{"text": "ab", "a":' + "[" * 63 + "1" + "]" * 63 + "}"),
        lambda: data(
            "a.jsonl", '{"text": "ab"}', "job.env=" + str({f"K{i}": 1 for i in range(5000)})
        ),
        lambda: render("a" * (2**18 - 1)),
        lambda: tokenize(text=json.dumps("a" * 9999), normalizer=replacing("a", "aa", 5)),
        lambda: tokenize(normalizer=replacing("b", "c", 64), post_processor=prefixing(8, [0] * 8)),
        # Time that grew with the square of these would be hours.
        lambda: tokenize({"tokenizer_config.json": json.dumps({"a": [{}] * 1_000_000})}),
        lambda: tokenize(
            {"tokenizer_config.json": json.dumps({"a": dict.fromkeys(range(500_000), 0)})}
        ),
    ],
    ids=["row", "keys", "template", "growth", "steps", "many objects", "many keys"],
)
def test_input_within_the_limits_needs_no_more_memory(attempt):
    result = attempt()
    assert result.returncode == 0, result.stderr[:999]
