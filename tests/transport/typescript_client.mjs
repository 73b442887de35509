// The official TypeScript client over Streamable HTTP. It prints how much message text it had seen
// when each call resolved.   Usage: node typescript_client.mjs MODULES URL PROMPT
const [modules, url, text] = process.argv.slice(2);
const sdk = `${modules}/@agentclientprotocol/sdk/dist`;
const { client, methods } = await import(`${sdk}/v1/stable/acp.js`);
const { createHttpStream } = await import(`${sdk}/transports/http-stream.js`);

const { session } = methods.agent;
const headers = { Authorization: `Bearer ${process.env.ACPHUB_TOKEN}` };
const setup = { cwd: "/", mcpServers: [] };
const seen = {};
let characters = 0;

async function count(name, call) {
  characters = 0;
  await call;
  seen[name] = characters;
}

function connect(work) {
  return client({ name: "typescript-sdk" })
    .onNotification(methods.client.session.update, ({ params }) => {
      const { sessionUpdate, content } = params.update;
      if (sessionUpdate === "agent_message_chunk") characters += content.text.length;
    })
    .onRequest(methods.client.session.requestPermission, () => ({
      outcome: { outcome: "selected", optionId: "yes" },
    }))
    .connectWith(createHttpStream(url, { headers }), async (agent) => {
      await agent.request(methods.agent.initialize, { protocolVersion: 1 });
      await work(agent);
    });
}

const say = (agent, text) =>
  agent.request(session.prompt, { sessionId: setup.sessionId, prompt: [{ type: "text", text }] });

await connect(async (agent) => {
  setup.sessionId = (await agent.request(session.new, setup)).sessionId;
  await count("prompt", say(agent, text));
  await count("reload", agent.request(session.load, setup));
});
await connect(async (agent) => {
  const unknown = agent.request(session.resume, { ...setup, sessionId: "nowhere" });
  seen.unknown = await unknown.catch((error) => error.code);
  await count("load", agent.request(session.load, setup));
  await count("afterLoad", say(agent, "hello"));
});
await connect(async (agent) => {
  await count("resume", agent.request(session.resume, setup));
  await count("afterResume", say(agent, "hello"));
});
console.log(JSON.stringify(seen));
