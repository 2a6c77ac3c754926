import { get, post, remove } from "../api.js";
import { fill, h, update } from "../dom.js";
import { bytes, count, counted, duration, ended, jobName, measure, mixing, range, scoreOf, scoresOf, setting, words } from "../format.js";
import { colour, curves, series } from "../parts/charts.js";
import { evaluation } from "../parts/evaluation.js";
import { logs } from "../parts/logs.js";
import { newData } from "../parts/new-data.js";
import { predict } from "../parts/predict.js";
import { attempt, card, datasetHref, destructive, empty, facts, heading, notice, progress, stats, table, when } from "../parts/widgets.js";

const TABS = { curves: null, evaluation, new_data: newData, predict, logs, details };
const NEED_A_MODEL = ["evaluation", "new_data", "predict"];

export default async function (page, id, asked) {
  const tab = Object.hasOwn(TABS, asked) ? asked : "curves";
  const path = `v1/jobs/${id}`;
  const [top, body, charts] = [h("div.stack"), h("div.stack"), curves(page.signal)];
  let metrics, measuredAt, shownFor, visit, pausing;

  const act = (verb) => async () => {
    await post(`${path}/${verb}`);
    pausing = verb === "pause";
    await refresh();
  };

  const refresh = await page.live(async () => {
    const job = await get(path, page.signal);
    const at = [job.state, job.attempt, job.progress?.step].join();
    if (at !== measuredAt || job.state === "running") metrics = await get(`${path}/metrics`, page.signal);
    measuredAt = at;
    pausing &&= job.state === "running";
    page.title(jobName(job));
    update(top, header(job, act, pausing), summary(job, metrics));

    const waiting = tab === "curves" ? !metrics.steps.length : NEED_A_MODEL.includes(tab) && job.state !== "succeeded";
    // A tab is built again only when it has something new to show.
    const stage = waiting || tab === "details" ? [job.state, job.hardware?.device].join() : tab === "logs" ? `attempt ${job.attempt}` : "ready";
    if (stage !== shownFor) {
      visit?.abort();
      visit = new AbortController();
      const signal = AbortSignal.any([page.signal, visit.signal]);
      fill(body, waiting ? notYet(job, tab) : tab === "curves" ? charts : await TABS[tab](job, { signal }));
    }
    shownFor = stage;
    if (tab === "curves" && !waiting) charts.draw(lines(job, metrics), job.progress?.epochs);
    return !ended(job);
  }, 1000);

  const link = (name) => h("a", { href: `#/jobs/${id}/${name}`, "aria-current": name === tab && "page" }, words(name));
  fill(page.root, top, h("nav.tabs", { "aria-label": "Job" }, Object.keys(TABS).map(link)), body);
}

function header(job, act, pausing) {
  const { id, state, spec, hardware } = job;
  const chosen = [spec.model, mixing(spec), ...(spec.balance ? ["balanced classes"] : [])].filter((it) => it !== "auto");
  const erase = () => remove(`v1/jobs/${id}`).then(() => location.replace("#/jobs"));
  return heading(jobName(job), {
    state: pausing ? "pausing" : state,
    about: [h("a", { href: datasetHref(spec.dataset) }, spec.dataset), ...chosen, hardware && `${hardware.devices} × ${hardware.device}`, when(job.created_at)],
    actions: [
      ["queued", "running"].includes(state) && h("button", { "aria-disabled": pausing && "true", onclick: !pausing && attempt(act("pause")) }, "Pause"),
      ["paused", "failed"].includes(state) && h("button", { class: state === "paused" && "primary", onclick: attempt(act("resume")) }, "Resume"),
      h("a.button", { href: `#/jobs/new?from=${id}` }, "Copy"),
      ended(job)
        ? destructive("Delete", "job", "Its model, metrics and logs go with it.", erase)
        : destructive("Cancel", "job", "It cannot be resumed. Its metrics and logs stay.", act("cancel")),
      state === "succeeded" && h("a.button.primary", { href: `v1/jobs/${id}/artifacts/model.safetensors`, download: true }, "Download model"),
    ],
  });
}

