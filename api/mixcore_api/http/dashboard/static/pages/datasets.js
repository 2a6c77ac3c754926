import { list, upload } from "../api.js";
import { fill, h, update } from "../dom.js";
import { NONE, bytes, count, sampleCount, words } from "../format.js";
import { Form } from "../parts/form.js";
import { badge, datasetHref, dropZone, heading, progress, table, when } from "../parts/widgets.js";

const COLUMNS = {
  file: "The column that names each file.",
  label: "The column of labels.",
  split: "The column that says train, val or test.",
  group: "Samples that stay on one side of the split, such as one patient's.",
  target: "In place of label: a column of numbers to predict.",
  separator: "What stands between several labels in a cell.",
};

// This outlives the page, so that an upload goes on while the user looks elsewhere.
const intake = h("div");
let taken = [];

export default async function ({ root, signal, live, title }) {
  title("Datasets");
  const body = h("div");
  if (!intake.firstChild) offer();
  await live(async () => {
    const { items } = await list("v1/datasets", signal);
    taken = items.map(({ name }) => name);
    update(body, items.length ? h("div.card.flush", table([
      ["Dataset", ({ name }) => h("a", { href: datasetHref(name) }, name), "name"],
      ["State", ({ state }) => badge(state)],
      ["Task", ({ task }) => (task ? words(task) : NONE), "wide"],
      ["Classes", ({ task, classes }) => count(task && classes.length), "number wide"],
      ["Samples", sampleCount, "number"],
      ["Imported", ({ created_at }) => when(created_at), "number soft wide"],
    ], items)) : h("p.hint", "No datasets yet. With none at hand, ", h("a", { href: "#/jobs/new?dataset=digits" }, "train on the built-in digits"), "."));
  });
  fill(root, heading("Datasets"), intake, body);
}

function offer() {
  const hint = "Images or sounds in a folder for each class, or with a label file, or with COCO, VOC or YOLO boxes. A tar or parquet file works too.";
  fill(intake, dropZone("Drop a zip here, or choose one", hint, ([file]) => review(file)));
}

function review(file) {
  const [form, status, stop] = [new Form(), h("div.inline", { role: "status" }), new AbortController()];
  const stem = file.name.replace(/(\.tar)?\.\w+$/, "").replace(/[^\p{L}\p{N}_. -]+/gu, "-").replace(/^[. -]+/, "").slice(0, 100);
  const nameField = form.field("name", { type: "string" }, stem || "dataset");
  const { input, hint } = form.fields.get("name");
  const start = h("button.primary", "Import");
  const warn = () => fill(hint, taken.includes(input.value.trim()) ? "This name is in use. New jobs on it will get the new data." : "What jobs will call it.");
  Object.assign(input, { required: true, placeholder: "", oninput: warn });

  async function onsubmit(event) {
    event.preventDefault();
    const { name = "", ...columns } = form.value();
    // The API would refuse it too, but in a URL some names would lead elsewhere.
    if (!/^[\p{L}\p{N}_][^/]*$/u.test(name)) return form.explain({ errors: { name: "Start with a letter or digit, and use no slash." } }, true);
    const show = (sent) => update(status, progress(sent, file.size, "Upload"), h("span.soft", `${bytes(sent)} of ${bytes(file.size)}`));
    const hold = (leaving) => leaving.preventDefault();
    form.explain(null);
    start.disabled = true;
    addEventListener("beforeunload", hold);
    try {
      show(0);
      await upload(`v1/datasets/${encodeURIComponent(name)}?${new URLSearchParams(columns)}`, file, show, stop.signal);
      if (intake.isConnected) location.hash = datasetHref(name);
      offer();
    } catch (problem) {
      form.explain(problem, true);
      fill(status);
    }
    start.disabled = false;
    removeEventListener("beforeunload", hold);
  }

  const columns = Object.entries(COLUMNS).map(([name, description]) => form.field(name, { type: "string", description }));
  fill(intake, h("form.card.stack", { onsubmit },
    h("header", h("h2", file.name), h("p.hint", bytes(file.size))),
    h("div.fields", nameField),
    h("div.folds", h("details", h("summary", "Columns of a label file"), h("div.fields", columns))),
    form.problem,
    h("div.actions", start, h("button", { type: "button", onclick: () => (stop.abort(), offer()) }, "Cancel"), status)));
  warn();
  input.focus();
}
