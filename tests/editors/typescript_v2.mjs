// The official TypeScript client, in protocol version 2. It runs one turn, resumes the session on a
// second connection, and prints the updates of each. A URL is reached directly, else it is a command.
// Usage: node typescript_v2.mjs MODULES PROMPT URL|COMMAND...
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";

const [modules, text, place, ...options] = process.argv.slice(2);
const sdk = `${modules}/@agentclientprotocol/sdk/dist`;
const { client, methods, ndJsonStream } = await import(`${sdk}/v2/acp.js`);
const { createHttpStream } = await import(`${sdk}/transports/http-stream.js`);
const { createWebSocketStream } = await import(`${sdk}/transports/ws-stream.js`);

const headers = { Authorization: `Bearer ${process.env.ACPHUB_TOKEN}` };
const { session } = methods.agent;
const cwd = process.cwd();

async function connect(work) {
  let stream, child;
  if (place.startsWith("http")) {
    stream = createHttpStream(place, { headers });
  } else if (place.startsWith("ws")) {
    stream = createWebSocketStream(place, { WebSocket: createRequire(`${modules}/`)("ws"), headers });
  } else {
    child = spawn(place, options, { stdio: ["pipe", "pipe", "inherit"] });
    stream = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  }
  const updates = [];
  const ended = Promise.withResolvers();
  await client({ name: "typescript-sdk" })
    .onNotification(methods.client.session.update, ({ params: { update } }) => {
      updates.push(update);
      if (update.stopReason) ended.resolve();
    })
    .onRequest(methods.client.session.requestPermission, ({ params }) => {
      const { optionId } = params.options.find((option) => option.kind === "allow_once");
      return { outcome: { outcome: "selected", optionId } };
    })
    .connectWith(stream, async (agent) => {
      const info = { name: "typescript-sdk", version: "1" };
      await agent.request(methods.agent.initialize, { protocolVersion: 2, info });
      await work(agent, ended.promise);
    });
  child?.stdin.end();
  return updates;
}

let sessionId, messageId;
const live = await connect(async (agent, ended) => {
  ({ sessionId } = await agent.request(session.new, { cwd }));
  const prompt = [{ type: "text", text }];
  ({ messageId } = await agent.request(session.prompt, { sessionId, prompt }));
  await ended;
});
const replayed = await connect((agent) =>
  agent.request(session.resume, { sessionId, cwd, replayFrom: { type: "start" } }),
);
console.log(JSON.stringify({ messageId, live, replayed }));
