// The connection to the daemon: JSON-RPC over one WebSocket.
//
// The connection is made anew whenever it is lost, and the pages need not notice. A new request waits for the socket,
// a request that only reads is sent again, and each watch goes on from the last event that it got.

const CREDENTIAL_KEY = "synapse-credential";
const MIN_RECONNECT_PAUSE_MS = 100;
const MAX_RECONNECT_PAUSE_MS = 2000;
const MAX_PENDING_REQUESTS = 24; // The daemon takes 32 at once.
const RESUBSCRIBE_PAUSE_MS = 50;
const RESUBSCRIBE_PAUSE_AFTER_ERROR_MS = 1000;
const ONLY_READS = /\.(list|get|read|search|turns|open|diff|diagnose|render)$/;
const ENDING_KINDS = ["turn_completed", "turn_failed", "turn_cancelled"];

const pendingById = new Map();
const watches = new Set();
let openSocket = Promise.withResolvers(); // Its promise gives the socket once that is open.
let lastRequestId = 0;

/** The daemon does not accept the ticket or the credential. */
class LoggedOut extends Error {}

/** A request failed. `code` is the daemon's service code, or "lost" if the connection closed before the answer. */
class RequestError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

// Logging in and connecting

/** Exchanges a link's ticket for a credential, which the browser keeps. */
export async function logIn(ticket) {
  const { secret } = await post("login", ticket);
  localStorage.setItem(CREDENTIAL_KEY, secret);
}

/** Connects again and again, and calls `onChange(isOnline)`. It returns only when the credential is no longer good. */
export async function stayConnected(onChange) {
  let pauseMs = MIN_RECONNECT_PAUSE_MS;
  while (localStorage.getItem(CREDENTIAL_KEY)) {
    try {
      // A browser cannot put a credential in a WebSocket's headers, so each socket opens with a ticket of its own.
      const { ticket } = await post("ticket", localStorage.getItem(CREDENTIAL_KEY));
      await runSocket(ticket, () => {
        pauseMs = MIN_RECONNECT_PAUSE_MS;
        onChange(true);
      });
    } catch (error) {
      if (error instanceof LoggedOut) return;
    }
    onChange(false);
    await sleep(pauseMs);
    pauseMs = Math.min(pauseMs * 2, MAX_RECONNECT_PAUSE_MS);
  }
}

async function post(path, secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  const response = await fetch(`api/v3/console/${path}`, { method: "POST", headers });
  if (response.status === 401) throw new LoggedOut();
  if (!response.ok) throw new Error(`The daemon answered ${response.status}.`);
  return response.json();
}

/** Opens one socket, and returns when it has closed. */
function runSocket(ticket, onOpen) {
  const socket = new WebSocket(location.origin.replace("http", "ws") + location.pathname, ["synapse", ticket]);
  const closed = Promise.withResolvers();
  let hasOpened = false;
  socket.onopen = () => {
    hasOpened = true;
    openSocket.resolve(socket);
    for (const watch of watches) watch.subscribe();
    onOpen();
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.params) receiveNotification(message.params);
    else receiveAnswer(message);
  };
  socket.onclose = () => {
    // This comes first, or a read that is sent again would go to the dead socket.
    if (hasOpened) openSocket = Promise.withResolvers();
    for (const request of pendingById.values()) {
      request.reject(new RequestError("The connection was lost. Check whether it happened.", "lost"));
    }
    pendingById.clear();
    closed.resolve();
  };
  return closed.promise;
}

// Requests

/** Returns the operation's result. If the connection is lost, only an operation that just reads is sent again. */
export async function call(method, params = {}) {
  while (true) {
    try {
      return await callOnce(method, params);
    } catch (error) {
      if (error.code !== "lost" || !ONLY_READS.test(method)) throw error;
    }
  }
}

