// The TypeScript SDK's reader and schema, with no dispatch. Prints the seconds of each pass.
// Arguments: FILE COUNT PASSES
import { readFileSync } from "node:fs";
import { args, load, sdk } from "./sdk.mjs";

const { ndJsonStream } = await sdk();
const schema = await load(`${process.argv[2]}/@agentclientprotocol/sdk/dist/v1/schema/zod.gen.js`);
const [file, count, passes] = args;
const data = readFileSync(file);

for (let pass = 0; pass < passes; pass++) {
  let offset = 0;
  const input = new ReadableStream({
    pull: (reads) =>
      offset < data.length ? reads.enqueue(data.subarray(offset, (offset += 65536))) : reads.close(),
  });
  const start = performance.now();
  const messages = [];
  for await (const message of ndJsonStream(new WritableStream(), input).readable) {
    messages.push(schema.zSessionNotification.parse(message.params));
  }
  console.log((performance.now() - start) / 1000);
  if (messages.length !== Number(count)) throw new Error(`read ${messages.length} of ${count}`);
}
