import { submitter } from "../api.js";
import tasks from "../tasks.js";
import { fill, h } from "../dom.js";
import { copyOf } from "../parts/copy.js";
import { Form, jobFields } from "../parts/form.js";
import { preview } from "../parts/preview.js";
import { heading, notice } from "../parts/widgets.js";

const MAIN = ["dataset", "model", "time_limit", "mix_method", "alpha", "prob"];
const usualMethods = [...Map.groupBy(Object.keys(tasks.methods).filter((it) => !it.includes("_")), (it) => tasks.methods[it])]
  .map(([method, names]) => `${method} for ${names.join(", ")}`).join("; ");

export default async function ({ root, query, signal, title }) {
  title("New job");
  const [form, submit] = [new Form(), submitter("v1/jobs")];
  const { fields, notes = [] } = await start(query, signal);
  const { front, folds, methods, imported } = await jobFields(form, fields, { main: MAIN, signal });
  const batch = preview(form, imported, signal);
  const field = (name) => form.fields.get(name);

  function describeMethod() {
    const method = methods.find(({ name }) => name === field("mix_method").input.value);
    const other = field("mix_method").input.value ? "Each draw picks one of them." : `${usualMethods}; mixup on top of a frozen trunk, as for most photos`;
    fill(field("mix_method").hint, method?.summary ?? other);
    for (const name of ["alpha", "prob"]) field(name).input.placeholder = method ? (method[name] ?? "not used") : "default";
  }

  function oninput({ target }) {
    // A spec may name an import, which another dataset does not have.
    if (target.name === "dataset") field("dataset_id").input.value = "";
    describeMethod();
    batch.refresh();
    history.replaceState(null, "", `#/jobs/new?spec=${encodeURIComponent(JSON.stringify(form.value()))}`);
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      location.hash = `#/jobs/${(await submit(form.value())).id}`;
    } catch (problem) {
      form.explain(problem, true);
    }
  }

  describeMethod();
  fill(field("dataset").hint, h("a", { href: "#/datasets" }, "Add a dataset"));
  fill(root,
    heading("New job", { about: ["What you leave empty follows the data and the model."] }),
    notes.map((text) => notice(text)),
    h("form.split", { oninput, onsubmit },
      h("div.card.stack", h("div.fields.main", front), form.problem, h("button.primary", "Start training"), folds),
      batch.element));
}

async function start(query, signal) {
  if (query.has("from")) return copyOf(query.get("from"), signal);
  return { fields: query.has("spec") ? JSON.parse(query.get("spec")) : { dataset: query.get("dataset") } };
}
