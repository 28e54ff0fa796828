// Cost and tokens over the last 30 days.

import { empty, figures, h, keepFresh, list } from "./dom.js";
import { call } from "./wire.js";
import { cost, line, number } from "./words.js";

const DAYS = 30;
const sum = (rows, field) => rows.reduce((total, row) => total + (row[field] ?? 0), 0);

function draw({ days: rows }) {
  if (!rows.length) return [h("h1", "Spending"), empty("No model has been called in the last 30 days.")];
  const field = sum(rows, "cost_usd") ? "cost_usd" : "tokens";
  const say = field === "tokens" ? (value) => `${number(value)} tokens` : cost;
  const dates = Array.from({ length: DAYS }, (_, index) => new Date(Date.now() - (DAYS - 1 - index) * 864e5).toLocaleDateString("sv"));
  const totals = dates.map((date) => sum(rows.filter((row) => row.day === date), field));
  const most = Math.max(...totals);
  const column = (total, index) => h("span.bar", { title: `${dates[index]}: ${say(total)}`, style: { height: `${(100 * total) / most}%` } });
  const model = ([name, own]) => {
    const price = cost(own.some((row) => row.cost_usd === null) ? null : sum(own, "cost_usd"));
    return h(".row", h("span.grow", name), h("span.quiet", line(`${number(sum(own, "tokens"))} tokens`, price)));
  };
  return [
    h("h1", "Spending"),
    figures([["Today", say(totals.at(-1))], ["7 days", say(totals.slice(-7).reduce((a, b) => a + b))], ["30 days", say(sum(rows, field))]]),
    h(".card", h(".quiet", `At most ${say(most)} a day`), h(".days", { role: "img", ariaLabel: "Spending by day" }, totals.map(column)),
      h(".row.quiet", h("span.grow", dates[0]), "today")),
    h("h2", "By model"),
    list(Object.entries(Object.groupBy(rows, (row) => row.model)).map(model)),
  ];
}

export const spending = (page, signal) => keepFresh(page, signal, () => call("spending.get", { days: DAYS }), draw);
