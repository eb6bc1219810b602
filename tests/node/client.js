// Reads a job from stdin, runs it with an official client, and prints the results.
// tests/support/node.py describes both.
import { json } from "node:stream/consumers";

const job = await json(process.stdin);

const { Client, SSEClientTransport, StreamableHTTPClientTransport } =
  job.package === "sdk"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
        ...(await import("@modelcontextprotocol/sdk/client/sse.js")),
      }
    : await import("@modelcontextprotocol/client");

const failure = ({ code, status, message }) => ({ error: { code, status, message } });

const client = new Client(
  { name: `typescript-${job.package}`, version: "1" },
  job.package === "sdk" ? {} : { versionNegotiation: { mode: job.mode } },
);
const headers = job.key ? { Authorization: `Bearer ${job.key}` } : {};
const url = new URL(job.url);
const Transport = url.pathname.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
const transport = new Transport(url, { requestInit: { headers } });

async function runSteps() {
  const results = [];
  for (const [method, ...args] of job.steps) {
    try {
      results.push(await client[method](...args));
    } catch (error) {
      results.push(failure(error));
    }
  }
  return results;
}

const results = await client.connect(transport).then(runSteps, (error) => [failure(error)]);
await client.close();
console.log(JSON.stringify(results));
