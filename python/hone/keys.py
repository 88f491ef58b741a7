"""The config's keys as types. `make types` writes this file from `hone schema`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from hone.callbacks import Listener

Text: TypeAlias = str | PathLike[str]
Rows: TypeAlias = Iterable[Mapping[str, Any]]


class ModelLoraTargets(TypedDict, total=False):
    pattern: Text
    """`all-linear`, or a regular expression for a module's whole name."""
    names: Sequence[Text] | Text | None
    """Endings of module names, such as `q_proj`."""


class ModelLora(TypedDict, total=False):
    rank: int
    """The inner width of each adapter."""
    alpha: float | Literal["auto"] | None
    """Adapters are scaled by alpha / rank; `auto` is twice the rank."""
    dropout: float
    """Dropout on each adapter's input."""
    rslora: bool
    """Scale by alpha / sqrt(rank) instead."""
    dora: bool
    """Also train the length of each row of the weight (DoRA)."""
    targets: ModelLoraTargets | Text | Sequence[Text] | None
    """The layers to adapt: a lone string is `pattern`, a list `names`."""
    experts: bool
    """With `false`, the targets leave out a mixture's routed experts."""
    init: Literal["peft", "he"]
    """A starts uniform within 1 / sqrt(inputs), or with `he` sqrt(6 / inputs)."""
    shared_a: Sequence[Text] | Text | None
    """Modules of a layer that have one A, such as [k_proj, v_proj]."""
    modules_to_save: Sequence[Text] | Text | None
    """Modules to train whole beside the adapters, such as [embed_tokens, lm_head]."""
    rank_pattern: Mapping[str, int] | None
    """Other ranks for some modules, such as {q_proj: 4}."""
    alpha_pattern: Mapping[str, float] | None
    """Other alphas for some modules, such as {q_proj: 8}."""


class ModelQuantize(TypedDict, total=False):
    type: Literal["nf4", "int8"]
    """4-bit NormalFloat in blocks, or 8-bit integers with a scale for each row."""
    block_size: int | None
    """Weights that share a scale: a power of two. Only when type is nf4."""
    modules: Sequence[Text] | Text | None
    """Endings of the names of the modules to quantise; by default all."""


class Model(TypedDict, total=False):
    source: Text | None
    """A hub id (`owner/name@revision`), a folder, or a `gs://`, `s3://` or `kaggle://` address."""
    architecture: Mapping[str, Any] | None
    """Keys of `config.json`, to start from random weights."""
    weights: Text | None
    """An Orbax checkpoint of MaxText or Tunix, for the model that `source` or `architecture`
    describes."""
    dropout: float | Literal["auto"] | None
    """`auto` takes the model's own rates under sft, pretrain and distill, and else none. A number
    is the rate on the embeddings and on what each layer adds, with none on attention."""
    freeze: Sequence[Text] | Text | None
    """Patterns of parameters not to train, such as `layers.0` or `*.bias`."""
    lora: ModelLora | None
    """Train LoRA adapters: `{}` takes the defaults, `null` trains every weight."""
    quantize: ModelQuantize | Literal["nf4", "int8"] | None
    """Keep the frozen layers in 4 or 8 bits (QLoRA)."""
    shape: Mapping[str, Any] | None
    """Keys of the source's `config.json`, so that a plan needs no download."""


class Tokenizer(TypedDict, total=False):
    source: Text | None
    """A model, a SentencePiece file, `bytes` or `characters`; `null` is the model's own."""
    add_bos: bool | Literal["auto"] | None
    """Start each text with BOS; `auto` is what the tokenizer does."""
    add_eos: bool | Literal["auto"] | None
    """End each text and completion with EOS; `auto` does."""
    special_tokens: Sequence[Text] | Text | None
    """Texts that are each one token, added if new. Their rows are trained under LoRA too."""
    chat_template: Text | None
    """In place of the tokenizer's: Jinja text, a file of it, or a model that has one."""
    train_template_tokens: bool | Literal["auto"] | None
    """Under LoRA, also train the rows of the chat template's special tokens; `auto` does if the
    model does not yet end a turn with the template's token."""


class DataTrainColumns(TypedDict, total=False):
    text: Text | None
    """The column of plain text, all of it scored."""
    prompt: Text | None
    """The column of prompts, which are not scored."""
    completion: Text | None
    """The column of answers."""
    messages: Text | None
    """The column of chats."""
    chosen: Text | None
    """For DPO and reward models, the column of better answers."""
    rejected: Text | None
    """The column of worse answers."""
    label: Text | None
    """For KTO and classifiers, the column of labels."""


class DataTrain(TypedDict, total=False):
    path: Text | Rows
    """A file, folder or glob, here or at an address, or `FILE.py:FUNCTION()`; `synthetic` is random
    tokens."""
    weight: float | None
    """This source's share of the rows, relative to the other weights."""
    take: float | None
    """Use only its first rows: this many, or if it is below 1, this share."""
    columns: DataTrainColumns | None
    """As `data.columns`, for this source alone."""
    derive: Mapping[str, Text] | None
    """As `data.derive`, for this source alone."""
    select_columns: Sequence[Text] | Text | None
    """As `data.select_columns`, for this source alone."""


class DataColumns(TypedDict, total=False):
    text: Text | None
    """The column of plain text, all of it scored."""
    prompt: Text | None
    """The column of prompts, which are not scored."""
    completion: Text | None
    """The column of answers."""
    messages: Text | None
    """The column of chats."""
    chosen: Text | None
    """For DPO and reward models, the column of better answers."""
    rejected: Text | None
    """The column of worse answers."""
    label: Text | None
    """For KTO and classifiers, the column of labels."""


