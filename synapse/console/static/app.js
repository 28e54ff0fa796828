// Logging in, and showing the page that the address names.

import { empty, fill, h, keepFresh } from "./dom.js";
import { health } from "./health.js";
import { home, sessions } from "./home.js";
import { run } from "./run.js";
import { schedules } from "./schedules.js";
import { session } from "./session.js";
import { spending } from "./spending.js";
import { call, logIn, stayConnected } from "./wire.js";

const PAGES = { "": home, sessions, session, run, schedules, spending, health };
const main = document.querySelector("main");
let leaving = new AbortController();

async function show() {
  if (location.hash.startsWith("#tkt_")) return location.reload();
  leaving.abort();
  leaving = new AbortController();
  const [name = "", ...parts] = location.hash.split("/").slice(1);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  const page = h("div");
  fill(main, page).focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    if (!Object.hasOwn(PAGES, name)) throw new Error("There is no such page.");
    await PAGES[name](page, leaving.signal, ...parts.map(decodeURIComponent));
  } catch (error) {
    fill(page, empty(h("span.error", error.message), " ", h("a", { href: "#/" }, "Go home")));
  }
}

function countWaiting({ runs }) {
  document.title = runs.length ? `(${runs.length}) Synapse` : "Synapse";
  document.querySelector("#waiting").hidden = !runs.length;
  return String(runs.length);
}

if (location.hash.startsWith("#tkt_")) {
  const ticket = location.hash.slice(1);
  history.replaceState(null, "", "#/");
  await logIn(ticket).catch(() => {}); // a used link is fine while an earlier login lasts
}
addEventListener("hashchange", show);
show();
const loadWaiting = () => call("run.list", { status: "waiting", limit: 99 });
keepFresh(document.querySelector("#waiting"), new AbortController().signal, loadWaiting, countWaiting);
await stayConnected((online) => (document.querySelector("#offline").hidden = online));
leaving.abort();
document.querySelector("nav").hidden = document.querySelector("#offline").hidden = true;
fill(main, h("h1", "Log in from a terminal"), empty("Run ", h("code", "synapse web"), " for a link. Each works once, for a minute."));
