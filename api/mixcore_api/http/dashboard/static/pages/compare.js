import { get, importsOf } from "../api.js";
import { fill, h, update } from "../dom.js";
import { counted, ended, jobName, measure, moment, sampleCount, scoreOf, scoresOf, setting, words } from "../format.js";
import { colour, curves, series, swatch } from "../parts/charts.js";
import { badge, doubts, empty, heading, jobLink, notice, table } from "../parts/widgets.js";

const NOT_SETTINGS = ["name", "tags", "priority", "dataset", "dataset_id"];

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
    const data = await dataOf(found.map(({ job }) => job), signal);
    const gone = ids.length - found.length;
    update(top,
      heading("Compare", { about: ["One run each is a hint. A study tells a difference from luck."], actions: h("a.button", { href: "#/studies/new" }, "New study") }),
      gone > 0 && notice(`${counted(gone, "job")} could not be found.`, "warn"),
      data && notice("These jobs used different imports, so their scores may not be from the same samples.", "warn"),
      found.length ? h("div.card.flush", differences(found, data)) : empty("Nothing to compare", "Tick two or more jobs in the list.", h("a.button", { href: "#/jobs" }, "Go to the jobs")),
      found.map(({ job }) => job.warnings.length > 0 && notice(`${jobName(job)}: ${job.warnings.join(" ")}`, "warn")));
    const lines = (name) => found.map(({ job, metrics }, place) => ({ name: jobName(job), color: colour(place), ...series(job, metrics.epochs, name) }));
    charts.draw(Object.fromEntries([...found.flatMap(({ job, metrics }) => scoreOf(metrics.epochs.at(-1), job.spec) ?? []), "val_loss", "train_loss", "lr"].map((name) => [name, lines(name)])));
    return !found.every(({ job }) => ended(job));
  });
  fill(root, top, charts);
}

/** Each job's import, if their contents differ. Two imports of the same files do not. */
async function dataOf(jobs, signal) {
  if (new Set(jobs.map(({ spec }) => spec.dataset_id)).size < 2) return null;
  const names = [...new Set(jobs.map(({ spec }) => spec.dataset))];
  const imports = (await Promise.all(names.map((name) => importsOf(name, signal)))).flat();
  const used = jobs.map(({ spec }) => imports.find(({ id }) => id === spec.dataset_id) ?? { id: spec.dataset_id, name: spec.dataset });
  return new Set(used.map((it) => it.fingerprint ?? it.id)).size > 1 ? used : null;
}

function described(dataset) {
  const about = dataset.created_at ? `${sampleCount(dataset)} samples, imported ${moment(dataset.created_at)}` : "since deleted";
  return [dataset.name, " ", h("code", dataset.id.slice(0, 6)), h("p.hint", about)];
}

function differences(runs, data) {
  const scored = ({ job, metrics }) => job.result ?? metrics.epochs.at(-1);
  const scores = new Set(runs.flatMap((run) => scoresOf(scored(run), run.job.spec)));
  const varies = (name) => new Set(runs.map(({ job }) => setting(job.spec[name]))).size > 1;
  const fields = [...new Set(runs.flatMap(({ job }) => Object.keys(job.spec)))].filter((name) => !NOT_SETTINGS.includes(name) && varies(name));
  return table([
    ["Job", ({ job }, place) => [swatch(colour(place)), jobLink(job.id, jobName(job))], "name whole"],
    ["State", ({ job }) => badge(job.state)],
    data && ["Data", (_, place) => described(data[place])],
    ...[...scores].map((name) => [words(name), (run) => [name === scoreOf(scored(run), run.job.spec) && doubts(run.job), measure(name, scored(run)?.[name])], "number"]),
    ...fields.map((name) => [name, ({ job }) => setting(job.spec[name]), "number"]),
  ], runs);
}
