"use strict";

// Elements and numbers as text. Strings become text nodes and are never parsed as markup.

const byId = (id) => document.getElementById(id);
const SVG = byId("drawing").content.firstElementChild;
const COLOURS = 8;
const DASHES = ["none", "6 3", "2 2", "8 2 2 2"];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(SVG.namespaceURI, tag), attributes, children);

function inColourOf(run, node) {
  node.style.color = `var(--colour-${run.index % COLOURS})`;
  node.style.strokeDasharray = DASHES[Math.floor(run.index / COLOURS) % DASHES.length];
  return node;
}

function runLabel(run) {
  const swatch = svg("svg", { class: "swatch" }, svg("path", { class: "curve", d: "M0 4H18" }));
  return html("span", { class: "run", title: run.name }, inColourOf(run, swatch),
              html("bdi", {}, run.name));
}

const formatCount = (count) => Math.round(count).toLocaleString("en-US");

function formatNumber(value, digits = 4) {
  if (typeof value !== "number") return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  if (size !== 0 && (size < 1e-3 || size >= 1e12)) return rounded.toExponential();
  return size >= 1000 ? formatCount(value) : String(rounded);
}

// Short, and with just enough digits to tell it from a neighbour `gap` away.
function formatTick(value, gap) {
  const size = Math.abs(value);
  if (size < gap / 2) return "0";
  const digits = Math.min(Math.max(Math.floor(Math.log10(size)) - Math.floor(Math.log10(gap)), 0), 14) + 1;
  if (size < 1e4 || size >= 1e12) return formatNumber(value, digits);
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits });
}

function formatDuration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const [whole, large, small] =
    seconds < 3599.5 ? [Math.round(seconds), "m", "s"] : [Math.round(seconds / 60), "h", "m"];
  return `${formatCount(Math.floor(whole / 60))}${large} ${String(whole % 60).padStart(2, "0")}${small}`;
}

function fillTable(table, headings, rows) {
  table.replaceChildren(
    html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading))),
    ...rows.map(([name, ...cells]) =>
      html("tr", {}, html("th", { scope: "row" }, name), ...cells.map((cell) => html("td", {}, cell)))));
}