function summary(job, { epochs, steps }) {
  const { progress: at, result, state } = job;
  const scored = result ?? epochs.at(-1);
  const name = scoreOf(scored, job.spec);
  const test = name?.replace("val", "test");
  const running = state === "running";
  const withInterval = (it) => {
    const ends = range(it, scored[`${it}_low`], scored[`${it}_high`]);
    return [measure(it, scored[it]), ends && h("small", { title: "95% interval" }, ` ${ends}`)];
  };
  return [
    notice(job.error, "bad"),
    notice(job.waiting_for),
    job.preparing && card("Preparing the data", job.preparing.total ? `${count(job.preparing.done)} of ${count(job.preparing.total)}` : words(job.preparing.stage),
      progress(job.preparing.done, job.preparing.total, "Preparation")),
    at && h("div.card.flush",
      stats([
        name ? [words(name), withInterval(name)] : ["Training loss", measure("loss", steps.at(-1)?.train_loss)],
        result?.[test] != null && [words(test), withInterval(test)],
        ...scoresOf(result, job.spec).slice(1).map((it) => it.replace("val_", "")).map((it) =>
          [words(it), [measure(it, result[`val_${it}`]), result[`test_${it}`] != null && h("small", ` test ${measure(it, result[`test_${it}`])}`)]]),
        scored?.val_loss != null && name !== "val_loss" && ["Validation loss", measure("loss", scored.val_loss)],
        [result?.best_epoch ? "Epoch kept" : "Epoch", [count(result?.best_epoch ?? at.epoch), h("small", ` of ${count(at.epochs)}`)]],
        running ? ["Samples a second", count(at.samples_per_second)] : result ? ["Training samples", count(result.train_samples)] : ["Step", [count(at.step), h("small", ` of ${count(at.steps)}`)]],
        running && ["Time left", duration(at.eta_seconds)],
        job.finished_at && job.started_at && ["Took", duration((new Date(job.finished_at) - new Date(job.started_at)) / 1000)],
      ]),
      !ended(job) && progress(at.step, at.steps, "Training")),
    job.warnings.map((text) => notice(text, "warn")),
  ];
}

function lines(job, { epochs, steps }) {
  const score = scoreOf(epochs.at(-1), job.spec)?.replace("val_", "") ?? "accuracy";
  const training = job.spec.mix_method === "none" ? "Training" : "Training, mixed";
  const both = (name) => [
    { name: training, color: colour(1), legend: true, ...series(job, epochs, `train_${name}`) },
    { name: "Validation", color: colour(0), legend: true, ...series(job, epochs, `val_${name}`) },
  ];
  const single = (name) => [{ name: words(name), color: colour(0), thin: true, ...series(job, steps, name) }];
  const bySteps = { name: "By step", color: `${colour(1)}66`, thin: true, ...series(job, steps, "train_loss") };
  return { [score]: both(score), loss: [bySteps, ...both("loss")], lr: single("lr"), samples_per_second: single("samples_per_second") };
}

function notYet(job, tab) {
  const log = h("a.button", { href: `#/jobs/${job.id}/logs` }, "Read the log");
  if (ended(job)) return empty(tab === "curves" ? "Nothing was measured" : "There is no model", "The job ended too early. Copy it to try again.", log);
  if (tab === "curves") return empty("No steps yet", "The curves appear as soon as training starts.", log);
  return empty("The model is not ready", "This appears when the job has succeeded.");
}

async function details(job, { signal }) {
  const { items, on_request } = await get(`v1/jobs/${job.id}/artifacts`, signal);
  const files = [...items, ...Object.entries(on_request).map(([name, url]) => ({ name, url }))];
  const given = Object.entries(job.spec).flatMap(([name, value]) =>
    name === "augment" ? Object.entries(value).map(([key, it]) => [`augment.${key}`, it]) : [[name, value]]);
  const { hardware } = job;
  return [
    h("div.columns",
      card("Files", null, files.length
        ? table([
          ["Name", (it) => h("a", { href: it.url.slice(1), download: it.name }, it.name), "long"],
          ["Size", (it) => (it.bytes == null ? "made on request" : bytes(it.bytes)), "number soft"],
        ], files)
        : h("p.hint", "They appear when the job has succeeded.")),
      card("Run", null, facts([
        ["Id", h("code", job.id)],
        ["Attempts", count(job.attempt)],
        job.resumed_from_step != null && ["Resumed from step", count(job.resumed_from_step)],
        hardware && ["Hardware", `${hardware.devices} × ${hardware.device}, ${counted(hardware.threads, "thread")}`],
        hardware && ["torch", hardware.torch],
        ...Object.entries(job.result ?? {}).map(([name, value]) => [words(name), measure(name, value)]),
      ]))),
    job.trials.length > 0 && card("Models tried", "A linear fit to a sample of the training data", table([
      ["Model", (it) => [it.model, it.model === job.spec.model && h("small", " chosen")], "long"],
      [words(job.trials[0].metric), (it) => it.error ?? measure(it.metric, it.score), "number"],
      ["Took", (it) => it.seconds != null && `${it.seconds.toFixed(1)} s`, "number soft"],
    ], job.trials)),
    card("Spec", null, facts(given.filter(([, value]) => value != null && value.length !== 0).map(([name, value]) => [name, setting(value)]))),
  ];
}
