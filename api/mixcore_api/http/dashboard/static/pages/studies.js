import { list } from "../api.js";
import { fill, h, update } from "../dom.js";
import { count, studyName } from "../format.js";
import { badge, empty, heading, table, when } from "../parts/widgets.js";

const PAGE = 25;

const finished = ({ arms }) => arms.flatMap(({ runs }) => runs).filter(({ state }) => state === "succeeded").length;
const warned = ({ warnings: [first] }) => first && h("p.hint", h("b", `Warning for ${first.runs}: `), first.text);

export default async function ({ root, signal, live, title }) {
  title("Studies");
  const body = h("div.stack");
  const start = (text) => h("a.button.primary", { href: "#/studies/new" }, text);
  let wanted = PAGE;
  const refresh = await live(async () => {
    const { items, more } = await list("v1/studies", signal, wanted);
    if (!items.length) {
      return update(body, empty("Does mixing help your data?", "A study trains with and without mixing over several seeds, and gives each method a verdict.", start("Start a study")));
    }
    update(body,
      h("div.card.flush", table([
        ["Study", (it) => [h("a", { href: `#/studies/${it.id}` }, studyName(it)), h("p.hint", it.summary), warned(it)], "name roomy"],
        ["State", (it) => badge(it.state)],
        ["Runs", (it) => `${count(finished(it))} of ${count(it.estimate.jobs)}`, "number wide"],
        ["Created", (it) => when(it.created_at), "number soft wide"],
      ], items)),
      more && h("div.actions", h("button", { onclick: () => ((wanted += PAGE), refresh()) }, "Show more")));
  }, 3000);
  fill(root, heading("Studies", { actions: start("New study") }), body);
}
