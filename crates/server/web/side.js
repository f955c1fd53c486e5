// The bar that leads to every view.

import { app, link, place, shownQueries, typed } from "./app.js";
import { h } from "./dom.js";
import { rate } from "./format.js";
import { showKeys, switchTheme } from "./keys.js";
import { causeName, tone } from "./parts.js";

export function side() {
  const { query, view = query === undefined ? "overview" : "" } = place();
  const views = ["Overview", "Workers", "SQL"].map((name) => {
    const id = name.toLowerCase();
    return h("a", { href: link({ view: id }), "aria-current": id === view && "page" }, name);
  });
  const queries = shownQueries().map(({ name, verdict, figures }) => {
    const props = { key: name, href: link({ query: name }), title: `${name}: ${causeName(verdict)}` };
    const note = ["good", "calm"].includes(tone(verdict)) ? rate(figures?.rowsIn.rate ?? 0) : causeName(verdict);
    const parts = [h("i.dot", { class: tone(verdict) }), h("span", {}, name), h("small", {}, note)];
    return h("a", { ...props, "aria-current": name === query && "page" }, parts);
  });
  const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
    const [first] = shownQueries();
    if (key === "Enter" && first) location.hash = link({ query: first.name });
  };
  const field = { id: "filter", type: "search", placeholder: "Find a query", "aria-label": "Find a query" };
  return [
    h(
      "a.brand",
      { href: "#" },
      h("img", { src: "page/icon.svg", alt: "" }),
      "rillway",
      h("small", {}, app.server?.version),
    ),
    h("div.links.views", {}, views),
    h("input", { ...field, value: app.filter, onkeydown, oninput: typed((text) => (app.filter = text)) }),
    h("div.links.names", {}, queries),
    h("footer", {}, [
      h("button.plain", { onclick: switchTheme }, "Theme"),
      h("button.plain", { onclick: showKeys }, "Keys"),
      h("a", { href: "metrics" }, "Metrics"),
    ]),
  ];
}
