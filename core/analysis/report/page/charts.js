// Round numbers between two others.
function ticks(low, high, about) {
  const rough = (high - low) / about;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  const count = Math.min(Math.floor(high / gap) - first + 1, 2 * about);
  return Array.from({ length: count > 0 ? count : 0 }, (_, i) => (first + i) * gap);
}

// Powers of ten between two logarithms; or 1, 2 and 5 times them, where those are too few.
function logTicks(low, high) {
  const powers = ticks(low, high, 5).filter(Number.isInteger).map((power) => 10 ** power);
  if (high - low > 2) return powers;
  const near = [-1, 0, 1, 2].flatMap((i) => [1, 2, 5].map((factor) => factor * 10 ** (Math.floor(low) + i + 1)));
  const inside = near.filter((value) => value >= 10 ** low && value <= 10 ** high);
  return inside.length > 2 ? inside : ticks(10 ** low, 10 ** high, 4);
}

// Each of `lines` is a list of [x, mean, min, max]. One line has a band for its range, and several
// have colours. `dots` stand apart, and `marks` are [x, label].
function chart(lines, { dots = [], marks = [], width = 330, height = 150, show = showNumber, fromZero = false, log = false } = {}) {
  const all = [...lines.flat(), ...dots];
  const scale = log ? Math.log10 : (value) => value;
  const extent = (values) => {
    const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
    return high > low ? [low, high] : [low - (Math.abs(low) / 2 || 1), high + (Math.abs(high) / 2 || 1)];
  };
  const [left, right] = extent([...all, ...marks].map((point) => point[0]));
  const shown = (point) => (lines.length > 1 ? [point[1]] : point.slice(2));
  const [bottom, top] = extent([...all.flatMap(shown), ...(fromZero ? [0] : [])].map(scale));
  const x = (value) => (58 + ((value - left) / (right - left)) * (width - 76)).toFixed(1);
  const y = (value) => (height - 22 - ((scale(value) - bottom) / (top - bottom)) * (height - 30)).toFixed(1);
  const along = (list, column) => list.map((point) => `${x(point[0])},${y(point[column])}`).join(" ");
  const asDots = (list) => list.map((point) => `M${x(point[0])},${y(point[3])}h0`).join("");
  const line = (points, i) => {
    const style = lines.length > 1 ? `stroke:${runColour(i)}` : "";
    return [
      lines.length > 1 ? null : shape("polygon", { class: "range", points: `${along(points, 3)} ${along([...points].reverse(), 2)}` }),
      points.length > 1 ? shape("polyline", { class: "mean", style, points: along(points, 1) }) : shape("path", { class: "dots", style, d: asDots(points) }),
    ];
  };
  const mark = ([at, label], i) => {
    const isLate = x(at) > width - 90;
    return [
      shape("line", { class: "mark", x1: x(at), x2: x(at), y1: 4, y2: height - 22 }),
      shape("text", { class: "label", x: x(at), y: 14 + 13 * (i % 4), dx: isLate ? -5 : 5, "text-anchor": isLate ? "end" : "start" }, label),
    ];
  };
  return shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" },
    (log ? logTicks(bottom, top) : ticks(bottom, top, 4)).flatMap((value) => [
      shape("line", { class: "grid", x1: x(left), x2: x(right), y1: y(value), y2: y(value) }),
      shape("text", { x: 52, y: y(value), dy: 4, "text-anchor": "end" }, show(value)),
    ]),
    ticks(left, right, Math.round(width / 80)).map((value) =>
      shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, showNumber(value))),
    lines.flatMap(line),
    shape("path", { class: "dots", d: asDots(dots) }),
    marks.flatMap(mark));
}

const figure = (caption, content) => element("figure", {}, element("figcaption", {}, caption), content);
const curves = (list) => element("div", { class: "charts" }, list.map(({ name, points }) => figure(name, chart([points]))));