class Data(TypedDict, total=False):
    train: Sequence[DataTrain | Text | Rows | None] | DataTrain | Text | Rows | None
    """What to train on: one source or a list of them."""
    eval: (
        Mapping[str, Sequence[Text | Rows] | Text | Rows | None]
        | Sequence[Text | Rows]
        | Text
        | Rows
        | None
    )
    """Files, folders or globs to evaluate on, or a map of named sets of them."""
    eval_fraction: float
    """The share of `train` to hold out for evaluation."""
    hold_out: Literal["documents", "rows"]
    """`documents` keeps all of an evaluated document or file out of training; `rows` chooses among
    the rows after packing, and leaves out no file."""
    encoding: Text
    """Of the text files that have no byte-order mark, such as `windows-1252`."""
    columns: DataColumns | None
    """Which columns to read; by default they are detected."""
    chat: bool | Literal["auto"] | None
    """Make a prompt and its completion a user's and an assistant's turn; `auto` does if the model
    has a chat template."""
    system: Text | None
    """A system message for each chat that does not begin with one."""
    chat_template_kwargs: Mapping[str, Any] | None
    """Variables for the chat template, such as `{enable_thinking: false}`."""
    split_chats: bool
    """Where the template leaves out an earlier reply's reasoning, learn that reply in a row of its
    own."""
    max_length: int | Literal["auto"] | None
    """Cut rows at this many tokens. `auto` cuts none, refuses one that the model cannot take, and
    packs rows of up to 2048."""
    pack: bool | Literal["auto"] | None
    """Fill each row with several documents; `auto` does so to pre-train."""
    isolate_documents: bool
    """Stop attention at a document's border."""
    batch_size: int
    """Examples, pairs or prompts in each optimizer step."""
    shuffle: bool
    """Take the rows in a new order each epoch."""
    derive: Mapping[str, Text] | None
    """Columns to add or replace, each a Jinja template of the row's own."""
    select_columns: Sequence[Text] | Text | None
    """If set, only these columns are read, beside those of `columns` and `derive`."""
    tokenize_apart: bool
    """Tokenise a prompt and its completion separately, each with a BOS if there is one."""
    overlong: Literal["auto", "cut", "drop"]
    """What becomes of a document beyond `max_length`. Under `auto`, packed text runs on, and any
    other is cut if you set a length and refused if not."""
    score_last: bool
    """Rows of token files and `synthetic` have `max_length` targets, and so one token more."""
    synthetic_id: int | None
    """Make every token of `synthetic` this one."""
    max_rows: int | None
    """Train on only the first rows."""
    max_eval_rows: int | None
    """Evaluate on only the first rows of each set."""
    drop_last: bool
    """Leave out an epoch's last batch if it is short."""
    reuse_batch: bool
    """Train on the first batch in every step."""
    seed: int | None
    """Decides the order of rows, in place of the run's seed."""
    stream: bool | Literal["auto"] | None
    """Fetch and tokenise `train` a few files at a time; `auto` does for over 8 GiB at an
    address."""
    stream_shards: int
    """How many files of a stream are shuffled together."""
    stream_gib: float
    """Disk space for streams' tokens, beyond the files in use."""


class SchedulePoints(TypedDict, total=False):
    step: float
    """Steps done; it may be a fraction."""
    factor: float
    """The factor there."""
    path: Literal["linear", "cosine", "geometric", "hold"]
    """The way from the point before; `hold` jumps at the end."""
    power: float
    """An exponent on the share of the way that is left."""


class Schedule(TypedDict, total=False):
    name: Literal[
        "constant",
        "linear",
        "cosine",
        "polynomial",
        "exponential",
        "step",
        "inverse_sqrt",
        "inverse_time",
        "wsd",
        "cyclic",
        "points",
        "sequence",
        "product",
    ]
    """How the learning rate falls after the warm-up."""
    steps: int | None
    """Its length with the warm-up, if not the run's; the last rate then holds."""
    warmup_steps: int | None
    """Steps over which the rate rises. Only when name is not points, sequence or product."""
    warmup_ratio: float | None
    """The warm-up as a share of the length, rounded up. Only when name is not points, sequence or
    product."""
    warmup_start_factor: float | None
    """The factor on the rate as the warm-up starts; `end_factor` for wsd. Only when name is not
    points, sequence or product."""
    start_factor: float | None
    """The factor on the rate as the warm-up ends. Only when name is not points, sequence or
    product."""
    end_factor: float | None
    """The floor: the factor at which the curve ends. Only when name is not constant, points,
    sequence or product."""
    cycles: int | None
    """How many times the curve falls, restarting from the top. Only when name is cosine."""
    power: float | None
    """The exponent. Only when name is polynomial or inverse_time."""
    gamma: float | None
    """What the rate is multiplied by; exponential has no default. Only when name is exponential,
    step or cyclic."""
    every: int | None
    """Steps for each multiplication by `gamma` (1 for exponential), for each `slope`, or from a
    cycle's start to its `end_factor`. Only when name is exponential, step, cyclic or
    inverse_time."""
    milestones: Sequence[int] | int | None
    """Steps after which the rate drops, in place of `every`. Only when name is step."""
    timescale: int | None
    """Steps until the rate is 1/√2; by default the warm-up, or 10000. Only when name is
    inverse_sqrt."""
    decay_steps: int | None
    """The length of the final decay, in place of `decay_ratio`. Only when name is wsd."""
    decay_ratio: float | None
    """The final decay as a share of the length, rounded up. Only when name is wsd and `decay_steps`
    is not set."""
    decay_shape: Literal["cosine", "linear", "1-sqrt"] | None
    """The curve of the final decay. Only when name is wsd."""
    path: Literal["linear", "cosine", "geometric", "hold"] | None
    """The way to `end_factor` and back. Only when name is cyclic."""
    return_steps: int | None
    """The length of the way back; by default `every`. Only when name is cyclic."""
    cycle_gamma: float | None
    """A factor on the swing for each cycle, as `gamma` is by step. Only when name is cyclic."""
    slope: float | None
    """What the divisor grows by in `every` steps. Only when name is inverse_time."""
    staircase: bool | None
    """Let it grow only by whole slopes. Only when name is inverse_time."""
    phases: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None
    """Schedules that run in turn, all but the last with `steps`; or that are multiplied. Only when
    name is sequence or product."""
    points: Sequence[SchedulePoints | None] | SchedulePoints | None
    """The curve's corners, in order; the last factor holds. Only when name is points."""


