function spanTable(id, title, sortedBy) {
  const hasDevice = run[id].some((row) => row[6] > 0);
  const times = ["Total", "Self", "Median", "95th percentile", ...(hasDevice ? ["On the device"] : [])].map((heading) => [heading, showTime]);
  section(id, title, run[id].length, () =>
    sortableTable([["Name", String], ["Calls", showCount], ...times], run[id], hasDevice ? 6 : sortedBy));
}

function ownCost() {
  const { events, steps, dropped, callbacks } = run.traced;
  const total = (key) => run.statuses.reduce((sum, status) => sum + status[key], 0);
  const lines = [
    `${showCount(events)} events were read, from ${showCount(steps)} recorded steps.`,
    steps ? `Callbacks and profilers took ${showTime(callbacks / steps)} of the loop's time in a recorded step, on average.` : null,
    run.statuses.length ? `Trace handlers took ${showTime(total("handler_cpu_seconds") * 1e9)} of CPU time, in the background.` : null,
    `${showCount(Math.max(dropped, total("dropped_records")))} records and ${showCount(total("dropped_windows"))} windows were dropped.`,
  ];
  return lines.map((line) => line && element("p", {}, line));
}

document.title = `${run.name}: looptap report`;
const [status] = run.statuses;
main.append(
  element("h1", {}, run.name),
  note([
    `${showCount(run.steps)} ${run.noun}s`,
    status?.experiment && status.experiment !== "default" ? `experiment ${status.experiment}` : null,
    run.statuses.length > 1 ? `${run.statuses.length} ranks` : null,
    run.changes ? `set against ${run.changes.baseline}` : null,
  ].filter(Boolean).join(" \u00b7 ")));

const isLoss = ({ name }) => run.losses.includes(name);
const turnMarks = run.turns.slice(1, 12).filter(([, model], i) => model !== run.turns[i][1]).map(([step, model]) => [step, `model ${model + 1}`]);
const marksFor = (name) => run.findings
  .filter(({ kind, metric, step }) => typeof step === "number" && (metric ?? name) === name && !["no_gradient", "slow_step"].includes(kind))
  .flatMap(({ kind, step, steps }) => (Array.isArray(steps) ? steps.slice(0, 8) : [step]).map((at) => [at, kind.replaceAll("_", " ")]));

section("findings", "Findings", true, () => [
  run.verdict ? element("p", {}, run.verdict) : null,
  ...run.findings.map(finding),
  ...run.coverage.map((line) => note(withCode(line))),
]);
section("changes", "Self time in a step, before and after", run.changes?.rows.length, () =>
  sortableTable([["Name", String], ["Before", showTime], ["After", showTime], ["Slower by", showTime]], run.changes.rows, 3));
section("shares", "Where the loop's time goes", run.time, () => [
  run.shares ? shareBar(run.shares) : null,
  note(withCode(run.time.split("\n")[0])),
  run.speedUps ? note(run.speedUps) : null,
]);
section("tree", "The model", run.moduleTree.length, () => [
  moduleTree(run.moduleTree, run.usualStep),
  run.tracedSteps ? note(`The times and shares are those of ${run.tracedSteps}.`) : null,
]);
section("samples", "Sampled stacks", run.samples.length, () => [
  flameGraph(run.samples),
  note("A box's width is its share of the loop's time, and the functions that it calls lie below it."),
]);
section("threads", "Other threads", run.threads.length, () => [
  flameGraph(run.threads),
  note("They are sampled while they compute, and while the loop waits for them."),
]);
section("losses", "Losses, by step", run.metrics.some(isLoss), () =>
  lossCharts(run.metrics.filter(isLoss).sort((a, b) => b.points.length - a.points.length)
    .map(({ name, points }) => ({ name, lines: [points], marks: [...marksFor(name), ...turnMarks] }))));
section("steps", run.noun === "call" ? "Time from call to call" : "Step time", run.stepTimes.whole.length + run.stepTimes.traced.length, () => [
  chart([run.stepTimes.whole], {
    dots: run.stepTimes.traced, width: 1040, height: 170, show: showTime, fromZero: true,
    marks: run.findings.filter(({ kind }) => kind === "slow_step").map(({ step }) => [step, "slow step"]),
  }),
  note("Over all steps, the line is the mean and the band reaches the slowest. The dots are traced steps."),
]);
section("phases", "A median traced step, by phase", run.phases.ranks.length > (run.shares ? 1 : 0), () => phaseBars(run.phases));
section("memory", "Memory", run.memory, () => memorySection(run.memory));
section("timeline", "Timeline", run.timeline.excerpts.length, () => timeline(run.timeline, run.phases.ranks.length > 1));
spanTable("modules", "Modules' spans", 3);
spanTable("operators", "Operators", 3);
spanTable("spans", "Spans", 2);
section("metrics", "Other metrics, by step", !run.metrics.every(isLoss), () => curves(run.metrics.filter((each) => !isLoss(each))));
section("counters", "Counters, by second", run.counters.length, () => curves(run.counters));
section("nan", "NaN reports", run.nan.length, () => run.nan.map(({ message }) => element("p", {}, message)));
section("rules", "Rules", run.rules.length, () =>
  table(["Rule", "Group", "Result"], run.rules.map(([id, group, state, why]) => [id, group, withCode(why ? `not seen, since ${why}` : state)])));
section("cost", "looptap's own cost", true, ownCost);
section("config", "Config", run.config, () => element("pre", { class: "scroll" }, run.config));
