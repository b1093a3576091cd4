// Starting a Chromium that reaches nothing but loopback, and serving it files.
import fs from "node:fs";
import path from "node:path";

const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};

export function launch(chromium, executablePath) {
  const args = [
    "--enable-gpu",
    "--enable-unsafe-webgpu",
    "--disable-background-networking",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // On a software adapter, a large layer takes longer than the watchdog allows.
    "--disable-gpu-watchdog",
    // Otherwise a tab that has run out of GPU memory would take WebGL from those after it.
    "--disable-domain-blocking-for-3d-apis",
    "--disable-gpu-process-crash-limit",
  ];
  return chromium.launch({ executablePath, args });
}

// `address` is the file's place in the folder, as a URL has it.
export function sendFile(folder, address, response) {
  const file = folder && path.join(folder, path.normalize(`/${address}`));
  if (!file || !fs.existsSync(file) || !fs.statSync(file).isFile()) {
    response.writeHead(404).end();
    return;
  }
  response.setHeader("Content-Type", TYPES[path.extname(file)] ?? "application/octet-stream");
  response.setHeader("Cache-Control", "no-store");
  fs.createReadStream(file).pipe(response);
}
