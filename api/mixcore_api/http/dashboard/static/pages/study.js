import { get, post, remove, submitter } from "../api.js";
import { fill, h, update } from "../dom.js";
import { count, counted, decimal, duration, ended, measure, points, studyName, words } from "../format.js";
import { GREY, colour, curves, swatch } from "../parts/charts.js";
import { attempt, badge, card, datasetHref, destructive, heading, jobLink, notice, progress, table, when } from "../parts/widgets.js";

const OPEN_WARNINGS = 3;

const armColour = (place) => (place ? colour(place - 1) : GREY);
const hasControls = (arms) => arms.some(({ control }) => control);
const controlName = (arms) => (hasControls(arms) ? "its control" : "no mixing");

export default async function ({ root, signal, live, title }, id) {
  const [path, submit] = [`v1/studies/${id}`, submitter("v1/jobs")];
  const [top, charts, bottom] = [h("div.stack"), curves(signal), h("div.stack")];
  const erase = () => remove(path).then(() => location.replace("#/studies"));
  const cancel = () => post(`${path}/cancel`).then(() => refresh());

  const refresh = await live(async () => {
    const study = await get(`${path}/report`, signal);
    const { spec, arms, samples } = study;
    title(studyName(study));
    update(top,
      heading(studyName(study), {
        state: study.state,
        about: [h("a", { href: datasetHref(spec.base.dataset) }, spec.base.dataset), counted(spec.seeds, "seed"), samples.val && counted(samples.val, "validation sample"), when(study.created_at)],
        actions: [
          h("a.button", { href: `${path}/report.html`, target: "_blank" }, "Report"),
          h("a.button", { href: `${path}/report.csv`, download: true }, "CSV"),
          ended(study)
            ? destructive("Delete", "study", "The jobs that were made for it go too, unless something else needs them.", erase)
            : destructive("Cancel", "study", "The seeds that have finished are still judged.", cancel),
        ],
      }),
      verdict(study, submit),
      [notice(study.error, "bad"), notice(study.waiting_for), study.notes.map((note) => notice(note))],
      warnings(study),
      arms.length > 0 && forest(study));
    const lines = (name) => study.details.map(({ curves: { [name]: y = [] } }, place) =>
      ({ name: arms[place].label, color: armColour(place), x: y.map((_, epoch) => epoch + 1), y }));
    charts.draw(Object.fromEntries([`val_${study.score}`, "val_loss"].map((name) => [name, lines(name)])));
    update(bottom, measures(study), arms.length > 0 && runs(study));
    return !ended(study);
  });
  fill(root, top, charts, bottom);
}

function verdict(study, submit) {
  const { next_spec, winner, estimate: { jobs, remaining, seconds } } = study;
  const train = async () => (location.hash = `#/jobs/${(await submit(next_spec)).id}`);
  return h("section.card.stack",
    h("p.verdict", study.summary),
    !ended(study) && h("div.inline", progress(jobs - remaining, jobs, "Runs"),
      h("span.soft", `${count(jobs - remaining)} of ${counted(jobs, "run")}`, seconds != null && `, about ${duration(seconds)} left`)),
    next_spec && h("div.actions",
      h("button.primary", { onclick: attempt(train) }, winner && winner.test !== "contradicted" ? `Train with ${winner.label}` : "Train without mixing"),
      h("a.button", { href: `#/jobs/new?spec=${encodeURIComponent(JSON.stringify(next_spec))}` }, "Edit first")));
}

function warnings(study) {
  const all = study.warnings.map(({ runs, text }) => notice(`Warning for ${runs}: ${text}`));
  const rest = all.slice(OPEN_WARNINGS);
  return [all.slice(0, OPEN_WARNINGS), rest.length > 0 && h("details", h("summary", counted(rest.length, "more warning")), h("div.stack", rest))];
}

function forest({ arms, winner, score, spec: { margin } }) {
  const rows = arms.map((arm, place) => ({ ...arm, key: swatch(armColour(place)) }));
  if (winner?.test_interval) {
    rows.push({ label: `On test data: ${winner.label}`, control: arms[winner.arm].control, delta: winner.test_delta, interval: winner.test_interval, verdict: winner.test });
  }
  const values = [-margin, margin, ...rows.flatMap((row) => row.interval ?? [row.delta ?? 0])];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const x = (value) => 4 + (92 * (value - low)) / (high - low);
  const span = (kind, from, to = from, ...text) => h(`span.${kind}`, { style: `left: ${x(from)}%; width: ${x(to) - x(from)}%` }, text);
  const plot = ({ delta, interval, verdict }) => h("div.forest", { class: verdict, "aria-hidden": "true" },
    span("margin", -margin, margin), span("zero", 0), interval && span("interval", ...interval), delta != null && span("point", delta));
  const axis = h("div.forest.axis", { "aria-hidden": "true" }, ticks(low, high).map((tick) => span("label", tick, tick, tick ? points(tick).replace(/\.0$/, "") : "0")));
  const against = ({ control }) => hasControls(arms) && control != null && h("p.hint", `against ${arms[control].label}`);
  const advised = arms.filter(({ advice }) => advice);
  return card(`Each arm against ${controlName(arms)}`, `Points of ${words(`val_${score ?? "score"}`).replace("V", "v")}. The band is the margin, within which a difference counts as none.`,
    h("div.forest-table", table([
      ["Arm", (row) => [row.key, row.label, against(row)], "name"],
      ["Mean", (row) => "mean" in row && measure(score ?? "", row.mean), "number"],
      [axis, plot, "plot"],
      ["Difference", (row) => row.verdict !== "baseline" && points(row.delta), "number"],
      ["95% interval", (row) => row.interval?.map(points).join(" to "), "number soft"],
      ["Verdict", (row) => badge(row.verdict), "last"],
    ], rows)),
    advised.length > 0 && h("ul.advice", advised.map(({ label, advice }) => h("li", h("b", `${label}. `), advice))));
}

function ticks(low, high) {
  const rough = (high - low) / 6;
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

function measures({ arms }) {
  const names = [...new Set(arms.flatMap((arm) => Object.keys(arm.measures)))];
  const cell = (it) => it && [decimal(it.mean), it.delta != null && h("span.soft", ` (${it.delta < 0 ? "−" : "+"}${decimal(Math.abs(it.delta))})`)];
  return names.length > 0 && card("Other measures", `Means, with the paired difference from ${controlName(arms)}. They have no intervals, and decide nothing.`, table([
    ["Measure", (name) => words(name), "name"],
    ...arms.map((arm) => [arm.label, (name) => cell(arm.measures[name]), "number"]),
  ], names));
}

function runs({ id, arms, score }) {
  const warned = ({ warnings }) => warnings.length > 0 && h("b", { title: warnings.join(" "), role: "img", "aria-label": warnings.join(" ") }, " !");
  const outcome = (run) => (run.score == null ? h("span", { title: run.error }, badge(run.state)) : [measure(score, run.score), warned(run)]);
  const cell = (run) => run && (run.job ? jobLink(run.job, outcome(run)) : outcome(run));
  return card("Every run", h("a", { href: `#/jobs?tag=study:${id}` }, "Show as jobs"), table([
    ["Arm", (arm) => arm.label, "name"],
    ...arms[0].runs.map(({ seed }, place) => [`Seed ${seed}`, (arm) => cell(arm.runs[place]), "number"]),
  ], arms));
}
