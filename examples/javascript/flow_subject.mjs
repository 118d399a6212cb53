// A flow sampler that speaks spec/protocol.md. It has `noise_level`, and so no schedule.
//
//     alphabar check --command "node examples/javascript/flow_subject.mjs dpmpp_2m"

import { SAMPLERS, flowLoop, shiftedLevels } from "./flow.mjs";
import { normalBatch } from "./noise.mjs";
import { callModel, decodeArguments, encode, product, serve } from "./protocol.mjs";

const SHIFT = 3;
const sampler = process.argv[2];
let nextSeed = 0n;

if (!Object.hasOwn(SAMPLERS, sampler)) {
  console.error(`usage: node flow_subject.mjs ${Object.keys(SAMPLERS).join("|")}`);
  process.exit(2);
}

const describe = () => ({
  protocol: 1,
  name: `javascript flow ${sampler}`,
  dtypes: ["float64"],
  conventions: { prediction: "velocity", sampler },
  methods: { noise_level: ["t"], sample: ["model", "shape", "steps", "start_noise", "step_noise"] },
});

// The label is σ itself. Neither method adds noise, so `step_noise` goes unused.
async function call(method, args) {
  const { t, shape, steps, start_noise: given } = decodeArguments(args);
  if (method === "noise_level") return [encode(t.map((sigma) => 1 - sigma)), encode(t)];
  const start = given ?? normalBatch(nextSeed++, 0, shape[0], product(shape.slice(1)));
  const model = (x, sigma) => callModel(x, shape, sigma);
  return encode(await flowLoop(model, start, [...shiftedLevels(steps, SHIFT), 0], sampler), shape);
}

await serve({ describe, create: () => ({}), call });
