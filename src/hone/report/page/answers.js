
// The scores of eval.metrics, and the answers behind them.

const LEVEL = 0.05;

function verdict({ own, other, p }) {
  const chance = p < 0.001 ? "p < 0.001" : `p = ${formatNumber(p, 2)}`;
  if (p >= LEVEL) return html("span", {}, `no more than chance (${chance})`);
  return html("span", { class: own > other ? "good" : "bad" }, `${own > other ? "better" : "worse"} (${chance})`);
}

function showScores(runs) {
  const rows = runs.flatMap((run) => run.answers.scores.map(({ name, mean, low, high, base }) =>
    [runLabel(run), name, formatCount(run.answers.step), formatNumber(mean, 3),
     `${formatNumber(low, 3)} to ${formatNumber(high, 3)}`, formatNumber(base?.other, 3), base ? verdict(base) : "–"]));
  fillTable(byId("scores"), ["Run", "Metric", "Step", "Score", "95% interval", "Base model", "Against the base"], rows);

  const others = runs.slice(1).flatMap((run) => {
    const results = run.answers.against_first;
    if (results.length === 0) return [[runLabel(run), "–", "0", "–", "–", "no row with the same metric in both"]];
    return results.map((result) => [runLabel(run), result.name, formatCount(result.rows),
                                    formatNumber(result.own, 3), formatNumber(result.other, 3), verdict(result)]);
  });
  fillTable(byId("comparison"), ["Run", "Metric", "Shared rows", "Its score", runLabel(runs[0]), "The difference"], others);
  byId("comparison").parentElement.hidden = others.length === 0;
}

function scoredAnswer(label, { text, scores = {}, ending }) {
  const facts = Object.entries(scores).map(([name, value]) => `${name} ${formatNumber(value, 3)}`);
  if (CUT_OFF.includes(ending)) facts.push("cut off");
  const mark = facts.length === 0 ? "" : Object.values(scores).every((value) => value >= 1) ? "good" : "bad";
  return html("div", { class: "answer" }, html("div", { class: `reward ${mark}` }, label),
              html("div", {}, html("div", { class: "text" }, text), html("div", { class: "details" }, facts.join(" · "))));
}

function rowPanel({ row, prompt, right, before, after }) {
  return html("div", { class: "panel group" },
    html("div", { class: "text prompt" }, prompt, html("div", { class: "details" }, row)),
    ...(right === null ? [] : [scoredAnswer("Right", { text: right })]),
    ...(before === null ? [] : [scoredAnswer("Before", before)]),
    scoredAnswer("After", after));
}

function showAnswers(all) {
  const runs = all.filter((run) => run.answers);
  if (runs.length === 0) return;
  showScores(runs);
  const choice = html("select", { id: "answers-run" }, ...runs.map((run) => html("option", {}, run.name)));
  const share = html("span", { class: "faint" });
  const panels = html("div");
  choice.onchange = () => {
    const { step, total, failures, rows } = runs[choice.selectedIndex].answers;
    share.textContent = `At step ${formatCount(step)}, ${formatCount(failures)} of ${formatCount(total)} answers ` +
                        `have a score below 1. Here are ${rows.length}, the worst first.`;
    panels.replaceChildren(...rows.map(rowPanel));
  };
  choice.onchange();
  byId("answers").append(html("form", {}, html("label", {}, "Run", choice), share), panels);
  byId("answers").hidden = byId("results").hidden = false;
}
