import { post, submitter } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { Form, jobFields, properties, settled } from "../parts/form.js";
import { card, facts, heading, prose, select } from "../parts/widgets.js";

const OWN = ["seeds", "margin", "name"];
const SET_BY_ARMS = ["mix_method", "alpha", "prob", "mix_mode", "mix_off_epochs", "mix_after_epochs"];

export default async function ({ root, query, signal, title }) {
  title("New study");
  const [form, submit, arms, plan] = [new Form(), submitter("v1/studies"), h("div.arms"), h("div.stack")];
  const options = { main: ["dataset", "model", "epochs"], without: [...SET_BY_ARMS, "name", "keep"], signal };
  const { front, folds, methods } = await jobFields(form, { dataset: query.get("dataset") }, options);
  const schema = await properties("StudySpec");
  const own = OWN.map((name) => form.field(name, schema[name]));

  function spec() {
    const { seeds, margin, name, ...base } = form.value();
    return { base, seeds, margin, name, arms: [...arms.children].map((row) => row.settings()) };
  }

  const estimate = settled(async (current) => {
    try {
      const { arms, estimate } = await post("v1/studies/estimate", spec(), { signal });
      if (!current()) return;
      form.explain(null);
      fill(plan,
        h("ol", arms.map(({ label }) => h("li", label))),
        facts([["Runs", count(estimate.jobs)], ["Already done", count(estimate.reused)], ["Time", estimate.seconds == null ? "unknown" : `about ${duration(estimate.seconds)}`]]),
        h("p.hint", prose(estimate.basis)));
    } catch (problem) {
      if (!current()) return;
      form.explain(problem);
      fill(plan, h("p.hint", "Correct the form to see its plan."));
    }
  }, signal);

  function addArm() {
    const mixing = methods.filter(({ name }) => name !== "none");
    const method = select("Method", mixing.map(({ name }) => [name, name]), mixing[arms.children.length % mixing.length].name);
    const numbers = ["alpha", "prob"].map((name) => [name, h("input", { type: "number", step: "any", min: 0, placeholder: name, "aria-label": name })]);
    const drop = h("button", { type: "button", "aria-label": "Remove this arm", onclick: () => (row.remove(), add.focus(), estimate(0)) }, "×");
    const row = h("div", method, numbers.map(([, input]) => input), drop);
    row.settings = () => Object.fromEntries([["mix_method", method.value], ...numbers.filter(([, it]) => it.value).map(([name, it]) => [name, it.valueAsNumber])]);
    arms.append(row);
    method.focus();
    estimate(0);
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      location.hash = `#/studies/${(await submit(spec())).id}`;
    } catch (problem) {
      form.explain(problem, true);
    }
  }

  const add = h("button.small", { type: "button", onclick: addArm }, "Add an arm");
  estimate(0);
  fill(form.fields.get("dataset").hint, h("a", { href: "#/datasets" }, "Add a dataset"));
  fill(root,
    heading("New study", { about: ["Each arm is trained over several seeds, and compared with no mixing."] }),
    h("form.split.reverse", { oninput: () => estimate(), onsubmit },
      h("div.card.stack",
        h("div.fields", front, own),
        h("div.field", h("h2", "Arms"), h("p.hint", "With none, they are chosen to suit the dataset."), arms, h("div.actions", add)),
        form.problem, h("div.actions", h("button.primary", "Start study")), folds),
      h("div.sticky", card("The plan", null, plan))));
}
