// The connection to the daemon. It is made anew whenever it is lost, and each watch goes on from its cursor.

const KEY = "synapse-credential";
const pending = new Map();
const watches = new Set();
let socket = Promise.withResolvers();
let lastId = 0;

class LoggedOut extends Error {}

async function post(path, secret) {
  const response = await fetch(`api/v3/console/${path}`, { method: "POST", headers: { Authorization: `Bearer ${secret}` } });
  if (!response.ok) throw response.status === 401 ? new LoggedOut() : new Error(`The daemon answered ${response.status}.`);
  return response.json();
}

export async function logIn(ticket) {
  localStorage.setItem(KEY, (await post("login", ticket)).secret);
}

/** Returns only once the credential is no longer good. */
export async function stayConnected(onChange) {
  for (let pause = 100; localStorage.getItem(KEY); pause = Math.min(pause * 2, 2000)) {
    try {
      const { ticket } = await post("ticket", localStorage.getItem(KEY));
      await serve(new WebSocket(location.origin.replace("http", "ws") + location.pathname, ["synapse", ticket]), () => {
        pause = 100;
        onChange(true);
      });
    } catch (error) {
      if (error instanceof LoggedOut) return;
    }
    onChange(false);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

function serve(opening, onOpen) {
  let hasOpened = false;
  opening.onopen = () => {
    hasOpened = true;
    socket.resolve(opening);
    watches.forEach(subscribe);
    onOpen();
  };
  opening.onmessage = ({ data }) => receive(JSON.parse(data));
  return new Promise((resolve) => {
    opening.onclose = () => {
      if (hasOpened) socket = Promise.withResolvers(); // first, or a read that is asked again would go to the dead one
      for (const id of pending.keys()) receive({ id, error: { message: "The connection was lost. Check whether it happened.", data: { service_code: "lost" } } });
      resolve();
    };
  });
}

function receive({ id, result, error, params }) {
  if (!params) return pending.get(id)?.(result, error);
  const watch = [...watches].find((each) => each.id === params.subscription_id);
  if (params.event) return watch?.onEvent(params.event, (watch.after = params.cursor));
  if (watch) setTimeout(subscribe, params.error ? 1000 : 50, watch); // the session was closed, or its store failed
}

/** What only reads is asked again if the connection is lost. */
export function call(method, params = {}) {
  const onlyReads = /\.(list|get|read|search|turns|open|diff|diagnose|render)$/.test(method);
  return callOnce(method, params).catch((error) => (onlyReads && error.code === "lost" ? call(method, params) : Promise.reject(error)));
}

/** `onResult` runs before any later frame is read. */
async function callOnce(method, params, onResult = () => {}) {
  while (pending.size >= 24) await new Promise((resolve) => setTimeout(resolve, 5)); // the daemon takes 32 at once
  const id = ++lastId;
  const answer = Promise.withResolvers();
  pending.set(id, (result, error) => {
    pending.delete(id);
    if (error) return answer.reject(Object.assign(new Error(error.message), { code: error.data?.service_code }));
    onResult(result);
    answer.resolve(result);
  });
  const open = await Promise.race([socket.promise, answer.promise]);
  open.send(JSON.stringify({ jsonrpc: "2.0", id, method: `runtime.${method}`, params }));
  return answer.promise;
}

async function subscribe(watch) {
  if (!watches.has(watch)) return;
  const attempt = (watch.attempt = {});
  try {
    await call("session.turns", { session: watch.session, limit: 1 }); // opening would bring a deleted one back
    await call("session.open", { session: watch.session });
    await callOnce("events.watch", { session: watch.session, after: watch.after }, ({ subscription_id }) => {
      if (watch.attempt === attempt && watches.has(watch)) watch.id = subscription_id;
      else unwatch(subscription_id);
    });
  } catch (error) {
    if (error.code === "not_found") watch.onGone();
    else if (watch.attempt === attempt) setTimeout(subscribe, 1000, watch);
  }
}

const unwatch = (subscription_id) => call("events.unwatch", { subscription_id }).catch(() => {});

export function watchSession(session, after, signal, onEvent, onGone) {
  if (signal.aborted) return;
  const watch = { session, after, onEvent, onGone };
  watches.add(watch);
  subscribe(watch);
  signal.addEventListener("abort", () => watches.delete(watch) && watch.id && unwatch(watch.id));
}

/** The stored events of some turns, until the last of those has ended or there are no more. */
export async function readTurns(session, after, turnIds) {
  const events = [];
  const hasEnded = (event) => event.turn_id === turnIds.at(-1) && /^turn_(completed|failed|cancelled)$/.test(event.kind);
  for (let page = { cursor: { sequence: after }, has_more: true, events: [] }; page.has_more && !page.events.some(hasEnded); ) {
    page = await call("events.read", { session, after: page.cursor.sequence, limit: 1024, filter: { kinds: [], turn_ids: turnIds } });
    events.push(...page.events);
  }
  return events;
}

export async function allProjects() {
  const projects = [];
  for (let offset = 0; offset !== null; ) {
    const page = await call("project.list", { limit: 100, offset });
    projects.push(...page.projects);
    offset = page.next_offset;
  }
  return projects;
}