class Sparsity(TypedDict, total=False):
    level: float
    """The share of each matrix that is zero; for gmp, in the end."""
    algorithm: Literal["static", "gmp", "set", "rigl"]
    """How the masks change."""
    parameters: Sequence[Text] | Text | None
    """Patterns of matrix names; by default the layers' matrices."""
    init: Literal["magnitude", "random"]
    """What the first mask prunes: the smallest weights, or any."""
    initial_level: float | None
    """The level until `start`. Only when algorithm is gmp."""
    drop_fraction: float | None
    """The share of the kept weights that an update moves. Only when algorithm is set or rigl."""
    schedule: Literal["constant", "linear", "cosine", "cubic"] | Literal["auto"] | None
    """The curve of the level or the drop fraction; `auto` is cubic for gmp, constant for set and
    cosine for rigl. Only when algorithm is gmp, set or rigl."""
    every: int | None
    """Steps between updates of the masks. Only when algorithm is gmp, set or rigl."""
    start: int | None
    """The step at which the curve starts. Only when algorithm is gmp, set or rigl."""
    stop: int | Literal["auto"] | None
    """The step at which it ends; `auto` is three quarters of the run. Only when algorithm is gmp,
    set or rigl."""


class Train(TypedDict, total=False):
    steps: int | None
    """Optimizer steps to take; with neither this nor `epochs`, one epoch."""
    epochs: float | None
    """Passes over the data, in place of `steps`."""
    max_epochs: float | None
    """End before `steps` once the data has been seen this often."""
    eval_every: int
    """Steps between evaluations; 0 evaluates only at the end."""
    log_every: int | Literal["auto"] | None
    """Steps between progress lines."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"]
    """Of the matrix products; `auto` is bf16 where the device has it."""
    loss_scale: float | Literal["auto"] | None
    """A fixed factor on the loss; `auto` adapts one under fp16."""
    loss_reduction: Literal["token_mean", "sequence_mean", "row_sum"]
    """How the tokens' losses become the step's loss."""
    loss_weight: float
    """A factor on the loss of sft, pretrain and distill."""
    balance_loss: float | Literal["auto"] | None
    """The weight of the loss that evens out the experts' loads; `auto` is on in pre-training, and
    else as the model's config has it."""
    micro_batch_tokens: int | Literal["auto"] | None
    """The most tokens in one forward pass."""
    remat: Literal["auto", "none", "full"]
    """Recompute activations in the backward pass, to save memory."""
    memory_gib: float | Literal["auto"] | None
    """The memory to plan for; `auto` is all that the process may use."""
    threads: int | Literal["auto"] | None
    """`auto` is the physical cores that the process may use."""
    kernels: Literal["fused", "reference"]
    """`reference` runs plain ATen in place of the fused kernels."""


class EvalMetrics(TypedDict, total=False):
    name: Text
    """`gsm8k`, `gsm8k_verl`, `math`, `exact_match`, `regex`, `json`, `json_schema`, `fields`,
    `chrf`, `tool_call`, `choice`, `length`, `FILE.py`, `FILE.py:FUNCTION`, a URL, or a reward model
    by its hub id or its path."""
    weight: float
    """A sample's reward is the weighted sum of these."""
    column: Text | None
    """Holds the right answer; by default it is detected. Only when it compares with a right
    answer."""
    tags: Sequence[Text] | Text | None
    """The two texts between which the answer stands. Only when name is math."""
    pattern: Text | None
    """A regular expression; `exact_match` compares its last match. Only when name is regex or
    exact_match."""
    ignore_case: bool | None
    """Take capital and small ASCII letters as the same. Only when name is exact_match."""
    schema: Text | None
    """A file with a JSON Schema. Only when name is json_schema."""
    fields: Sequence[Text] | Text | None
    """The keys to compare; by default all that the right answer has. Only when name is fields."""
    label: Text | None
    """Of a classifier, the class whose probability is the score. Only when name is a model."""
    reads: Literal["auto", "conversation", "prompt_and_reply", "reply"] | None
    """What it scores; `auto` is the last reply for a classifier of plain texts. Only when name is a
    model."""
    target: int | None
    """The number of tokens that scores 1. Only when name is length."""
    timeout: float | None
    """Seconds that one call may take. Only when name is a Python file or a URL."""
    as_messages: bool | Literal["auto"] | None
    """Pass lists of messages, not text; `auto` does if the row has one, or with tools. Only when
    name is a Python file or a URL."""
    token_variable: Text | None
    """The environment variable with a bearer token. Only when name is a URL."""


class Eval(TypedDict, total=False):
    metrics: Sequence[EvalMetrics | Text | None] | EvalMetrics | Text | None
    """What scores the model's answers to the held-out rows."""
    max_new_tokens: int
    """The longest answer."""
    stop: Sequence[Text] | Text | None
    """Texts that end an answer, and are not a part of it."""
    python: Text
    """The interpreter for the metrics' files."""
    at_start: bool
    """Also log an evaluation before the first step, as step 0."""
    every_epoch: bool
    """Also evaluate at the end of each epoch."""


