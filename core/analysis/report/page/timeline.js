// Gives each span a row: its depth on its thread, below the thread's name.
function layOut(tracks) {
  const labels = [];
  const boxes = [];
  let rows = 0;
  for (const track of tracks) {
    labels.push([rows, track.name]);
    const top = ++rows;
    const open = [];
    for (const [begin, length, name] of track.spans.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
      while (open.length && open.at(-1) <= begin) open.pop();
      const row = top + Math.min(open.length, 30);
      boxes.push({ begin, length, name, row });
      rows = Math.max(rows, row + 1);
      open.push(begin + length);
    }
  }
  return { labels, boxes, rows, end: boxes.reduce((end, box) => Math.max(end, box.begin + box.length), 1) };
}

function timeline({ names, excerpts }, manyRanks) {
  const rowHeight = 19;
  const canvas = element("canvas");
  const readout = note("");
  const range = element("span", { class: "note", id: "range" });
  const title = ({ rank, first, last, step }) =>
    (step ? `Step ${showCount(first)}: ${showTime(step)}` : `Steps ${showCount(first)} to ${showCount(last)}`) + (manyRanks ? `, rank ${rank}` : "");
  const choice = element("select", { "aria-label": "Steps to show" }, excerpts.map((each) => element("option", {}, title(each))));
  let layout, from, to;

  function colour(name) {
    const phase = ["dataloader", "forward", "loss", "backward", "optimizer", "reduce", "callback/", "event/"].findIndex((word) => name.includes(word));
    return palette[phase >= 0 ? phase : [...name].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % 7];
  }
  const colours = names.map(colour);

  function draw() {
    const [width, height] = [canvas.clientWidth, Math.min(layout.rows, 400) * rowHeight + 2];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.fillStyle = getComputedStyle(readout).color;
    for (const [row, name] of layout.labels) pen.fillText(name, 0, row * rowHeight + 14);
    const x = (ns) => Math.min(Math.max(((ns - from) / (to - from)) * width, 0), width);
    for (const { begin, length, name, row } of layout.boxes) {
      if (begin > to || begin + length < from) continue;
      const [left, size] = [x(begin), x(begin + length) - x(begin)];
      pen.fillStyle = colours[name];
      pen.fillRect(left, row * rowHeight, Math.max(size - 0.5, 0.5), rowHeight - 1);
      pen.fillStyle = "#14171b";
      if (size > 30) pen.fillText(names[name].slice(0, (size - 6) / 6.6), left + 3, row * rowHeight + 13, size - 6);
    }
    range.textContent = ` ${showTime(to - from)} shown, from ${showTime(from)}`;
  }
  function view(start, length) {
    length = Math.min(Math.max(length, 100), layout.end);
    from = Math.min(Math.max(start, 0), layout.end - length);
    to = from + length;
    draw();
  }
  const zoom = (factor, at = 0.5) => view(from + (to - from) * at * (1 - factor), (to - from) * factor);
  const button = (label, onclick) => Object.assign(element("button", {}, label), { onclick });

  choice.onchange = () => {
    layout = layOut(excerpts[choice.selectedIndex].tracks);
    view(0, Infinity);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, event.offsetX / canvas.clientWidth);
  };
  canvas.onpointermove = (event) => {
    const nsPerPixel = (to - from) / canvas.clientWidth;
    if (event.buttons) view(from - event.movementX * nsPerPixel, to - from);
    const [at, row] = [from + event.offsetX * nsPerPixel, Math.floor(event.offsetY / rowHeight)];
    const box = layout.boxes.find((each) => each.row === row && each.begin <= at && at <= each.begin + each.length + nsPerPixel);
    readout.textContent = box ? `${names[box.name]}: ${showTime(box.length)}` : "Scroll to zoom, and drag to move.";
  };
  readout.textContent = "Scroll to zoom, and drag to move.";
  addEventListener("load", choice.onchange);
  addEventListener("resize", () => layout && draw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return [
    element("p", {}, choice, " ", button("Zoom in", () => zoom(0.5)), " ", button("Zoom out", () => zoom(2)), range),
    element("div", { class: "scroll" }, canvas),
    readout,
  ];
}
