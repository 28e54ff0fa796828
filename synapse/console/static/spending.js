// The page that shows cost and tokens over the last 30 days. The daemon gives one row for each day and model.

import { columnChart, figures, h, keepFresh, list, placeholder } from "./dom.js";
import { cost, joinFacts, tokens } from "./format.js";
import { call } from "./wire.js";

const DAYS = 30;
const DAY_MS = 24 * 60 * 60 * 1000;

export function spendingPage(page, signal) {
  return keepFresh(page, signal, () => call("spending.get", { days: DAYS }), draw);
}

function draw({ days: rows }) {
  const heading = h("h1", "Spending");
  if (rows.length === 0) return [heading, placeholder(`No model has been called in the last ${DAYS} days.`)];

  // The page counts in dollars, or in tokens if nothing had a price.
  const hasCost = total(rows, "cost_usd") > 0;
  const field = hasCost ? "cost_usd" : "tokens";
  const format = hasCost ? cost : tokens;

  const dates = latestDates();
  const rowsByDate = Object.groupBy(rows, (row) => row.day);
  const dailyTotals = dates.map((date) => total(rowsByDate[date] ?? [], field));
  const rowsByModel = Object.groupBy(rows, (row) => row.model);
  return [
    heading,
    figures([
      ["Today", format(dailyTotals.at(-1))],
      ["7 days", format(sum(dailyTotals.slice(-7)))],
      [`${DAYS} days`, format(total(rows, field))],
    ]),
    dailyChart(dates, dailyTotals, format),
    h("h2", "By model"),
    list(Object.entries(rowsByModel).map(modelRow)),
  ];
}

/** Returns the dates up to today, oldest first, as YYYY-MM-DD. */
function latestDates() {
  const dates = [];
  for (let daysAgo = DAYS - 1; daysAgo >= 0; daysAgo--) {
    const date = new Date(Date.now() - daysAgo * DAY_MS);
    dates.push(date.toLocaleDateString("sv")); // Swedish writes a local date in that form.
  }
  return dates;
}

function dailyChart(dates, totals, format) {
  const most = Math.max(...totals);
  const columns = totals.map((value, index) => [value, `${dates[index]}: ${format(value)}`]);
  return h(
    ".card",
    h(".quiet", `At most ${format(most)} a day`),
    columnChart("Spending by day", columns, most),
    h(".row.quiet", h("span.grow", dates[0]), "today"),
  );
}

function modelRow([name, rows]) {
  const isCostKnown = rows.every((row) => row.cost_usd !== null);
  const facts = joinFacts(tokens(total(rows, "tokens")), cost(isCostKnown ? total(rows, "cost_usd") : null));
  return h(".row", h("span.grow", name), h("span.quiet", facts));
}

function total(rows, field) {
  return sum(rows.map((row) => row[field] ?? 0));
}

function sum(values) {
  return values.reduce((soFar, value) => soFar + value, 0);
}