class Checkpoint(TypedDict, total=False):
    every: int
    """Steps between checkpoints; 0 saves none by steps."""
    every_minutes: float
    """Minutes between checkpoints; 0 saves none by time."""
    keep: int
    """How many of the newest to keep; 0 keeps all."""
    at_end: bool
    """Save the last step too; without it a finished run cannot go on."""
    outage_minutes: float
    """How long to wait for a bucket or the hub, when the run cannot go on or end without it."""
    may_change: (
        Sequence[Literal["data", "schedule", "train", "seed", "rewards", "tools"]]
        | Literal["data", "schedule", "train", "seed", "rewards", "tools"]
        | None
    )
    """Sections that may differ from those of the run that is resumed."""


class Mesh(TypedDict, total=False):
    dp: int
    """Copies of the model, each with its own rows."""
    fsdp: int
    """Shards of the weights, gradients and optimizer state, each with its own rows."""
    ep: int
    """Shards of each layer's experts, each with its own rows."""
    tp: int
    """Shards of each layer's heads and MLP and of the vocabulary, with the same rows."""
    timeout_seconds: float
    """How long a process waits for another before the run fails."""


class GrpoRewards(TypedDict, total=False):
    name: Text | Callable[..., Any]
    """`gsm8k`, `gsm8k_verl`, `math`, `exact_match`, `regex`, `json`, `json_schema`, `fields`,
    `chrf`, `tool_call`, `choice`, `length`, `FILE.py`, `FILE.py:FUNCTION`, a URL, or a reward model
    by its hub id or its path."""
    weight: float
    """A sample's reward is the weighted sum of these."""
    column: Text | None
    """Holds the right answer; by default it is detected. Only when it compares with a right
    answer."""
    tags: Sequence[Text] | Text | None
    """The two texts between which the answer stands. Only when name is math."""
    pattern: Text | None
    """A regular expression; `exact_match` compares its last match. Only when name is regex or
    exact_match."""
    ignore_case: bool | None
    """Take capital and small ASCII letters as the same. Only when name is exact_match."""
    schema: Text | None
    """A file with a JSON Schema. Only when name is json_schema."""
    fields: Sequence[Text] | Text | None
    """The keys to compare; by default all that the right answer has. Only when name is fields."""
    label: Text | None
    """Of a classifier, the class whose probability is the score. Only when name is a model."""
    reads: Literal["auto", "conversation", "prompt_and_reply", "reply"] | None
    """What it scores; `auto` is the last reply for a classifier of plain texts. Only when name is a
    model."""
    target: int | None
    """The number of tokens that scores 1. Only when name is length."""
    timeout: float | None
    """Seconds that one call may take. Only when name is a Python file or a URL."""
    as_messages: bool | Literal["auto"] | None
    """Pass lists of messages, not text; `auto` does if the row has one, or with tools. Only when
    name is a Python file or a URL."""
    token_variable: Text | None
    """The environment variable with a bearer token. Only when name is a URL."""


class GrpoEnvironment(TypedDict, total=False):
    name: Text
    """`FILE.py`, `FILE.py:CLASS`, `module.CLASS` or a URL."""
    arguments: Mapping[str, Any] | None
    """Keywords for the class's constructor. Only when name is no URL."""
    agent: Text | None
    """A class that words the observations and reads the actions, as Tunix's. Only when name is no
    URL."""
    agent_arguments: Mapping[str, Any] | None
    """Keywords for its constructor. Only when agent is set."""
    token_variable: Text | None
    """The environment variable with a bearer token. Only when name is a URL."""


class Grpo(TypedDict, total=False):
    variant: Literal["grpo", "dr_grpo", "dapo", "gspo", "rloo", "cispo"]
    """Sets the keys below that its paper changes, unless they are given."""
    rewards: (
        Sequence[GrpoRewards | Text | Callable[..., Any] | None]
        | GrpoRewards
        | Text
        | Callable[..., Any]
        | None
    )
    """What scores a sample."""
    python: Text
    """The interpreter for rewards, tools and environments."""
    num_generations: int
    """Samples of each prompt."""
    max_new_tokens: int
    """The longest sample, with all its turns and the results of its tools."""
    temperature: float
    """Of sampling, and of every log-probability."""
    top_k: int
    """Sample among this many tokens; 0 is all."""
    top_p: float
    """Sample within this share of the probability."""
    stop: Sequence[Text] | Text | None
    """Texts that end a sample, and stay in it."""
    stop_ids: Sequence[int] | int | None
    """Tokens that end a sample, in place of the model's own."""
    max_sequences: int | Literal["auto"] | None
    """The most samples generated at once."""
    gather_weights: bool
    """Under `mesh.fsdp`, hold all layers during a rollout; `false` gathers them for each token."""
    tools: Sequence[Text] | Text | None
    """Functions that the model may call: `FILE.py` or `FILE.py:FUNCTION`."""
    environment: GrpoEnvironment | Text | None
    """A class or an endpoint that answers the model's turns."""
    max_turns: int | None
    """The most replies of the model in one sample. Only when there are tools or an environment."""
    tool_timeout: float | None
    """Seconds that one call may take. Only when there are tools or an environment."""
    tool_workers: int | None
    """The most calls that run at once, in each process. Only when there are tools or an
    environment."""
    max_result_bytes: int | None
    """A longer result is cut here, and marked as cut. Only when there are tools or an
    environment."""
    max_tool_failures: float | None
    """The run stops when more than this share of recent calls fail; with 1 it never does. Only when
    there are tools or an environment."""
    num_iterations: int
    """Steps taken on each rollout."""
    beta: float
    """The weight of the KL penalty; with 0 there is no reference model."""
    epsilon: float
    """The ratio of probabilities is clipped at 1 - this."""
    epsilon_high: float | Literal["auto"] | None
    """And at 1 + this; `auto` is `epsilon`."""
    kl: Literal["low_variance", "plain", "squared"]
    """With d = log reference - log policy: exp(d) - d - 1, -d, or d * d / 2."""
    entropy_weight: float
    """The loss falls by this times the mean entropy at the sampled tokens."""
    eval_samples: int | Literal["auto"] | None
    """The k of pass@k; `auto` is `num_generations`."""
    pass_reward: float | Literal["auto"] | None
    """A sample passes from this reward on; `auto` is full marks."""
    average: Literal["sequence", "token", "constant"]
    """Over each sample and then the samples, over all tokens, or by a fixed count."""
    ratio: Literal["token", "sequence", "product"]
    """Each token's own, their geometric mean over the sample, or their product."""
    clip: Literal["ratio", "weight"]
    """`ratio` stops a token's gradient past a bound; `weight` only caps its weight from above."""
    baseline: Literal["mean", "leave_one_out"]
    """A reward is compared with its group's mean, or with the others'."""
    kl_in_reward: bool
    """Take the KL penalty off the reward, and not into the loss."""
    kl_times_ratio: bool
    """Weigh each token's KL by its ratio of probabilities."""
    scale_rewards: bool
    """Divide advantages by their group's standard deviation."""
    advantage_eps: float
    """Added to that deviation."""
    mask_truncated: bool
    """Learn nothing from samples that were cut off."""
    resample: int
    """The most further rollouts of other prompts, to replace groups whose rewards are equal."""


