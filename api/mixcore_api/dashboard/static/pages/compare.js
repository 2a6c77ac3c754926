import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { counted, ended, jobName, percent, scoreOf, setting, words } from "../format.js";
import { colour, curves, series, swatch } from "../parts/charts.js";
import { badge, empty, heading, jobLink, notice, table } from "../parts/widgets.js";

const BOOKKEEPING = ["name", "tags", "priority", "dataset_id"];

export default async function ({ root, query, signal, live, title }) {
  title("Compare");
  const ids = [...new Set(query.get("jobs")?.match(/\w+/g))];
  const [top, charts, runs] = [h("div.stack"), curves(signal), new Map()];

  async function read(id) {
    if (runs.has(id) && (!runs.get(id) || ended(runs.get(id).job))) return;
    try {
      runs.set(id, { job: await get(`v1/jobs/${id}`, signal), metrics: await get(`v1/jobs/${id}/metrics`, signal) });
    } catch (problem) {
      if (problem.status !== 404) throw problem;
      runs.set(id, null);
    }
  }

  await live(async () => {
    await Promise.all(ids.map(read));
    const found = ids.map((id) => runs.get(id)).filter(Boolean);
    const gone = ids.length - found.length;
    update(top,
      heading("Compare", { about: ["One run each is a hint. A study tells a difference from luck."], actions: h("a.button", { href: "#/studies/new" }, "New study") }),
      gone > 0 && notice(`${counted(gone, "job")} could not be found.`, "warn"),
      found.length ? h("div.card.flush", differences(found)) : empty("Nothing to compare", "Tick two or more jobs in the list.", h("a.button", { href: "#/jobs" }, "Go to the jobs")));
    const lines = (name) => found.map(({ job, metrics }, place) => ({ name: jobName(job), color: colour(place), ...series(job, metrics.epochs, name) }));
    charts.draw(Object.fromEntries(["val_accuracy", "val_map", "val_loss", "train_loss", "lr"].map((name) => [name, lines(name)])));
    return !found.every(({ job }) => ended(job));
  });
  fill(root, top, charts);
}

function differences(runs) {
  const scored = ({ job, metrics }) => job.result ?? metrics.epochs.at(-1);
  const scores = new Set(runs.map((run) => scoreOf(scored(run))).filter(Boolean));
  const varies = (name) => new Set(runs.map(({ job }) => setting(job.spec[name]))).size > 1;
  const fields = [...new Set(runs.flatMap(({ job }) => Object.keys(job.spec)))].filter((name) => !BOOKKEEPING.includes(name) && varies(name));
  return table([
    ["Job", ({ job }, place) => [swatch(colour(place)), jobLink(job.id, jobName(job))], "name whole"],
    ["State", ({ job }) => badge(job.state)],
    ...[...scores].map((name) => [words(name), (run) => percent(scored(run)?.[name]), "number"]),
    ...fields.map((name) => [name, ({ job }) => setting(job.spec[name]), "number"]),
  ], runs);
}
