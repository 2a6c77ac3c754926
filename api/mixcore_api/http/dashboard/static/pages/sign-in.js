import { openSession } from "../api.js";
import { fill, h } from "../dom.js";
import { notice, prose } from "../parts/widgets.js";

export default function ({ root, title }, done, spentLink) {
  title("Sign in");
  const token = h("input", { id: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const problem = h("div", { role: "alert" }, spentLink && notice("That link has been used, or has expired.", "warn"));

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await openSession(token.value);
      history.replaceState(null, "");
      done();
    } catch (error) {
      fill(problem, notice(error.status === 401 ? "That is not this service's token." : error.message, "bad"));
      token.select();
    }
  }

  fill(root, h("form.card.stack.sign-in", { onsubmit },
    h("h1", "Sign in"),
    h("p.soft", prose("Run `mixcore dashboard` for a link that signs you in, or paste the token.")),
    problem,
    h("div.field", h("label", { for: "token" }, "Token"), token,
      h("p.hint", prose("`mixcore token` prints it. Under Compose, `docker compose exec api mixcore token`."))),
    h("button.primary", "Sign in")));
}
