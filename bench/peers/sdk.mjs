// Imports from the kit's node_modules, which each script here gets as its first argument.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const require = createRequire(`${process.argv[2]}/`);

export const args = process.argv.slice(3);
export const load = (name) => import(pathToFileURL(require.resolve(name)));
export const sdk = (part = "") => load(`@agentclientprotocol/sdk${part}`);
