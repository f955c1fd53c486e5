// Asks the server once a second, and draws the view that the address names.

import { Refusal, get, queryPath, reason } from "./api.js";
import { app, place } from "./app.js";
import { draw, h } from "./dom.js";
import { listen } from "./keys.js";
import { overview } from "./overview.js";
import { needsAttention } from "./parts.js";
import { enterDefinition, queryView } from "./query.js";
import { side } from "./side.js";
import { enterSql, sqlView } from "./sql.js";
import { enterState } from "./state.js";
import { workersView } from "./workers.js";

const PERIOD = 1_000;

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const bar = /** @type {HTMLElement} */ (document.getElementById("side"));
let [timer, polls] = [0, 0];

app.redraw = () => {
  const { view, query } = place();
  const shown =
    view === "sql" ? sqlView : view === "workers" ? workersView : query === undefined ? overview : queryView;
  const outage = app.outage && `The server does not answer (${app.outage}). These are its last figures.`;
  const body = h("div.stack", { key: `${view} ${query}`, class: outage && "stale" }, shown());
  draw(bar, side());
  draw(main, outage && h("p.problem", { role: "alert" }, outage), body);
  const troubled = app.queries?.filter(({ verdict }) => needsAttention(verdict)).length;
  document.title = `${troubled ? `(${troubled}) ` : ""}${query === undefined ? "" : `${query} · `}rillway`;
};

/**
 * @param {string} name
 * @returns {Promise<typeof app.open>}
 */
async function fetchQuery(name) {
  try {
    const path = queryPath(name);
    const [live, { lines }] = await Promise.all([get(`${path}/live?span=${app.span}`), get(`${path}/logs`)]);
    return { name, live, lines };
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return { name, live: null, lines: [] };
    throw error;
  }
}

app.refresh = async () => {
  clearTimeout(timer);
  const [poll, { query }] = [++polls, place()];
  const asked = [app.server ?? get("server"), get("overview"), query === undefined ? null : fetchQuery(query)];
  const news = await Promise.all(asked).then(
    ([server, { queries }, open]) => ({ server, queries, open, outage: null }),
    (error) => ({ outage: reason(error) }),
  );
  // A later poll has taken over, perhaps for another view.
  if (poll !== polls) return;
  Object.assign(app, news);
  // A hidden page only keeps the count in its title fresh.
  timer = setTimeout(app.refresh, document.hidden ? 30 * PERIOD : PERIOD);
  app.redraw();
};

function arrive() {
  const { view, tab } = place();
  if (tab === "state") enterState();
  if (tab === "definition") enterDefinition();
  app.redraw();
  if (view === "sql") enterSql();
  app.refresh();
}

new ResizeObserver(([{ contentRect }]) => {
  if (app.width === Math.floor(contentRect.width)) return;
  app.width = Math.floor(contentRect.width);
  requestAnimationFrame(app.redraw);
}).observe(main);
addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", app.refresh);
listen();
arrive();
