// The real oidc-provider, with one client and one manager. Run with `oidc-provider-node`, from
// .ci/install.d/oidc-provider. It prints its URL, reads the client's redirect URI, and ends with its stdin.

const { once } = require("node:events");
const { createServer } = require("node:http");
const { createInterface } = require("node:readline");

const MARIA = { preferred_username: "maria", email: "maria@example.com", roles: ["manager", "seamgate:approve"] };

async function main() {
  const { default: Provider } = await import(require.resolve("oidc-provider"));
  // Another address than the console's, so that the browser takes it for another site.
  const server = createServer().listen(0, "127.0.0.2");
  await once(server, "listening");
  const issuer = `http://127.0.0.2:${server.address().port}`;
  console.log(issuer);
  const [redirectUri] = await once(createInterface(process.stdin).on("close", process.exit), "line");
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: process.env.CLIENT_SECRET, redirect_uris: [redirectUri] }],
    pkce: { required: () => true },
    claims: { email: ["email"], profile: ["preferred_username", "roles"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...MARIA }) }),
  });
  server.on("request", provider.callback());
}

main();
