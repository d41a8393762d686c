const { runs } = run;
const dash = "\u2013";
const named = (each, i) => element("span", { class: "legend" }, element("i", { style: `background:${runColour(i)}` }), each.name);
const sideBySide = (rows) => table(["", ...runs.map(named)], rows.map(([label, cell]) => [label, ...runs.map(cell)]));
const signed = (share) => `${share < 0 ? "\u2212" : "+"}${Math.abs(100 * share).toFixed(1)}%`;
const withChange = (text, change) => (change ? `${text} (${change})` : text);

function stepTime({ step_seconds: step, step_change: change }) {
  return step ? withChange(showTime(step.value * 1e9), change && `${signed(change.value)}${change.low === null ? "" : `, from ${signed(change.low)} to ${signed(change.high)}`}`) : dash;
}
const memory = ({ peak_bytes: bytes, peak_change: change }) => (bytes ? withChange(showBytes(bytes), change !== null && signed(change)) : dash);
const metricNames = [...new Set(runs.flatMap(({ curves: own }) => Object.keys(own)))];
const linesOf = (name) => runs.map(({ curves: own }) => (Object.hasOwn(own, name) ? own[name] : []));
const isLoss = (name) => /loss/i.test(name);
const key = () => element("p", { class: "note" }, runs.flatMap((each, i) => [named(each, i), "\u2003"]));

document.title = `${runs.map(({ name }) => name).join(", ")}: looptap comparison`;
main.append(element("h1", {}, `${runs.length} run${runs.length > 1 ? "s" : ""} side by side`), note(`Set against ${runs[0].name}`));

section("findings", "Findings", run.findings.length, () => run.findings.map(finding));
section("results", "Results", true, () => sideBySide([
  ["Experiment", ({ experiment }) => experiment || dash],
  ["Steps", ({ steps }) => showCount(steps)],
  ["Step time, at its quickest", stepTime],
  ["Mean step", ({ step_seconds: step }) => (step ? showTime(step.mean * 1e9) : dash)],
  [`Peak memory (${run.memory_of})`, memory],
  ...[...new Set(runs.flatMap(({ metrics }) => Object.keys(metrics)))].map((name) =>
    [name, ({ metrics }) => (!Object.hasOwn(metrics, name) ? dash : metrics[name] === null ? "not finite" : showNumber(metrics[name]))]),
]));
section("config", "Keys that differ", Object.keys(run.config).length, () =>
  sideBySide(Object.entries(run.config).map(([name, values]) => [name, (_, i) => values[i] ?? dash])));
section("shares", "Where the loop's time goes", runs.some(({ shares }) => shares), () =>
  runs.flatMap((each, i) => (each.shares ? [element("p", {}, named(each, i)), ...shareBar(each.shares)] : [])));
section("losses", "Losses, by step", metricNames.some(isLoss), () =>
  [key(), ...lossCharts(metricNames.filter(isLoss).map((name) => ({ name, lines: linesOf(name) })))]);
section("steps", "Step time", runs.some(({ step_times: times }) => times.length), () =>
  [key(), chart(runs.map(({ step_times: times }) => times), { width: 1040, height: 190, show: showTime, fromZero: true })]);
section("metrics", "Other metrics, by step", !metricNames.every(isLoss), () =>
  [key(), element("div", { class: "charts" }, metricNames.filter((name) => !isLoss(name)).map((name) => figure(name, chart(linesOf(name)))))]);