/** `onResult` runs before any later frame is read, which the code after an `await` may not. */
async function callOnce(method, params, onResult = () => {}) {
  while (pendingById.size >= MAX_PENDING_REQUESTS) await sleep(5);
  lastRequestId += 1;
  const id = lastRequestId;
  const { promise: answer, resolve, reject } = Promise.withResolvers();
  pendingById.set(id, { resolve, reject, onResult });
  // If an attempt to connect fails, `answer` is rejected, and that ends this wait too.
  const socket = await Promise.race([openSocket.promise, answer]);
  socket.send(JSON.stringify({ jsonrpc: "2.0", id, method: `runtime.${method}`, params }));
  return answer;
}

function receiveAnswer({ id, result, error }) {
  const request = pendingById.get(id);
  if (!request) return;
  pendingById.delete(id);
  if (error) {
    request.reject(new RequestError(error.message, error.data?.service_code));
  } else {
    request.onResult(result);
    request.resolve(result);
  }
}

export async function allProjects() {
  const projects = [];
  let offset = 0;
  while (offset !== null) {
    const page = await call("project.list", { limit: 100, offset });
    projects.push(...page.projects);
    offset = page.next_offset;
  }
  return projects;
}

/** Returns the stored events of some turns, from the cursor `after` until the last of those turns has ended. */
export async function readTurns(session, after, turnIds) {
  const filter = { kinds: [], turn_ids: turnIds };
  const endsLastTurn = (event) => event.turn_id === turnIds.at(-1) && ENDING_KINDS.includes(event.kind);
  const events = [];
  while (true) {
    const page = await call("events.read", { session, after, limit: 1024, filter });
    events.push(...page.events);
    if (!page.has_more || page.events.some(endsLastTurn)) return events;
    after = page.cursor.sequence;
  }
}

// Watches

/** Calls `onEvent` for each event after the cursor `after`, stored or new, until `signal` aborts. */
export function watchSession(session, after, signal, { onEvent, onDeleted }) {
  if (signal.aborted) return;
  const watch = new Watch(session, after, onEvent, onDeleted);
  watch.start();
  signal.addEventListener("abort", () => watch.stop());
}

function receiveNotification(params) {
  const watch = Array.from(watches).find((each) => each.subscriptionId === params.subscription_id);
  watch?.receive(params);
}

/** Follows one session's log. It outlives the daemon's subscriptions, and makes a new one whenever one has ended. */
class Watch {
  subscriptionId = null;
  #session;
  #cursor;
  #onEvent;
  #onDeleted;
  #attempts = 0;

  constructor(session, cursor, onEvent, onDeleted) {
    this.#session = session;
    this.#cursor = cursor;
    this.#onEvent = onEvent;
    this.#onDeleted = onDeleted;
  }

  start() {
    watches.add(this);
    this.subscribe();
  }

  stop() {
    watches.delete(this);
    if (this.subscriptionId) unsubscribe(this.subscriptionId);
  }

  /** Attempts may overlap, as when the socket opens during one. Only the latest counts. */
  async subscribe() {
    if (!watches.has(this)) return;
    this.#attempts += 1;
    const attempt = this.#attempts;
    const isLatest = () => attempt === this.#attempts;
    const session = this.#session;
    try {
      // This first call fails if the session has been deleted. Opening it would bring it back.
      await call("session.turns", { session, limit: 1 });
      await call("session.open", { session });
      await callOnce("events.watch", { session, after: this.#cursor }, ({ subscription_id }) => {
        if (isLatest() && watches.has(this)) this.subscriptionId = subscription_id;
        else unsubscribe(subscription_id);
      });
    } catch (error) {
      if (error.code === "not_found") this.#onDeleted();
      else if (isLatest()) setTimeout(() => this.subscribe(), RESUBSCRIBE_PAUSE_AFTER_ERROR_MS);
    }
  }

  receive({ event, cursor, error }) {
    if (event) {
      this.#cursor = cursor;
      this.#onEvent(event);
    } else {
      // The subscription has ended, because the session was closed or, with an error, because its store failed.
      setTimeout(() => this.subscribe(), error ? RESUBSCRIBE_PAUSE_AFTER_ERROR_MS : RESUBSCRIBE_PAUSE_MS);
    }
  }
}

function unsubscribe(subscription_id) {
  call("events.unwatch", { subscription_id }).catch(() => {});
}
