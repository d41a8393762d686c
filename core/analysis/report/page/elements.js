"use strict";
// All of the run's text goes into the page through these, as text nodes and never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child !== null));
  return node;
}
const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => element("p", { class: "note" }, text);
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", {}, part) : part));

const showCount = (count) => count.toLocaleString("en-US");
function showNumber(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) return value.toExponential(1);
  return value.toLocaleString("en-US", { notation: size >= 1e6 ? "compact" : "standard", maximumSignificantDigits: size >= 1e6 ? 5 : 6 });
}
function showTime(ns) {
  const [unit, name] = [[1e9, "s"], [1e6, "ms"]].find(([size]) => Math.abs(ns) >= size) ?? [1e3, "\u00b5s"];
  return ns === 0 ? "0" : `${+(ns / unit).toPrecision(3)} ${name}`;
}

function showBytes(bytes) {
  const unit = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes / 0.977) / 10)));
  return bytes > 0 ? `${+(bytes / 1024 ** unit).toPrecision(3)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}` : "0";
}

// Light enough for dark text, on either background.
const palette = ["#f0b35e", "#7fb2f0", "#b9a5ec", "#6fcfa8", "#ee9bb4", "#f08c76", "#cbd16c", "#b4bcc6"];

// Strong enough for a thin line, on either background.
const runColour = (i) => ["#3b82f6", "#e8790c", "#16a36a", "#d9467e", "#8b5cf6", "#0ea5b7", "#a3900a", "#8a929c"][i % 8];

const run = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

function section(id, title, isThere, content) {
  if (isThere) main.append(element("section", { id }, element("h2", {}, title), content()));
}

// In a comparison, the text begins with a run's name, whose case must stay.
const finding = ({ severity, kind, text, advice, run: name }) =>
  element("div", { class: `finding is-${severity}` },
    element("p", {}, element("b", {}, severity), " ", withCode(name ? text : text[0].toUpperCase() + text.slice(1)),
      " ", element("span", { class: "note" }, `[${kind}]`)),
    advice ? element("p", { class: "note" }, withCode(advice)) : null);

function table(headings, rows) {
  return element("div", { class: "scroll" }, element("table", {},
    element("thead", {}, element("tr", {}, headings.map((heading) => element("th", {}, heading)))),
    element("tbody", {}, rows.map((cells) => element("tr", {}, cells.map((cell) => element("td", {}, cell)))))));
}

// `columns` are [heading, how to show a value]. A click on a heading sorts by it.
function sortableTable(columns, rows, sortedBy) {
  const mostRows = 500;
  const body = element("tbody");
  const headings = columns.map(([title], i) => {
    const heading = element("th", {}, element("button", {}, title));
    heading.onclick = () => {
      const now = heading.getAttribute("aria-sort");
      sort(i, now ? now === "ascending" : i > 0);
    };
    return heading;
  });
  function sort(column, descending) {
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const order = (a, b) => (typeof a[column] === "string" ? a[column].localeCompare(b[column], "en", { numeric: true }) : a[column] - b[column]);
    rows.sort(descending ? (a, b) => order(b, a) : order);
    const line = (row) => element("tr", {}, columns.map(([, show], i) => element("td", {}, show(row[i]))));
    body.replaceChildren(...rows.slice(0, mostRows).map(line));
  }
  sort(sortedBy, true);
  return [
    element("div", { class: "scroll" }, element("table", {}, element("thead", {}, element("tr", {}, headings)), body)),
    rows.length > mostRows ? note(`The first ${mostRows} of ${showCount(rows.length)} rows, in this order.`) : null,
  ];
}
