// The TypeScript SDK's client on a stdio agent. Prints the seconds of one turn, and its thoughts.
// Arguments: PROMPT AGENT...
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { args, sdk } from "./sdk.mjs";

const { client, ndJsonStream } = await sdk();
const [text, program, ...options] = args;
const child = spawn(program, options, { stdio: ["pipe", "pipe", "inherit"] });
let thoughts = 0;

await client()
  .onNotification("session/update", ({ params }) => {
    if (params.update.sessionUpdate === "agent_thought_chunk") thoughts++;
  })
  .connectWith(
    ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)),
    async (agent) => {
      await agent.request("initialize", { protocolVersion: 1 });
      const { sessionId } = await agent.request("session/new", { cwd: "/", mcpServers: [] });
      const prompt = (text) =>
        agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
      await prompt(`/prepare ${text}`);
      const start = performance.now();
      await prompt(text);
      await new Promise(setImmediate);
      console.log((performance.now() - start) / 1000, thoughts);
    },
  );
child.kill();
