import { get, list } from "../api.js";
import { h, update } from "../dom.js";
import { counted, jobName } from "../format.js";
import { badge, card, empty, heading, jobLink, notice, progress } from "../parts/widgets.js";

export default async function ({ root, signal, live, title }) {
  title("Workers");
  await live(async () => {
    const [{ items: workers }, running] = await Promise.all([get("v1/workers", signal), list("v1/jobs", signal, Infinity, { state: "running" })]);
    const jobs = new Map(running.items.map((job) => [job.id, job]));
    const devices = workers.flatMap((worker) => worker.devices);
    update(root,
      heading("Workers", { about: workers.length ? [counted(workers.length, "worker"), `${devices.filter(({ job }) => job).length} of ${counted(devices.length, "device")} busy`] : [] }),
      workers.length
        ? workers.map(({ id, host, kind, note, devices }) =>
          card(host, `${kind === "cuda" ? "GPU" : "CPU"} worker ${id}`, h("div.stack", notice(note, "warn"), h("div.devices", devices.map((it) => device(it, jobs.get(it.job)))))))
        : empty("No worker is up", "Run `mixcore worker` beside the API, or `mixcore serve` for both. It shows here within seconds."));
  });
}

function device({ index, name, job: id }, job) {
  return h("div.device",
    h("div.pair", h("b", { title: name }, `${name} ${index}`), badge(id ? "busy" : "free")),
    job ? jobLink(id, jobName(job)) : h("span.soft", id ? "Starting or finishing a job" : "Waiting for work"),
    job?.progress && progress(job.progress.step, job.progress.steps, "Progress"));
}
