// A float64 subject that speaks spec/protocol.md. It holds no maths.
//
//     alphabar check --command "node examples/javascript/subject.mjs"

import { Diffusion } from "./diffusion.mjs";
import { normalBatch } from "./noise.mjs";
import { OPERATIONS, runBatch } from "./operations.mjs";
import { callModel, decode, decodeArguments, encode, product, serve } from "./protocol.mjs";
import { timesteps } from "./schedules.mjs";

// Overrides of DEFAULTS in diffusion.mjs. These are declared and enforced; the checker detects the rest.
const CONVENTIONS = { prediction: "epsilon" };

let diffusion = null;
let nextSeed = 0n;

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
  const model = (x, t) => callModel(x, shape, toStep(t));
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

await serve({ describe, create, call });
