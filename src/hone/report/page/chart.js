
// One metric of every run. `view` holds what all charts share: the runs, the steps and the scale.

const MARGIN = { top: 8, right: 14, bottom: 20 };
const FEW_POINTS = 40;
const LETTER_WIDTH = 6.6;

// A mean of the neighbours on both sides, so that the curve does not lag behind the values.
function smoothed(values, strength) {
  const reach = Math.floor((values.length * strength ** 2) / 1000);
  return values.map((_, i) => {
    const own = Math.min(reach, i);
    const near = values.slice(i - own, i + own + 1);
    return near.reduce((mean, value) => mean + value / near.length, 0);
  });
}

function pointsOf(curve, view) {
  const trend = curve.step.length > FEW_POINTS ? smoothed(curve.value, view.smoothing) : curve.value;
  const points = curve.step.map((last, i) => {
    const [first, value] = [curve.from?.[i] ?? last, curve.value[i]];
    const [low, high] = [curve.low?.[i] ?? value, curve.high?.[i] ?? value];
    return { first, last, step: (first + last) / 2, value, low, high, trend: trend[i] };
  });
  return points.filter((point) => point.last >= view.steps[0] && point.first <= view.steps[1]);
}

const nearestTo = (step, points) =>
  points.reduce((best, each) => (Math.abs(each.step - step) < Math.abs(best.step - step) ? each : best));

class Chart {
  constructor(name, title, view) {
    Object.assign(this, { name, view, lines: [], pointed: null, dragStart: null });
    this.drawing = filled(SVG.cloneNode(), { "aria-label": `${title} by step` }, []);
    this.readouts = html("div");
    this.figure = html("figure", { class: "panel", "data-metric": name },
                       html("figcaption", {}, html("bdi", {}, title)), this.drawing, this.readouts);
    this.listen();
    new ResizeObserver(() => this.draw()).observe(this.drawing);
  }

  draw() {
    const { width, height } = this.drawing.getBoundingClientRect();
    if (width === 0) return;
    this.lines = this.view.runs
      .filter((run) => run.isShown && run.curves.has(this.name))
      .map((run) => ({ run, curve: run.curves.get(this.name) }))
      .map((line) => ({ ...line, points: pointsOf(line.curve, this.view) }));
    const all = this.lines.flatMap((line) => line.points);
    const low = all.reduce((least, point) => Math.min(least, point.low), all[0]?.low ?? 0);
    const high = all.reduce((most, point) => Math.max(most, point.high), all[0]?.high ?? 1);
    const values = (this.view.isLogarithmic && low > 0 ? logarithmicAxis : linearAxis)(low, high);
    const left = 8 + LETTER_WIDTH * Math.max(4, ...values.ticks.map(([, label]) => label.length));
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const steps = stepAxis(this.view.steps, Math.max(Math.floor(width / 60), 3));
    const within = (share) => Math.min(Math.max(share, 0), 1);
    this.x = (step) => (left + within(steps.share(step)) * (right - left)).toFixed(1);
    this.y = (value) => (bottom - values.share(value) * (bottom - MARGIN.top)).toFixed(1);
    this.stepAt = (x) => steps.stepAt(within((x - left) / (right - left)));
    this.bottom = bottom;
    this.overlay = svg("g");
    this.drawing.replaceChildren(
      ...values.ticks.flatMap(([value, label]) => [
        svg("path", { class: "grid", d: `M${left} ${this.y(value)}H${right}` }),
        svg("text", { x: left - 6, y: this.y(value), dy: 4, "text-anchor": "end" }, label)]),
      ...steps.ticks.map(([step, label]) =>
        svg("text", { x: this.x(step), y: height - 4, "text-anchor": "middle" }, label)),
      ...this.lines.filter((line) => line.points.length > 0).map((line) => this.drawLine(line)),
      this.overlay);
    this.point(null);
  }

  drawLine({ run, curve, points }) {
    const through = (some, key) => some.map((p) => `${this.x(p.step)} ${this.y(p[key])}`).join("L");
    const group = inColourOf(run, svg("g"));
    if (curve.low) {
      const outline = `M${through(points, "high")}L${through([...points].reverse(), "low")}Z`;
      group.append(svg("path", { class: "band", d: outline }));
    } else if (this.view.smoothing > 0) {
      group.append(svg("path", { class: "raw", d: `M${through(points, "value")}` }));
    }
    group.append(svg("path", { class: "curve", d: `M${through(points, "trend")}` }));
    if (points.length <= FEW_POINTS) group.append(...points.map((point) => this.dot(point, 2.5)));
    return group;
  }

  dot(point, radius) {
    return svg("circle", { class: "dot", cx: this.x(point.step), cy: this.y(point.value), r: radius });
  }

  // Shows the values near a step, or with null the last ones.
  point(step) {
    this.pointed = step;
    this.overlay.replaceChildren();
    this.readouts.replaceChildren();
    if (step !== null) {
      const [from, to] = [this.dragStart ?? step, step].sort((a, b) => a - b).map(this.x);
      this.overlay.append(
        svg("path", { class: "selection", d: `M${from} 0H${to}V${this.bottom}H${from}Z` }),
        svg("path", { class: "cursor", d: `M${this.x(step)} 0V${this.bottom}` }));
    }
    for (const { run, curve, points } of this.lines) {
      let [value, place] = [curve.last, `step ${formatCount(curve.step.at(-1))}`];
      if (step !== null && points.length > 0) {
        const near = nearestTo(step, points);
        const range = `mean of ${formatCount(near.first)}–${formatCount(near.last)}`;
        [value, place] = [near.value, near.first < near.last ? range : `step ${formatCount(near.last)}`];
        this.overlay.append(inColourOf(run, this.dot(near, 4)));
      }
      if (curve.step.length > 0) {
        this.readouts.append(html("div", { class: "readout" }, runLabel(run),
          html("span", { class: "faint" }, place), html("b", {}, formatNumber(value))));
      }
      if (!curve.not_finite) continue;
      const { count, first } = curve.not_finite;
      const others = count > 1 ? ` and ${formatCount(count - 1)} more` : "";
      this.readouts.append(html("p", { class: "warning" }, html("bdi", {}, run.name),
                                `: not finite at step ${formatCount(first)}${others}`));
    }
  }

  // A mouse drags to zoom. A finger only points, since its drags scroll the page.
  listen() {
    const on = (type, action) => this.drawing.addEventListener(type, action);
    const stepOf = (event) => this.stepAt(event.clientX - this.drawing.getBoundingClientRect().left);
    on("pointermove", (event) => this.point(stepOf(event)));
    on("pointerleave", (event) => event.pointerType === "mouse" && this.point(null));
    on("blur", () => this.point(null));
    on("dblclick", () => this.view.zoom(null));
    on("pointerdown", (event) => {
      if (event.pointerType === "mouse" && event.button === 0) {
        this.dragStart = stepOf(event);
        this.drawing.setPointerCapture(event.pointerId);
      }
      this.point(stepOf(event));
    });
    on("pointerup", (event) => {
      const [from, to] = [this.dragStart ?? stepOf(event), stepOf(event)].sort((a, b) => a - b);
      this.dragStart = null;
      if (this.x(to) - this.x(from) > 8) this.view.zoom([Math.floor(from), Math.ceil(to)]);
    });
    on("keydown", (event) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction) return;
      const [first, last] = this.view.steps;
      const step = (this.pointed ?? last) + direction * Math.ceil((last - first) / 100);
      this.point(Math.min(Math.max(step, first), last));
      event.preventDefault();
    });
  }
}
