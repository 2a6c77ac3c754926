import { list } from "../api.js";
import { fill, h, update } from "../dom.js";
import { NONE, duration, jobName, measure, mixing, scoreOf, words } from "../format.js";
import { badge, doubts, empty, heading, jobLink, progress, select, table, when } from "../parts/widgets.js";

const STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const PAGE = 50;
const COMPARED = 8;

export default async function ({ root, query, signal, live, title }) {
  title("Jobs");
  const filters = Object.fromEntries([...query].filter(([name]) => ["state", "dataset", "tag"].includes(name)));
  const [body, compare, chosen] = [h("div.stack"), h("span"), new Set()];
  let [wanted, page] = [PAGE, null];

  function filter(name, value) {
    value ? query.set(name, value) : query.delete(name);
    location.hash = `#/jobs?${query}`;
  }

  function draw() {
    const onclick = () => (location.hash = `#/jobs/compare?jobs=${[...chosen]}`);
    update(compare, h("button", { disabled: chosen.size < 2, onclick, title: `Tick 2 to ${COMPARED} jobs` }, chosen.size ? `Compare ${chosen.size}` : "Compare"));
    if (!page.items.length) return update(body, Object.keys(filters).length ? nothingMatches() : welcome());
    const tick = (job) => h("input", {
      type: "checkbox",
      "aria-label": `Compare ${jobName(job)}`,
      checked: chosen.has(job.id),
      disabled: chosen.size >= COMPARED && !chosen.has(job.id),
      onchange: () => (chosen.delete(job.id) || chosen.add(job.id), draw()),
    });
    update(body,
      h("div.card.flush", table([
        [h("span.unseen", "Compare"), tick, "tick"],
        ["Job", (job) => jobLink(job.id, jobName(job)), "name"],
        ["State", state],
        ["Dataset", (job) => job.spec.dataset, "wide"],
        ["Model", (job) => job.spec.model, "wide"],
        ["Mixing", (job) => mixing(job.spec), "wide"],
        ["Validation", score, "number"],
        ["Created", (job) => when(job.created_at), "number soft wide"],
      ], page.items)),
      page.more && h("div.actions", h("button", { onclick: () => ((wanted += PAGE), refresh()) }, "Show more")));
  }

  const refresh = await live(async () => {
    page = await list("v1/jobs", signal, wanted, filters);
    draw();
  });
  const states = select("State", [["", "All states"], ...STATES.map((it) => [it, words(it)])], filters.state, (value) => filter("state", value));
  const narrowed = ["dataset", "tag"].filter((name) => filters[name]).map((name) =>
    h("button", { onclick: () => filter(name, ""), title: "Remove this filter" }, `${name}: ${filters[name]} ×`));
  fill(root, heading("Jobs", { actions: [narrowed, states, compare, h("a.button.primary", { href: "#/jobs/new" }, "New job")] }), body);
}

function state({ state, progress: at, preparing, waiting_for, error }) {
  const running = state === "running" && at;
  return h("div.inline", { title: waiting_for ?? error }, badge(state),
    preparing ? [progress(preparing.done, preparing.total, "Preparation"), h("span.soft.wide", "Preparing the data")] : running && [progress(at.step, at.steps, "Progress"), h("span.soft.wide", at.eta_seconds != null && `${duration(at.eta_seconds)} left`)]);
}

function score(job) {
  const name = scoreOf(job.result, job.spec);
  return [doubts(job), name ? [name !== "val_accuracy" && h("span.soft", `${words(name.replace("val_", ""))} `), measure(name, job.result[name])] : h("span.soft", NONE)];
}

const nothingMatches = () => empty("No job matches", "Other jobs may be hidden by the filter.", h("a.button", { href: "#/jobs" }, "Show all jobs"));

const welcome = () =>
  empty("Train your first model", "Bring a zip with a folder for each class, or start on the built-in digits, which train in seconds.",
    h("a.button.primary", { href: "#/datasets" }, "Add a dataset"), h("a.button", { href: "#/jobs/new?dataset=digits" }, "Try the digits"));
