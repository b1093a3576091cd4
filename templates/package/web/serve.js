// Serves this folder on loopback. `npm run demo` prints the page's address.
import { once } from "node:events";
import http from "node:http";
import { unescape } from "node:querystring";
import { fileURLToPath } from "node:url";

import { sendFile } from "./runtime/hosting.js";

const folder = fileURLToPath(new URL(".", import.meta.url));

export const server = http.createServer((request, response) => {
  const file = unescape(request.url.split("?")[0]);
  // These two give the page a precise clock.
  response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
  response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
  sendFile(folder, /^\/+$/.test(file) ? "index.html" : file, response);
});
await once(server.listen(0, "127.0.0.1"), "listening");

export const address = `http://127.0.0.1:${server.address().port}/`;
console.log(`The demo is at ${address}`);
