const memoryKinds = ["parameters", "gradients", "optimizer state", "activations", "other", "outside tensors"];
const memoryColours = [palette[2], palette[3], palette[4], palette[1], palette[0], palette[7]];

// Rows are [x, bytes of each kind]. A level holds until the next row.
function stackedChart(rows, showX) {
  const [width, height] = [510, 190];
  const below = (kinds, count) => kinds.slice(0, count).reduce((sum, bytes) => sum + Math.max(bytes, 0), 0);
  const [left, right] = [rows[0][0], rows.at(-1)[0]];
  const top = Math.max(1, ...rows.map(([, kinds]) => below(kinds, kinds.length)));
  const x = (value) => (66 + ((value - left) / (right - left || 1)) * (width - 84)).toFixed(1);
  const y = (value) => (height - 22 - (value / top) * (height - 30)).toFixed(1);
  const edge = (count) => rows.flatMap(([at, kinds], i) =>
    [at, rows[i + 1]?.[0] ?? at].map((end) => `${x(end)},${y(below(kinds, count))}`));
  const unit = 1024 ** Math.floor(Math.log2(top) / 10);
  return shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" },
    ticks(0, top / unit, 4).flatMap((value) => [
      shape("line", { class: "grid", x1: x(left), x2: x(right), y1: y(value * unit), y2: y(value * unit) }),
      shape("text", { x: 60, y: y(value * unit), dy: 4, "text-anchor": "end" }, showBytes(value * unit)),
    ]),
    ticks(left, right, 6).map((value) => shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, showX(value))),
    rows[0][1].map((_, kind) =>
      shape("polygon", { fill: memoryColours[kind], points: [...edge(kind + 1), ...edge(kind).reverse()].join(" ") })));
}

function memorySection({ devices, main_device: name, run: levels, step }) {
  const { peak, reserved, sees_only: sight } = devices[name];
  if (sight === "parameters") return [element("p", {}, `The memory of ${name} was not seen, since its allocator reports none.`)];
  const stack = (caption, rows, showX) =>
    rows?.length > 1 ? element("figure", { style: "flex:1 1 420px;margin:0" }, element("figcaption", {}, caption), stackedChart(rows, showX)) : null;
  const holders = peak.holders.map((holder) =>
    [holder.line || holder.function || "(unknown)", holder.bytes, holder.kind.replace("_", " "), holder.module]);
  return [
    element("p", {}, `Tensors on ${name} peak at ${showBytes(peak.bytes)}, in step ${showCount(peak.step)} (${peak.phase}).`,
      sight ? " Its allocator gives only totals, so only parameters have owners." : "",
      reserved ? ` Its allocator has reserved ${showBytes(reserved)}.` : ""),
    element("div", { style: "display:flex;flex-wrap:wrap;gap:20px" },
      stack(`During step ${step?.step}`, step?.rows, (seconds) => showTime(seconds * 1e9)),
      stack("At the end of each step", levels.map(([at, kinds, outside]) => [at, name === "cpu" ? [...kinds, outside] : kinds]), showNumber)),
    element("div", { class: "legend note" }, memoryKinds.slice(0, name === "cpu" ? 6 : 5).map((kind, i) =>
      element("span", {}, element("i", { style: `background:${memoryColours[i]}` }), kind))),
    ...sortableTable([["Made at", String], ["At the peak", showBytes], ["Kind", String], ["Module", String]], holders, 1),
  ];
}
