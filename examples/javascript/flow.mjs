// Euler and DPM-Solver++ 2M on flow (spec/levels.md, spec/samplers.md), in float64.
// A level is given by its σ, and α is 1 − σ. The model predicts the velocity ε − x_0.

import { mix } from "./diffusion.mjs";

/** The conventions of each method here. */
export const SAMPLERS = Object.freeze({
  euler: { prediction: "velocity", renewal: null },
  dpmpp_2m: { prediction: "velocity", solver: "midpoint", form: "data", clock: "log_snr", ending: "full" },
});

/** LEVEL-3: σ at the start of each step. */
export function shiftedLevels(count, shift, terminal = null) {
  const grid = Array.from({ length: count }, (_, i) => (count - i) / count);
  const sigmas = grid.map((u) => (shift * u) / (1 + (shift - 1) * u));
  if (terminal === null || count === 1) return sigmas;
  return sigmas.map((sigma) => 1 - ((1 - sigma) * (1 - terminal)) / (1 - sigmas.at(-1)));
}

const lambda = (sigma) => Math.log((1 - sigma) / sigma);

/** LOOP-1 from the batch `x`. `sigmas` includes the end; `model(batch, σ)` may return a promise. */
export async function flowLoop(model, x, sigmas, sampler) {
  let before = null;
  for (const [i, sigma] of sigmas.slice(0, -1).entries()) {
    const next = sigmas[i + 1];
    const velocity = await model(x, sigma);
    const data = x.map((row, r) => mix(1, row, -sigma, velocity[r]));
    x = x.map((row, r) => mix(1, row, next - sigma, velocity[r])); // STEP-1
    const h = lambda(next) - lambda(sigma);
    if (sampler === "dpmpp_2m" && before && next > 0) {
      // STEP-3 adds α′ C. After a step from pure noise, which is infinitely long, that is zero.
      const weight = -(1 - next) * Math.expm1(-h) * (h / (2 * before.h));
      x = x.map((row, r) => mix(1, row, weight, mix(1, data[r], -1, before.data[r])));
    }
    before = { data, h };
  }
  return x;
}