class PpoRewards(TypedDict, total=False):
    name: Text
    """`gsm8k`, `gsm8k_verl`, `math`, `exact_match`, `regex`, `json`, `json_schema`, `fields`,
    `chrf`, `tool_call`, `choice`, `length`, `FILE.py`, `FILE.py:FUNCTION`, a URL, or a reward model
    by its hub id or its path."""
    weight: float
    """A sample's reward is the weighted sum of these."""
    column: Text | None
    """Holds the right answer; by default it is detected. Only when it compares with a right
    answer."""
    tags: Sequence[Text] | Text | None
    """The two texts between which the answer stands. Only when name is math."""
    pattern: Text | None
    """A regular expression; `exact_match` compares its last match. Only when name is regex or
    exact_match."""
    ignore_case: bool | None
    """Take capital and small ASCII letters as the same. Only when name is exact_match."""
    schema: Text | None
    """A file with a JSON Schema. Only when name is json_schema."""
    fields: Sequence[Text] | Text | None
    """The keys to compare; by default all that the right answer has. Only when name is fields."""
    label: Text | None
    """Of a classifier, the class whose probability is the score. Only when name is a model."""
    reads: Literal["auto", "conversation", "prompt_and_reply", "reply"] | None
    """What it scores; `auto` is the last reply for a classifier of plain texts. Only when name is a
    model."""
    target: int | None
    """The number of tokens that scores 1. Only when name is length."""
    timeout: float | None
    """Seconds that one call may take. Only when name is a Python file or a URL."""
    as_messages: bool | Literal["auto"] | None
    """Pass lists of messages, not text; `auto` does if the row has one, or with tools. Only when
    name is a Python file or a URL."""
    token_variable: Text | None
    """The environment variable with a bearer token. Only when name is a URL."""


class PpoEnvironment(TypedDict, total=False):
    name: Text
    """`FILE.py`, `FILE.py:CLASS`, `module.CLASS` or a URL."""
    arguments: Mapping[str, Any] | None
    """Keywords for the class's constructor. Only when name is no URL."""
    agent: Text | None
    """A class that words the observations and reads the actions, as Tunix's. Only when name is no
    URL."""
    agent_arguments: Mapping[str, Any] | None
    """Keywords for its constructor. Only when agent is set."""
    token_variable: Text | None
    """The environment variable with a bearer token. Only when name is a URL."""


class PpoCriticLoraTargets(TypedDict, total=False):
    pattern: Text
    """`all-linear`, or a regular expression for a module's whole name."""
    names: Sequence[Text] | Text | None
    """Endings of module names, such as `q_proj`."""


class PpoCriticLora(TypedDict, total=False):
    rank: int
    """The inner width of each adapter."""
    alpha: float | Literal["auto"] | None
    """Adapters are scaled by alpha / rank; `auto` is twice the rank."""
    dropout: float
    """Dropout on each adapter's input."""
    rslora: bool
    """Scale by alpha / sqrt(rank) instead."""
    dora: bool
    """Also train the length of each row of the weight (DoRA)."""
    targets: PpoCriticLoraTargets | Text | Sequence[Text] | None
    """The layers to adapt: a lone string is `pattern`, a list `names`."""
    experts: bool
    """With `false`, the targets leave out a mixture's routed experts."""
    init: Literal["peft", "he"]
    """A starts uniform within 1 / sqrt(inputs), or with `he` sqrt(6 / inputs)."""
    shared_a: Sequence[Text] | Text | None
    """Modules of a layer that have one A, such as [k_proj, v_proj]."""
    modules_to_save: Sequence[Text] | Text | None
    """Modules to train whole beside the adapters, such as [embed_tokens, lm_head]."""
    rank_pattern: Mapping[str, int] | None
    """Other ranks for some modules, such as {q_proj: 4}."""
    alpha_pattern: Mapping[str, float] | None
    """Other alphas for some modules, such as {q_proj: 8}."""


class PpoCritic(TypedDict, total=False):
    source: Text | None
    """A language or reward model with the policy's tokens; by default the policy's own."""
    lora: PpoCriticLora | None
    """Its adapters; by default as `model.lora`."""
    every_weight: bool | None
    """Train all of it, even if the policy has adapters. Only when lora is not set."""


class PpoCriticSchedulePoints(TypedDict, total=False):
    step: float
    """Steps done; it may be a fraction."""
    factor: float
    """The factor there."""
    path: Literal["linear", "cosine", "geometric", "hold"]
    """The way from the point before; `hold` jumps at the end."""
    power: float
    """An exponent on the share of the way that is left."""


