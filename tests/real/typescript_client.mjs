// The official TypeScript client over WebSocket. It prompts a new session, or loads SESSION, and
// prints what it saw.   Usage: node typescript_client.mjs MODULES URL [SESSION]
import { createRequire } from "node:module";

const [modules, url, earlier] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const sdk = `${modules}/@agentclientprotocol/sdk/dist`;
const { client, methods } = await import(`${sdk}/v1/stable/acp.js`);
const { createWebSocketStream } = await import(`${sdk}/transports/ws-stream.js`);

const seen = { sessionId: earlier, updates: [], permissions: 0, stopReason: null };
const stream = createWebSocketStream(url, {
  WebSocket: require("ws"),
  headers: { Authorization: `Bearer ${process.env.ACPHUB_TOKEN}` },
});

await client({ name: "typescript-sdk" })
  .onNotification(methods.client.session.update, ({ params }) => {
    seen.updates.push(params.update);
  })
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    seen.permissions += 1;
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(stream, async (agent) => {
    const { session } = methods.agent;
    const setup = { cwd: process.cwd(), mcpServers: [] };
    await agent.request(methods.agent.initialize, { protocolVersion: 1 });
    if (earlier) {
      await agent.request(session.load, { ...setup, sessionId: earlier });
      return;
    }
    const { sessionId } = await agent.request(session.new, setup);
    const prompt = [{ type: "text", text: "[mock:work]" }];
    const { stopReason } = await agent.request(session.prompt, { sessionId, prompt });
    Object.assign(seen, { sessionId, stopReason });
  });

console.log(JSON.stringify(seen));
