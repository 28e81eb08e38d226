// A real OpenID provider (oidc-provider). Any name logs in, and each of USERS is also a client of that name.
import { readFileSync } from "node:fs";

const [, , library, port] = process.argv;
const { default: Provider } = await import(library);
const USERS = { root: [], alice: ["analysts"], bob: [], carol: [], dave: [], engine: [] };
const machine = { client_secret: "secret", grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };
const groupsOf = (name) => USERS[name] ?? [];

new Provider(`http://127.0.0.1:${port}`, {
  jwks: JSON.parse(readFileSync("keys.json")),
  cookies: { keys: ["test"] },
  clients: [
    ...Object.keys(USERS).map((client_id) => ({ ...machine, client_id, token_endpoint_auth_method: "client_secret_post" })),
    { ...machine, client_id: "kafka", client_secret: "p@ss/word+1" },
    {
      client_id: "console", client_secret: "secret", application_type: "native", // native: any loopback port
      redirect_uris: ["http://127.0.0.1/sign-in/done"],
    },
    {
      client_id: "command", token_endpoint_auth_method: "none", response_types: [], redirect_uris: [],
      grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
    },
  ],
  ttl: { ClientCredentials: (_, __, client) => (client.clientId === "kafka" ? 12 : 600) },
  pkce: { required: () => true },
  claims: { openid: ["sub", "groups"], profile: ["name"], email: ["email"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: groupsOf(sub) }) }),
  extraTokenClaims: (_, token) => ({ groups: groupsOf(token.accountId ?? token.clientId) }),
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      defaultResource: () => "urn:lakepact",
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => ({
        scope: "catalog sign profile",
        audience: resource === "urn:other" ? "other" : "lakepact",
        accessTokenFormat: resource === "urn:opaque" ? "opaque" : "jwt",
      }),
    },
  },
}).listen(Number(port), "127.0.0.1");
