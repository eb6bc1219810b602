// An official client that is given only a URL. Its requests go to the replicas in turn.
// It prints the authorization URL, reads the redirect from stdin, and prints a tool's result.
import { createInterface } from "node:readline";

const [name, url, tool, ...replicas] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport, UnauthorizedError } =
  name === "sdk"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/auth.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

let requests = 0;
function toNextReplica(target, init) {
  const address = new URL(target);
  address.port = new URL(replicas[requests++ % replicas.length]).port;
  return fetch(address, init);
}

const saved = {};
const redirectUrl = "http://localhost:49152/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: `TypeScript ${name}`, redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  redirectToAuthorization: (authorization) => console.log(String(authorization)),
};
const newTransport = () =>
  new StreamableHTTPClientTransport(new URL(url), { authProvider, fetch: toNextReplica });

const first = newTransport();
await new Client({ name, version: "1" }).connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
for await (const redirect of createInterface({ input: process.stdin })) {
  const fields = new URL(redirect).searchParams;
  await first.finishAuth(name === "sdk" ? fields.get("code") : fields);
}

const client = new Client({ name, version: "1" });
await client.connect(newTransport());
saved.tokens.access_token = "spoiled"; // so that it must refresh
console.log(JSON.stringify(await client.callTool({ name: tool, arguments: { text: "hi" } })));
await client.close();