// Charts on a log scale, which a checkbox switches off. Each of `list` has a name, lines and marks.
function lossCharts(list) {
  const charts = element("div", { class: "charts wide" });
  const box = element("input", { type: "checkbox", checked: "" });
  const size = list.length > 1 ? { width: 510, height: 190 } : { width: 1040, height: 220 };
  // A log scale has no place for zero, so a loss that touches it is drawn down to its least other value.
  const aboveZero = (lines) => {
    const least = lines.flat().flatMap((point) => point.slice(1)).reduce((low, value) => (value > 0 ? Math.min(low, value) : low), Infinity);
    return lines.map((points) => points.map(([at, ...values]) => [at, ...values.map((value) => Math.max(value, least))]));
  };
  box.onchange = () => charts.replaceChildren(...list.map(({ name, lines, marks }) => {
    const log = box.checked && lines.flat().every((point) => point[2] >= 0) && lines.flat().some((point) => point[3] > 0);
    return figure(box.checked && !log ? `${name} (on a linear scale, since it is not positive)` : name,
      chart(log ? aboveZero(lines) : lines, { ...size, log, marks }));
  }));
  box.onchange();
  return [charts, element("label", { class: "note" }, box, " Log scale")];
}

function phaseBars({ names, ranks }) {
  const sum = (parts) => parts.reduce((a, b) => a + b, 0);
  const longest = Math.max(...ranks.map(({ parts }) => sum(parts)));
  const bar = ({ rank, parts }) => [
    element("span", { class: "note" }, ranks.length > 1 ? `rank ${rank}` : showTime(sum(parts))),
    element("div", { class: "bar" }, parts.map((ns, i) =>
      element("span", { style: `width:${(100 * ns) / longest}%;background:${palette[i]}`, title: `${names[i]}: ${showTime(ns)}` },
        ns > 0.1 * longest ? `${names[i]} ${Math.round((100 * ns) / sum(parts))}%` : ""))),
  ];
  const key = (name, i) => ranks.some(({ parts }) => parts[i] > 0)
    ? element("span", {}, element("i", { style: `background:${palette[i]}` }), ranks.length > 1 ? name : `${name} ${showTime(ranks[0].parts[i])}`)
    : null;
  return [element("div", { class: "split" }, ranks.flatMap(bar)), element("div", { class: "legend note" }, names.map(key))];
}

const shareColours = {
  data: palette[0], forward: palette[1], backward: palette[3], optimizer: palette[4], eval: palette[2],
  inference: "#8fd3e0", device_wait: palette[5], collective_wait: "#d9a6d4", other: palette[7], looptap: palette[6],
};
const percent = (share) => `${(100 * share).toFixed(share < 0.095 ? 1 : 0)}%`;

function shareBar(shares) {
  const parts = Object.keys(shareColours).filter((name) => shares[name] >= 0.0005).map((name) => [name, shares[name]]);
  return [
    element("div", { class: "bar" }, parts.map(([name, share]) =>
      element("span", { style: `width:${100 * share}%;background:${shareColours[name]}`, title: `${name} ${percent(share)}` },
        share > 0.1 ? `${name} ${percent(share)}` : ""))),
    element("div", { class: "legend note" }, parts.map(([name, share]) =>
      element("span", {}, element("i", { style: `background:${shareColours[name]}` }), `${name} ${percent(share)}`))),
  ];
}

// `stacks` are [seconds, names], and each one's first name is its share or its thread.
function flameGraph(stacks) {
  const root = { count: 0, children: new Map() };
  for (const [count, names] of stacks) {
    let node = root;
    root.count += count;
    for (const name of names) {
      if (!node.children.has(name)) node.children.set(name, { count: 0, children: new Map() });
      node = node.children.get(name);
      node.count += count;
    }
  }
  const colourOf = (name) => (Object.hasOwn(shareColours, name) ? shareColours[name] : shareColours.other);
  const row = (parent, colour) => element("div", { class: "flames" },
    [...parent.children].filter(([, { count }]) => count >= 0.003 * root.count).sort((a, b) => b[1].count - a[1].count).map(([name, node]) =>
      element("div", { style: `width:${(100 * node.count) / parent.count}%` },
        element("span", { style: `background:${colour ?? colourOf(name)}`, title: `${name}: ${percent(node.count / root.count)}` }, name),
        row(node, colour ?? colourOf(name)))));
  return row(root);
}