class PpoCriticSchedule(TypedDict, total=False):
    name: Literal[
        "constant",
        "linear",
        "cosine",
        "polynomial",
        "exponential",
        "step",
        "inverse_sqrt",
        "inverse_time",
        "wsd",
        "cyclic",
        "points",
        "sequence",
        "product",
    ]
    """How the learning rate falls after the warm-up."""
    steps: int | None
    """Its length with the warm-up, if not the run's; the last rate then holds."""
    warmup_steps: int | None
    """Steps over which the rate rises. Only when name is not points, sequence or product."""
    warmup_ratio: float | None
    """The warm-up as a share of the length, rounded up. Only when name is not points, sequence or
    product."""
    warmup_start_factor: float | None
    """The factor on the rate as the warm-up starts; `end_factor` for wsd. Only when name is not
    points, sequence or product."""
    start_factor: float | None
    """The factor on the rate as the warm-up ends. Only when name is not points, sequence or
    product."""
    end_factor: float | None
    """The floor: the factor at which the curve ends. Only when name is not constant, points,
    sequence or product."""
    cycles: int | None
    """How many times the curve falls, restarting from the top. Only when name is cosine."""
    power: float | None
    """The exponent. Only when name is polynomial or inverse_time."""
    gamma: float | None
    """What the rate is multiplied by; exponential has no default. Only when name is exponential,
    step or cyclic."""
    every: int | None
    """Steps for each multiplication by `gamma` (1 for exponential), for each `slope`, or from a
    cycle's start to its `end_factor`. Only when name is exponential, step, cyclic or
    inverse_time."""
    milestones: Sequence[int] | int | None
    """Steps after which the rate drops, in place of `every`. Only when name is step."""
    timescale: int | None
    """Steps until the rate is 1/√2; by default the warm-up, or 10000. Only when name is
    inverse_sqrt."""
    decay_steps: int | None
    """The length of the final decay, in place of `decay_ratio`. Only when name is wsd."""
    decay_ratio: float | None
    """The final decay as a share of the length, rounded up. Only when name is wsd and `decay_steps`
    is not set."""
    decay_shape: Literal["cosine", "linear", "1-sqrt"] | None
    """The curve of the final decay. Only when name is wsd."""
    path: Literal["linear", "cosine", "geometric", "hold"] | None
    """The way to `end_factor` and back. Only when name is cyclic."""
    return_steps: int | None
    """The length of the way back; by default `every`. Only when name is cyclic."""
    cycle_gamma: float | None
    """A factor on the swing for each cycle, as `gamma` is by step. Only when name is cyclic."""
    slope: float | None
    """What the divisor grows by in `every` steps. Only when name is inverse_time."""
    staircase: bool | None
    """Let it grow only by whole slopes. Only when name is inverse_time."""
    phases: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None
    """Schedules that run in turn, all but the last with `steps`; or that are multiplied. Only when
    name is sequence or product."""
    points: Sequence[PpoCriticSchedulePoints | None] | PpoCriticSchedulePoints | None
    """The curve's corners, in order; the last factor holds. Only when name is points."""


class Ppo(TypedDict, total=False):
    rewards: Sequence[PpoRewards | Text | None] | PpoRewards | Text | None
    """What scores a sample."""
    python: Text
    """The interpreter for rewards, tools and environments."""
    num_generations: int
    """Samples of each prompt."""
    max_new_tokens: int
    """The longest sample, with all its turns and the results of its tools."""
    temperature: float
    """Of sampling, and of every log-probability."""
    top_k: int
    """Sample among this many tokens; 0 is all."""
    top_p: float
    """Sample within this share of the probability."""
    stop: Sequence[Text] | Text | None
    """Texts that end a sample, and stay in it."""
    stop_ids: Sequence[int] | int | None
    """Tokens that end a sample, in place of the model's own."""
    max_sequences: int | Literal["auto"] | None
    """The most samples generated at once."""
    gather_weights: bool
    """Under `mesh.fsdp`, hold all layers during a rollout; `false` gathers them for each token."""
    tools: Sequence[Text] | Text | None
    """Functions that the model may call: `FILE.py` or `FILE.py:FUNCTION`."""
    environment: PpoEnvironment | Text | None
    """A class or an endpoint that answers the model's turns."""
    max_turns: int | None
    """The most replies of the model in one sample. Only when there are tools or an environment."""
    tool_timeout: float | None
    """Seconds that one call may take. Only when there are tools or an environment."""
    tool_workers: int | None
    """The most calls that run at once, in each process. Only when there are tools or an
    environment."""
    max_result_bytes: int | None
    """A longer result is cut here, and marked as cut. Only when there are tools or an
    environment."""
    max_tool_failures: float | None
    """The run stops when more than this share of recent calls fail; with 1 it never does. Only when
    there are tools or an environment."""
    num_iterations: int
    """Steps taken on each rollout."""
    beta: float
    """The weight of the KL penalty; with 0 there is no reference model."""
    epsilon: float
    """The ratio of probabilities is clipped at 1 - this."""
    epsilon_high: float | Literal["auto"] | None
    """And at 1 + this; `auto` is `epsilon`."""
    kl: Literal["low_variance", "plain", "squared"]
    """With d = log reference - log policy: exp(d) - d - 1, -d, or d * d / 2."""
    entropy_weight: float
    """The loss falls by this times the mean entropy at the sampled tokens."""
    eval_samples: int | Literal["auto"] | None
    """The k of pass@k; `auto` is `num_generations`."""
    pass_reward: float | Literal["auto"] | None
    """A sample passes from this reward on; `auto` is full marks."""
    gamma: float
    """The discount of a reward for each token before it."""
    gae_lambda: float
    """From 0, which trusts the values, to 1, which trusts the rewards."""
    dual_clip: float | None
    """Where the advantage is negative, the ratio counts up to this."""
    value_clip: float
    """A value gains nothing by moving further than this in a rollout's steps."""
    critic: PpoCritic | Text | None
    """A model of its own for the values: `{}` copies the policy. Without one, they come from a head
    on the policy."""
    value_weight: float | None
    """The value loss's weight in the gradient of the policy. Only when there is no critic."""
    critic_optimizer: Mapping[str, Any] | None
    """For the critic or the value head; by default as `optimizer`."""
    critic_schedule: PpoCriticSchedule | None
    """Likewise; by default as `schedule`."""


