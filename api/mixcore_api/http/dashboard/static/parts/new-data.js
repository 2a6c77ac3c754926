// Scoring a trained model on another labelled dataset.

import { get, list, pause, post, remove } from "../api.js";
import { fill, h, update } from "../dom.js";
import { count, counted, measure, words } from "../format.js";
import tasks from "../tasks.js";
import { report } from "./evaluation.js";
import { attempt, badge, card, datasetHref, notice, progress, select, stats, table, when } from "./widgets.js";

const SPLITS = [["", "Test, or else validation, or else all"], ["test", "Test"], ["val", "Validation"], ["train", "Training"], ["all", "All"]];
const splitName = (split) => (split === "all" ? "All the data" : `${words(split)} split`);
const scoresIn = (result) => [...new Set([result.metric, ...tasks.scores.map(({ name }) => name)])].filter((name) => result[name] != null);
const waiting = ({ state }) => state === "queued" || state === "running";

export async function newData(job, { signal }) {
  const path = `v1/jobs/${job.id}/evaluations`;
  const names = (await list("v1/datasets", signal)).items.filter(({ state }) => state === "ready").map(({ name }) => name);
  const dataset = select("Dataset", names.map((name) => [name, name]), names.find((name) => name !== job.spec.dataset));
  const [split, trained] = [select("Split", SPLITS, ""), h("input", { type: "checkbox" })];
  const [earlier, body] = [h("div"), h("div.stack")];
  let latest;

  async function listAll() {
    const { items } = await get(path, signal);
    update(earlier, items.length > 0 && h("div.card.flush", table([
      ["Dataset", (it) => h("button.plain.link", { onclick: () => follow(it.id) }, it.spec.dataset), "name"],
      ["Split", ({ result }) => result && splitName(result.split), "wide"],
      ["Score", ({ result, state }) => (result ? `${words(result.metric)} ${measure(result.metric, result[result.metric])}` : badge(state))],
      ["Started", (it) => when(it.created_at), "number soft wide"],
      ["", (it) => h("button.plain.link", { onclick: attempt(() => forget(it.id)) }, waiting(it) ? "Stop" : "Remove"), "number"],
    ], items)));
    return items;
  }

  async function forget(id) {
    await remove(`${path}/${id}`);
    if (latest?.id === id) (latest = null), fill(body);
    await listAll();
  }

  async function follow(id) {
    const mine = (latest = { id });
    try {
      for (let wait = 0; ; wait = 1) {
        const found = await get(`${path}/${id}?wait=${wait}`, signal);
        if (latest !== mine) return;
        fill(body, shown(found, signal));
        if (!wait || !waiting(found)) await listAll();
        if (!waiting(found)) return;
        await pause(0);
      }
    } catch (problem) {
      if (latest === mine) fill(body, notice(problem.message, "bad"));
    }
  }

  async function start() {
    const spec = { dataset: dataset.value, split: split.value || null, include_trained: trained.checked };
    follow((await post(path, spec, { signal })).id);
  }

  const [newest] = await listAll();
  if (newest) follow(newest.id);
  return [
    card("Score the model on labelled data", ["Classes are matched by name. To use new files, ", h("a", { href: "#/datasets" }, "import them"), " first."],
      h("div.toolbar", dataset, split, h("label.inline", trained, "Include samples that it trained on"),
        h("button.primary", { disabled: !names.length, onclick: attempt(start) }, "Evaluate"))),
    earlier,
    body,
  ];
}

function interval(result, name) {
  const ends = [result[`${name}_low`], result[`${name}_high`]];
  return ends[0] != null && h("small", { title: "95% interval" }, ` ${ends.map((end) => measure(name, end)).join(" to ")}`);
}

function shown({ spec, state, progress: at, result, error }, signal) {
  if (error) return notice(error, "bad");
  if (!result) {
    const hint = at ? `${count(at.done)} of ${count(at.total)}` : state === "queued" ? "Waiting for its turn" : "Starting";
    return card(`Scoring ${spec.dataset}`, hint, progress(at?.done, at?.total, "Evaluation"));
  }
  return [
    h("p.hint", h("a", { href: datasetHref(spec.dataset) }, spec.dataset), ` · ${splitName(result.split)} · ${counted(result.samples, "sample")}`),
    h("div.card.flush", stats(scoresIn(result).map((name) => [words(name), [measure(name, result[name]), interval(result, name)]]))),
    result.warnings.map((text) => notice(text, "warn")),
    report(result.report, signal),
  ];
}
