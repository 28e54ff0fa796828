// The console's entry point. It logs in, keeps the connection up, and shows the page that the address names.
//
// The address `#/NAME/A/B` calls the page NAME as `page(element, signal, "A", "B")`. The page fills the element, and
// stops all that it has started when the signal aborts.

import { fill, h, keepFresh, placeholder } from "./dom.js";
import { healthPage } from "./health.js";
import { homePage, sessionsPage } from "./home.js";
import { runPage } from "./run.js";
import { schedulesPage } from "./schedules.js";
import { sessionPage } from "./session.js";
import { spendingPage } from "./spending.js";
import { call, logIn, stayConnected } from "./wire.js";

const PAGES = new Map([
  ["", homePage],
  ["sessions", sessionsPage],
  ["session", sessionPage],
  ["run", runPage],
  ["schedules", schedulesPage],
  ["spending", spendingPage],
  ["health", healthPage],
]);

const main = document.querySelector("main");
const offlineNote = document.querySelector("#offline");
let currentPage = new AbortController();

/** The link that `synapse web` prints ends with a ticket. */
function addressHasTicket() {
  return location.hash.startsWith("#tkt_");
}

async function logInWithTicket() {
  const ticket = location.hash.slice(1);
  history.replaceState(null, "", "#/");
  try {
    await logIn(ticket);
  } catch {
    // A link that was used before does no harm while the earlier login lasts.
  }
}

async function showPage() {
  if (addressHasTicket()) {
    location.reload(); // A login link was opened in this tab, and logging in happens only on load.
    return;
  }
  currentPage.abort();
  currentPage = new AbortController();

  const [name = "", ...parts] = location.hash.split("/").slice(1);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  const element = h("div");
  fill(main, element);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    const page = PAGES.get(name);
    if (!page) throw new Error("There is no such page.");
    await page(element, currentPage.signal, ...parts.map(decodeURIComponent));
  } catch (error) {
    fill(element, placeholder(h("span.error", error.message), " ", h("a", { href: "#/" }, "Go home")));
  }
}

/** Keeps the number of runs that wait for an approval in the tab's title and beside "Home". */
function showWaitingCount() {
  const counter = document.querySelector("#waiting");
  const neverAborts = new AbortController().signal;
  const load = () => call("run.list", { status: "waiting", limit: 99 });
  keepFresh(counter, neverAborts, load, ({ runs }) => {
    document.title = runs.length ? `(${runs.length}) Synapse` : "Synapse";
    counter.hidden = runs.length === 0;
    return String(runs.length);
  });
}

function showLoggedOut() {
  currentPage.abort();
  document.querySelector("nav").hidden = true;
  offlineNote.hidden = true;
  fill(
    main,
    h("h1", "Log in from a terminal"),
    placeholder("Run ", h("code", "synapse web"), " for a link. Each works once, for a minute."),
  );
}

if (addressHasTicket()) await logInWithTicket();
addEventListener("hashchange", showPage);
showPage();
showWaitingCount();
await stayConnected((isOnline) => {
  offlineNote.hidden = isOnline;
});
showLoggedOut();
