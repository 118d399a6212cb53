// A float64 subject that speaks spec/protocol.md. It holds no maths.
//
//     alphabar check --command "node examples/javascript/subject.mjs"

import { createInterface } from "node:readline";

import { Diffusion } from "./diffusion.mjs";
import { normalBatch } from "./noise.mjs";
import { OPERATIONS, runBatch } from "./operations.mjs";
import { Refusal, timesteps } from "./schedules.mjs";

// Overrides of DEFAULTS in diffusion.mjs. These are declared and enforced; the checker detects the rest.
const CONVENTIONS = { prediction: "epsilon" };

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
let diffusion = null;
let nextSeed = 0n;

async function receive() {
  const { value, done } = await lines.next();
  return done ? null : JSON.parse(value);
}

function send(message) {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const encodeNumber = (x) => (Number.isFinite(x) ? x : x > 0 ? "inf" : x < 0 ? "-inf" : "nan");
const decodeNumber = (x) => (typeof x === "number" ? x : ({ inf: Infinity, "-inf": -Infinity }[x] ?? NaN));

function split(data, count) {
  const size = data.length / count;
  return Array.from({ length: count }, (_, i) => data.slice(i * size, (i + 1) * size));
}

/** An array of the protocol as nested lists: `outer` axes are kept, and what is left is a flat row. */
function decode({ shape, data }, outer = 1) {
  const numbers = data.map(decodeNumber);
  if (shape.length === 1) return numbers;
  const parts = split(numbers, shape[0]);
  return outer === 1 ? parts : parts.map((part) => split(part, shape[1]));
}

function decodeArguments(args) {
  const stacked = ["path", "means", "step_noise"];
  const entries = Object.entries(args).map(([name, value]) => [
    name,
    value?.data ? decode(value, stacked.includes(name) ? 2 : 1) : value,
  ]);
  return Object.fromEntries(entries);
}

/** Rows take the data's shape. One number for each row has the shape (batch). */
function encode(rows, shape) {
  return { shape: Array.isArray(rows[0]) ? shape : [rows.length], data: rows.flat().map(encodeNumber) };
}

function describe() {
  const learned = CONVENTIONS.variance?.startsWith("learned");
  const methods = {
    timesteps: ["steps"],
    sample: ["model", "shape", "steps", "eta", "start_noise", "step_noise"],
  };
  // The model of PROTO-5 returns no `fraction`, so an ancestral loop cannot have a learned variance.
  if (learned && CONVENTIONS.sampler === "ddpm") delete methods.sample;
  for (const [name, { takes }] of Object.entries(OPERATIONS)) {
    methods[name] = takes.filter((argument) => learned || argument !== "fraction");
  }
  return {
    protocol: 1,
    name: "javascript",
    constructor: ["betas"],
    dtypes: ["float64"],
    first_step: 0,
    conventions: CONVENTIONS,
    methods,
  };
}

function create({ betas }) {
  diffusion = new Diffusion(decode(betas), CONVENTIONS);
  return { betas: encode(diffusion.beta.slice(1)), alpha_bars: encode(diffusion.alphaBar.slice(1)) };
}

// On the wire, steps count from 0. The maths counts levels from 1.
const toLevel = (step) => step + 1;
const toStep = (level) => level - 1;
const levelsOf = (steps) => timesteps(diffusion.total, steps ?? diffusion.total, diffusion.conventions);

async function sample({ shape, steps, eta = 0, start_noise: start, step_noise: stepNoise }) {
  const seed = nextSeed++;
  const draw = (number) => normalBatch(seed, number, shape[0], product(shape.slice(1)));
  const noiseOf = (t, i) => stepNoise?.[i] ?? draw(t);
  const model = async (x, t) => {
    send({ model: { x_t: encode(x, shape), t: toStep(t) } });
    return decode((await receive()).output);
  };
  let x = start ?? draw(0);
  for await (const state of diffusion.loop(model, x, levelsOf(steps), eta, noiseOf)) x = state;
  return encode(x, shape);
}

function call(method, args) {
  const batch = decodeArguments(args);
  if (method === "sample") return sample(batch);
  if (method === "timesteps") return encode(levelsOf(batch.steps).map(toStep));
  for (const name of ["t", "s"]) if (name in batch) batch[name] = batch[name].map(toLevel);
  const shape = (args.x_t ?? args.x0 ?? args.x_s)?.shape;
  const outputs = runBatch(diffusion, method, batch);
  for (const name in outputs) outputs[name] = encode(outputs[name], shape);
  return method === "q_posterior" ? [outputs.mean, outputs.variance] : (outputs.value ?? outputs);
}

async function reply({ request, method, arguments: args }) {
  try {
    if (request === "describe") return { result: describe() };
    if (request === "create") return { result: create(args) };
    if (request === "call" && method in describe().methods) return { result: await call(method, args) };
    return { unsupported: `no ${method ?? request} here` };
  } catch (error) {
    return error instanceof Refusal ? { refused: error.message } : { error: error.stack };
  }
}

for (let request = await receive(); request !== null; request = await receive()) send(await reply(request));