class Dpo(TypedDict, total=False):
    loss: Literal[
        "sigmoid",
        "robust",
        "ipo",
        "orpo",
        "simpo",
        "hinge",
        "sigmoid_norm",
        "exo_pair",
        "nca_pair",
        "bco_pair",
        "sppo_hard",
        "aot",
        "aot_unpaired",
        "apo_zero",
        "apo_down",
        "discopop",
        "udpo",
    ]
    """How a pair's two log-probabilities become its loss."""
    beta: float
    """Higher stays nearer the reference. Under `orpo` it is the weight of the odds, and under
    `simpo` the scale of the scores, 2 by default."""
    label_smoothing: float | None
    """The share of pairs that are thought to be the wrong way round. Only when loss is sigmoid,
    robust, simpo, exo_pair, aot, aot_unpaired or udpo."""
    margin: float | None
    """The lead that the chosen answer's score is to have. Only when loss is simpo."""
    discopop_tau: float | None
    """The width of the blend between its two losses. Only when loss is discopop."""
    sft_weight: float | None
    """The weight of the chosen answers' cross-entropy. Only when loss is not orpo."""


class Kto(TypedDict, total=False):
    loss: Literal["kto", "apo_zero_unpaired"]
    """`kto` measures an answer from the step's mean KL, and the other from 0."""
    beta: float
    """Higher stays nearer the reference."""
    desirable_weight: float
    """Of the loss of a good answer."""
    undesirable_weight: float
    """Of the loss of a bad one."""


class Reward(TypedDict, total=False):
    labels: Sequence[Text] | Text | None
    """A classifier's classes, in order; by default the data's, sorted."""
    center: float | None
    """The weight of a loss that keeps a pair's two scores around 0. Only when there are no
    labels."""


class DistillQuantize(TypedDict, total=False):
    type: Literal["nf4", "int8"]
    """4-bit NormalFloat in blocks, or 8-bit integers with a scale for each row."""
    block_size: int | None
    """Weights that share a scale: a power of two. Only when type is nf4."""
    modules: Sequence[Text] | Text | None
    """Endings of the names of the modules to quantise; by default all."""


class Distill(TypedDict, total=False):
    teacher: Text
    """A model with the same tokens, named as `model.source` is."""
    architecture: Mapping[str, Any] | None
    """Keys of the teacher's `config.json`, if `teacher` is an Orbax checkpoint."""
    quantize: DistillQuantize | Literal["nf4", "int8"] | None
    """Keep the teacher's layers in 4 or 8 bits."""
    temperature: float
    """Both models' logits are divided by it, and the KL multiplied by its square."""
    divergence: Literal["forward", "reverse"]
    """KL(teacher, student), or KL(student, teacher)."""
    alpha: float
    """The KL's share of the loss; the rest is cross-entropy on the data."""


class JobKubernetes(TypedDict, total=False):
    context: Text | None
    """A context of kubectl; by default `cluster`'s, or the current one."""
    namespace: Text | None
    """By default the context's."""
    service_account: Text | None
    """Whom the pods run as."""
    pull_secrets: Sequence[Text] | Text | None
    """Secrets for pulling the image."""
    node_selector: Mapping[str, Text] | None
    """More labels that a node must have."""
    annotations: Mapping[str, Text] | None
    """Annotations for the pods."""
    storage: Sequence[Text] | Text | None
    """Storage objects of xpk to mount, by their names."""
    auto_mount: bool
    """Also mount the Storage objects that xpk mounts in every job."""
    scheduler: Text | None
    """Another scheduler than the default one."""
    placement_policy: Text | Literal["auto"] | None
    """A GKE placement policy, or `none`; `auto` is the usual name for TPU7x."""
    privileged: bool | Literal["auto"] | None
    """Use the host's network and devices; `auto` does for TPUs and several GPU machines."""
    parallel_containers: bool
    """On TPU7x, run the command twice a host, with half of the chips each."""
    keep: Text
    """How long an ended job and its logs stay, such as `90m` or `7d`."""


class JobPathways(TypedDict, total=False):
    gcs_location: Text
    """A `gs://` folder for Pathways' own files."""
    server_image: Text
    """Of the resource manager."""
    proxy_image: Text
    """Of the IFRT proxy."""
    worker_image: Text | None
    """Of the workers; by default `server_image`."""
    sidecar_image: Text | None
    """Runs beside each worker, for colocated Python."""
    server_args: Sequence[Text] | Text | None
    """More arguments for the resource manager."""
    proxy_args: Sequence[Text] | Text | None
    """More arguments for the proxy."""
    worker_args: Sequence[Text] | Text | None
    """More arguments for the workers."""
    head_pool: Text
    """The node pool that runs the command and the two servers; `pathways-np` is found too."""
    headless: bool
    """Run no command: serve until cancelled."""
    elastic_slices: int
    """How many slices the program can do without."""
    slice_restarts: int
    """How often an elastic slice's workers may restart."""


class JobSlurm(TypedDict, total=False):
    account: Text | None
    """The account to charge."""
    options: Sequence[Text] | Text | None
    """More options of `sbatch`, each like `--constraint=h100`."""


class JobTpuVm(TypedDict, total=False):
    network: Text | None
    """The VPC network; by default `default`."""
    subnetwork: Text | None
    """Its subnetwork."""
    service_account: Text | None
    """Whom the VMs run as, by its email address."""
    reserved: bool
    """Use the project's reservation."""
    queued: bool
    """Ask for a queued resource, and wait until the zone has room for it."""


