// An editor made of the official TypeScript ACP client. editor.py steers it, with one JSON object a line each way.
// Usage: node editor.mjs NODE_MODULES COMMAND...
//
// Orders, on stdin:
//   {id, method, params}    send a request
//   {method, params}        send a notification
//   {withdraw: id}          withdraw a request
//   {question, outcome}     answer the permission request with that number
//
// Reports, on stdout:
//   {id, result}, {id, error}    the reply to a request
//   {sessionId, update}          a session update
//   {question, ...params}        a permission request, numbered from 0
//   {withdrawn: question}        the agent withdrew that request
//   {line}                       each line exactly as the agent wrote it

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const [modules, program, ...args] = process.argv.slice(2);
const sdkPath = createRequire(`${modules}/`).resolve("@agentclientprotocol/sdk");
const acp = await import(pathToFileURL(sdkPath));
const report = (value) => console.log(JSON.stringify(value));

const agent = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
// Exit with the agent's status, once every report has been written.
agent.on("close", (status) => process.stdout.write("", () => process.exit(status ?? 1)));
const [forClient, forChecking] = Readable.toWeb(agent.stdout).tee();
createInterface({ input: Readable.fromWeb(forChecking) }).on("line", (line) => report({ line }));

const answers = []; // For each permission request, the function that answers it.
const connection = acp
  .client({ name: "test editor" })
  .onNotification("session/update", ({ params }) => report(params))
  .onRequest("session/request_permission", ({ params, signal }) => {
    const question = answers.length;
    signal.addEventListener("abort", () => report({ withdrawn: question }));
    report({ question, ...params });
    return new Promise((resolve) => answers.push(resolve));
  })
  .connect(acp.ndJsonStream(Writable.toWeb(agent.stdin), forClient));

const requests = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params, question, outcome, withdraw } = JSON.parse(line);
  if (outcome) {
    answers[question]({ outcome });
  } else if (withdraw) {
    requests.get(withdraw).abort();
  } else if (id) {
    requests.set(id, new AbortController());
    connection.agent.request(method, params, { cancellationSignal: requests.get(id).signal }).then(
      (result) => report({ id, result }),
      ({ code, message }) => report({ id, error: { code, message } }),
    );
  } else {
    connection.agent.notify(method, params);
  }
}
agent.stdin.end();
