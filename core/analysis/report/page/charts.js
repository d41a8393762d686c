// Round numbers between two others.
function ticks(low, high, about) {
  const rough = (high - low) / about;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  const count = Math.min(Math.floor(high / gap) - first + 1, 2 * about);
  return Array.from({ length: count > 0 ? count : 0 }, (_, i) => (first + i) * gap);
}

// Points are [x, mean, min, max]. The line is the mean, the band the range, and `dots` stand apart.
function chart(points, { dots = [], width = 330, height = 150, show = showNumber, fromZero = false } = {}) {
  const all = [...points, ...dots];
  const extent = (values) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return high > low ? [low, high] : [low - (Math.abs(low) / 2 || 1), high + (Math.abs(high) / 2 || 1)];
  };
  const [left, right] = extent(all.map((point) => point[0]));
  const [bottom, top] = extent([...all.flatMap((point) => point.slice(2)), ...(fromZero ? [0] : [])]);
  const x = (value) => (58 + ((value - left) / (right - left)) * (width - 76)).toFixed(1);
  const y = (value) => (height - 22 - ((value - bottom) / (top - bottom)) * (height - 30)).toFixed(1);
  const along = (list, column) => list.map((point) => `${x(point[0])},${y(point[column])}`).join(" ");
  const marks = (points.length < 2 ? all : dots).map((point) => `M${x(point[0])},${y(point[3])}h0`);
  return shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" },
    ticks(bottom, top, 4).flatMap((value) => [
      shape("line", { class: "grid", x1: x(left), x2: x(right), y1: y(value), y2: y(value) }),
      shape("text", { x: 52, y: y(value), dy: 4, "text-anchor": "end" }, show(value)),
    ]),
    ticks(left, right, Math.round(width / 80)).map((value) =>
      shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, showNumber(value))),
    shape("polygon", { class: "range", points: `${along(points, 3)} ${along([...points].reverse(), 2)}` }),
    shape("polyline", { class: "mean", points: along(points, 1) }),
    shape("path", { class: "dots", d: marks.join("") }));
}

const curves = (list) =>
  element("div", { class: "charts" },
    list.map(({ name, points }) => element("figure", {}, element("figcaption", {}, name), chart(points))));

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
  inference: "#8fd3e0", device_wait: palette[5], other: palette[7], looptap: palette[6],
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

// `stacks` are [count, names], and each one's first name is its share.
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