class Job(TypedDict, total=False):
    name: Text | None
    """Lower-case letters, digits and hyphens; by default the file's name."""
    target: Text | None
    """An entry of `~/.config/hone/targets.yaml` that gives defaults."""
    backend: Literal["local", "kubernetes", "slurm", "tpu-vm"] | Literal["auto"] | None
    """Where to run; `auto` is `kubernetes` given an image, machine or cluster, else `local`."""
    command: Text | None
    """A bash command to run on every host, in place of training."""
    image: Text | None
    """The container image; to train, it has `hone` on its PATH."""
    setup: Text | None
    """Bash to run first, such as `module load cuda` or `pip install`."""
    machine: Text | None
    """A machine type, or a name such as `v6e-16` or `h100-80gb-8`."""
    topology: Text | None
    """The chips of a TPU slice, such as `4x4`."""
    hosts: int | Literal["auto"] | None
    """Hosts in a slice; `auto` is what a TPU slice has, or else 1."""
    slices: int
    """TPU slices; for other machines it multiplies `hosts`."""
    cpus: int | Literal["auto"] | None
    """Cores on each host."""
    memory: Text | None
    """Memory on each host, such as `16Gi`."""
    gpus: int | Literal["auto"] | None
    """GPUs on each host; `auto` is what the machine has."""
    spot: bool
    """Use machines that cost less and may be taken away."""
    reservation: Text | None
    """Use the machines of this GKE reservation."""
    queue: Text | None
    """A Slurm partition, or a Kueue LocalQueue; `none` goes around Kueue."""
    priority: Text | None
    """A Kubernetes PriorityClass or a Slurm QOS."""
    restarts: int
    """Restarts after a failure. Pre-emption and status 75 use none."""
    restart_on: Sequence[int] | int | None
    """Restart only after these exit statuses; by default all but 2."""
    grace: Text | Literal["auto"] | None
    """From SIGTERM to SIGKILL; `auto` is `2m` to train, `30s` for a command."""
    time_limit: Text | None
    """For one attempt, such as `4h`. Slurm then requeues the job; elsewhere it fails."""
    env: Mapping[str, Text] | None
    """Variables to set."""
    secrets: Mapping[str, Text] | None
    """Variables whose values the cluster holds, each as `SECRET/KEY`."""
    mounts: Sequence[Text] | Text | None
    """Each `SOURCE:FOLDER[:rw]`, of a `gs://` bucket, `filestore://` share, claim or host path."""
    files: Sequence[Text] | Text | None
    """Small files to send along, beside the config and its rewards."""
    folder: Text | None
    """A small folder to send along; the command runs in a copy, at `/app`."""
    output_root: Text | None
    """A folder or bucket that a relative `output_dir` goes under."""
    cluster: Text | None
    """A GKE cluster, or a context of kubectl."""
    project: Text | None
    """The Google Cloud project."""
    location: Text | None
    """The cluster's region or zone, or the TPU VM's zone."""
    runtime: Text | None
    """The TPU VM's software version; by default its generation's."""
    kubernetes: JobKubernetes | None
    """What only Kubernetes has."""
    pathways: JobPathways | None
    """Run the command under Pathways: `{}` takes the defaults."""
    slurm: JobSlurm | None
    """What only Slurm has."""
    tpu_vm: JobTpuVm | None
    """What only a TPU VM has."""


class Config(TypedDict, total=False):
    task: Literal["sft", "pretrain", "dpo", "kto", "reward", "grpo", "ppo", "distill"]
    """What to train for."""
    output_dir: Text
    """The run's folder, or one in a `gs://` or `s3://` bucket; by default `runs/` and the config's
    name."""
    seed: int
    """Decides new weights, the order of rows and dropout."""
    device: Literal["auto", "cpu", "cuda", "tpu", "xla"]
    """Where to compute; `auto` takes the TPUs or GPUs if there are any. `xla` takes the PJRT plug-
    in that `HONE_PJRT_PLUGIN` names."""
    model: Model | None
    """The model to train."""
    tokenizer: Tokenizer | None
    """How text becomes tokens."""
    data: Data | None
    """What to train and evaluate on."""
    optimizer: Mapping[str, Any] | None
    """How gradients change the weights."""
    schedule: Schedule | None
    """The learning rate over time."""
    sparsity: Sequence[Sparsity | float | None] | Sparsity | float | None
    """Weights that are held at zero; the first match wins."""
    train: Train | None
    """The length of the run and how each step is computed."""
    eval: Eval | None
    """What an evaluation scores beside the loss, and when."""
    checkpoint: Checkpoint | None
    """When to save the run."""
    mesh: Mesh | None
    """Processes along each axis; -1 is all that are left."""
    callbacks: (
        Sequence[Mapping[str, Any] | Text | Listener | None]
        | Mapping[str, Any]
        | Text
        | Listener
        | None
    )
    """Run around each step."""
    loggers: (
        Sequence[Mapping[str, Any] | Text | Listener | None]
        | Mapping[str, Any]
        | Text
        | Listener
        | None
    )
    """Where metrics go."""
    grpo: Grpo | None
    """For `task: grpo`: sampling, rewards and the objective."""
    ppo: Ppo | None
    """For `task: ppo`: the same, and the critic."""
    dpo: Dpo | None
    """For `task: dpo`."""
    kto: Kto | None
    """For `task: kto`."""
    reward: Reward | None
    """For `task: reward`: a reward model or a classifier."""
    distill: Distill | Text | None
    """For `task: distill`."""
    job: Job | None
    """Where and how `hone job submit` runs this config."""
    extends: Sequence[Text] | Text | None
    """Files that this one builds on, relative to it."""
