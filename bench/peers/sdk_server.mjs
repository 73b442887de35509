// The TypeScript SDK's server with its default limits, piped to a stdio agent.
// Arguments: PORT AGENT...
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { Readable, Writable } from "node:stream";
import { args, load, sdk } from "./sdk.mjs";

const { ndJsonStream } = await sdk();
const { AcpServer } = await sdk("/experimental/server");
const { createNodeHttpHandler, createNodeWebSocketUpgradeHandler } = await sdk("/experimental/node");
const { WebSocketServer } = (await load("ws")).default;
const [port, program, ...options] = args;

function connect(client) {
  const child = spawn(program, options, { stdio: ["pipe", "pipe", "inherit"] });
  const agent = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const end = () => child.kill();
  client.readable.pipeTo(agent.writable).then(end, end);
  agent.readable.pipeTo(client.writable).then(end, end);
}

const server = new AcpServer({ agent: { connect } });
const sockets = new WebSocketServer({ noServer: true });
createServer(createNodeHttpHandler(server))
  .on("upgrade", createNodeWebSocketUpgradeHandler(server, sockets))
  .listen(Number(port), "127.0.0.1");
