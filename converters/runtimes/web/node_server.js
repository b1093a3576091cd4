// Runs TensorFlow.js in Node. Usage: node node_server.js PACKAGES_FOLDER IN OUT
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";

import { commands } from "./commands.js";
import { graphModels } from "./graph_models.js";
import { serve } from "./pipes.js";
import { encode } from "./wire.js";

const installed = createRequire(path.join(process.argv[2], "node_modules", "_"));
const tf = installed("@tensorflow/tfjs-core");
const { loadGraphModel } = installed("@tensorflow/tfjs-converter");
installed("@tensorflow/tfjs-backend-cpu");
installed("@tensorflow/tfjs-backend-wasm");

const reader = ({ folder }) => async (file) => new Uint8Array(fs.readFileSync(path.join(folder, file)));
const answer = commands(graphModels(tf, loadGraphModel), reader);
await tf.setBackend("cpu");
await serve(async (request) => encode(await answer(request)));
