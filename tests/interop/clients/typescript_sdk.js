// Does the job on stdin with the TypeScript SDK, and prints what it saw. `Scratch.through_sdk` is the other side.

import { stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const job = await json(stdin);
const report = { results: [] };

const client = new Client({ name: "typescript-sdk", version: "1" }, { capabilities: job.roots ? { roots: {} } : {} });
if (job.roots) {
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: job.roots.map((uri) => ({ uri })) }));
}

const transport = new StdioClientTransport({ command: job.command, args: job.args, cwd: job.cwd });
// The client tells the agreed version to its transport alone.
transport.setProtocolVersion = (version) => {
  report.version = version;
};

await client.connect(transport);
try {
  const { tools } = await client.listTools();
  report.tools = tools.map((tool) => tool.name);
  for (const [name, args] of job.calls) {
    report.results.push(await client.callTool({ name, arguments: args }));
  }
} finally {
  await client.close();
}
stdout.write(JSON.stringify(report));
