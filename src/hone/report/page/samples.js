
// What the model wrote, one step of one file at a time.

const CUT_OFF = ["max_tokens", "last_position"];

function turnRow({ role, text }) {
  return html("div", { class: role === "assistant" ? "turn" : "turn faint" },
              html("div", { class: "details" }, role), html("div", { class: "text" }, text));
}

function answerRow(answer) {
  const facts = Object.entries(answer.rewards ?? {})
    .map(([name, value]) => `${name} ${formatNumber(value)}`);
  if ("advantage" in answer) facts.push(`advantage ${formatNumber(answer.advantage, 3)}`);
  if (CUT_OFF.includes(answer.ending)) facts.push("cut off");
  if (answer.ending === "max_turns") facts.push("out of turns");
  const said = answer.turns?.map(turnRow) ?? [html("div", { class: "text" }, answer.text)];
  const row = html("div", { class: "answer" },
    html("div", {}, ...said,
         html("div", { class: "details" }, facts.join(" · "))));
  const verdict = answer.advantage > 0 ? "good" : answer.advantage < 0 ? "bad" : "";
  if ("reward" in answer) {
    row.prepend(html("div", { class: `reward ${verdict}`, title: "Reward" }, formatNumber(answer.reward, 3)));
  }
  return row;
}

function groupPanel({ prompt, answers }) {
  const bestFirst = [...answers].sort((a, b) => (b.reward ?? -Infinity) - (a.reward ?? -Infinity) || 0);
  return html("div", { class: "panel group" }, html("div", { class: "text prompt" }, prompt),
              ...bestFirst.map(answerRow));
}

function showSamples(runs) {
  const files = runs
    .flatMap((run) => run.samples.map((file) => ({ ...file, label: `${run.name}: ${file.file}` })))
    .filter((file) => file.steps.length > 0);
  if (files.length === 0) return;
  const fileChoice = html("select", { id: "sample-file" }, ...files.map((file) => html("option", {}, file.label)));
  const stepChoice = html("select", { id: "sample-step" });
  const share = html("span", { class: "faint" });
  const groups = html("div");

  stepChoice.onchange = () => {
    const file = files[fileChoice.selectedIndex];
    const step = file.steps[stepChoice.selectedIndex];
    const shown = step.groups.reduce((count, group) => count + group.answers.length, 0);
    share.textContent = `${shown} of this step's ${formatCount(step.total)} samples; ` +
                        `${file.steps.length} of the file's ${formatCount(file.total)} steps`;
    groups.replaceChildren(...step.groups.map(groupPanel));
  };
  fileChoice.onchange = () => {
    const { steps } = files[fileChoice.selectedIndex];
    stepChoice.replaceChildren(...steps.map(({ step }) => html("option", {}, formatCount(step))));
    stepChoice.selectedIndex = steps.length - 1;
    stepChoice.onchange();
  };
  fileChoice.onchange();
  byId("samples").append(
    html("form", {}, html("label", {}, "From", fileChoice), html("label", {}, "Step", stepChoice), share),
    groups);
  byId("samples").hidden = false;
}
