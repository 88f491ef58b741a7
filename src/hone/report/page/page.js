
// Puts the page together.

// The charts that come first, in this order. The other metrics are one click away.
const LEADING = [/^reward$/, /^loss$/, /^eval_(.*_)?loss$/, /^eval_(?!.*(perplexity|\/))/, /^kl$/,
                 /^accuracy$/, /^learning_rate$/, /^grad_norm$/, /^tokens_per_second$/, /memory/];
const TITLES = new Map(Object.entries({
  loss: "Loss", eval_loss: "Evaluation loss", eval_accuracy: "Evaluation accuracy",
  reward: "Reward", eval_reward: "Evaluation reward", kl: "KL", accuracy: "Accuracy",
  learning_rate: "Learning rate", grad_norm: "Gradient norm",
  tokens_per_second: "Speed, tokens a second", peak_memory_gib: "Peak memory, GiB",
}));

const view = {
  runs: JSON.parse(byId("data").textContent).map((run, index) => ({
    ...run,
    index,
    isShown: true,
    config: new Map(run.config),
    curves: new Map(run.curves.map((curve) => [curve.name, curve])),
  })),
  charts: [],
  zoomed: null,

  zoom(steps) {
    this.zoomed = steps;
    this.update();
  },

  update() {
    const shown = this.runs.filter((run) => run.isShown);
    this.steps = this.zoomed ?? [0, Math.max(1, ...shown.map((run) => run.steps))];
    this.smoothing = Number(byId("smoothing").value);
    this.isLogarithmic = byId("logarithmic").checked;
    [byId("from").value, byId("to").value] = this.steps;
    byId("all-steps").hidden = this.zoomed === null;
    for (const chart of this.charts) chart.draw();
  },
};

function showRuns(runs) {
  const scores = ["reward", "loss", "eval_loss", "eval_reward"]
    .filter((name) => runs.some((run) => run.curves.has(name)));
  const rows = runs.map((run) => {
    const box = html("input", { type: "checkbox", checked: "" });
    box.onchange = () => {
      run.isShown = box.checked;
      view.update();
    };
    const planned = Number(run.config.get("train.steps"));
    const steps = formatCount(run.steps) + (planned > run.steps ? ` of ${formatCount(planned)}` : "");
    return [html("label", {}, box, runLabel(run)), steps + (run.finished === false ? ", unfinished" : ""),
            ...scores.map((name) => formatNumber(run.curves.get(name)?.last)),
            formatCount(run.tokens), formatDuration(run.seconds)];
  });
  const headings = ["Run", "Steps", ...scores.map((name) => TITLES.get(name)), "Tokens", "Time"];
  fillTable(byId("runs"), headings, rows);
}

function showCharts(runs) {
  const rank = (name) => [...LEADING, /^/].findIndex((pattern) => pattern.test(name));
  const names = [...new Set(runs.flatMap((run) => [...run.curves.keys()]))];
  names.sort((a, b) => rank(a) - rank(b) || a.localeCompare(b, "en", { numeric: true }));
  // A model may get most tokens right and no answer.
  if (names.includes("eval_perplexity")) TITLES.set("eval_accuracy", "Share of held-out tokens predicted");
  const add = (parent, name) => {
    view.charts.push(new Chart(name, TITLES.get(name) ?? name, view));
    parent.append(view.charts.at(-1).figure);
  };
  for (const name of names.filter((each) => rank(each) < LEADING.length)) add(byId("charts"), name);

  // There may be hundreds, so they are made when they are first asked for.
  const others = names.filter((name) => rank(name) === LEADING.length);
  const more = byId("more");
  more.firstElementChild.append(` (${others.length})`);
  more.hidden = others.length === 0;
  more.ontoggle = () => others.splice(0).forEach((name) => add(more.lastElementChild, name));
  more.open = view.charts.length === 0;
  byId("controls").hidden = names.length === 0;
  if (names.length === 0) byId("charts").append(html("p", {}, "No step has been logged yet."));
}

function showConfigs(runs) {
  const keys = [...new Set(runs.flatMap((run) => [...run.config.keys()]))];
  // The folder differs by necessity, and is in the name.
  const differs = (key) =>
    key !== "output_dir" && new Set(runs.map((run) => run.config.get(key) ?? "null")).size > 1;
  for (const [id, some] of [["differences", keys.filter(differs)], ["config", keys]]) {
    const rows = some.map((key) => [key, ...runs.map((run) => run.config.get(key) ?? "–")]);
    fillTable(byId(id).querySelector("table"), ["Key", ...runs.map(runLabel)], rows);
    byId(id).hidden = some.length === 0;
  }
}

function listenToControls() {
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("smoothing").oninput = byId("logarithmic").onchange = () => view.update();
  byId("all-steps").onclick = () => view.zoom(null);
  byId("from").onchange = byId("to").onchange = () => {
    const steps = [byId("from").valueAsNumber, byId("to").valueAsNumber];
    view.zoom(steps.every(Number.isFinite) ? steps.sort((a, b) => a - b) : null);
  };
}

document.title = `${view.runs.map((run) => run.name).join(", ")} · hone report`;
listenToControls();
view.update();
showRuns(view.runs);
showCharts(view.runs);
showConfigs(view.runs.filter((run) => run.config.size > 0));
showAnswers(view.runs);
showSamples(view.runs);
