// The operations under the spec's names, as the protocol and the vectors both call them.

import { lossWeight, pathTerms, priorTerm, vlbTerm } from "./elbo.mjs";

/** For each operation, the arguments that it takes, and how it runs on one row `a` of them. */
export const OPERATIONS = {
  forward_transition: {
    takes: ["x_s", "t", "noise"],
    run: (d, a) => d.forwardTransition(a.x_s, a.t, a.noise),
  },
  q_sample: { takes: ["x0", "t", "noise"], run: (d, a) => d.qSample(a.x0, a.t, a.noise) },
  q_posterior: { takes: ["x0", "x_t", "t"], run: (d, a) => d.qPosterior(a.x0, a.x_t, a.t) },
  v_target: { takes: ["x0", "t", "noise"], run: (d, a) => d.vTarget(a.x0, a.t, a.noise) },
  ddpm_step: {
    takes: ["x_t", "output", "t", "s", "noise", "fraction"],
    run: (d, a) => d.ddpmStep(a.x_t, a.output, a.t, a.s, a.noise, a.fraction),
  },
  noiseless_ddpm_step: {
    takes: ["x_t", "output", "t", "s"],
    run: (d, a) => d.noiselessDdpmStep(a.x_t, a.output, a.t, a.s),
  },
  ddim_step: {
    takes: ["x_t", "output", "t", "s", "eta", "noise"],
    run: (d, a) => d.ddimStep(a.x_t, a.output, a.t, a.s, a.eta, a.noise),
  },
  ddim_inversion_step: {
    takes: ["x_t", "output", "t", "s"],
    run: (d, a) => d.ddimInversionStep(a.x_t, a.output, a.t, a.s),
  },
  prior_term: { takes: ["x0"], run: (d, a) => priorTerm(d, a.x0) },
  vlb_term: {
    takes: ["x0", "x_t", "output", "t", "fraction"],
    run: (d, a) => vlbTerm(d, a.x0, a.x_t, a.output, a.t, a.fraction),
  },
  loss_weight: { takes: ["t"], run: (d, a) => lossWeight(d, a.t) },
  path_terms: {
    takes: ["path", "means", "variances"],
    run: (d, a) => pathTerms(d, a.path, a.means, a.variances),
  },
};

function rowOf(name, value, r) {
  if (name === "eta" || name === "variances") return value;
  if (name === "path" || name === "means") return value.map((level) => level[r]);
  return value[r];
}

/** Runs an operation on a batch. Returns a list of rows for each output; a lone output is `value`. */
export function runBatch(diffusion, operation, batch) {
  const count = (batch.t ?? batch.x0 ?? batch.path[0]).length;
  const outputs = {};
  for (let r = 0; r < count; r++) {
    const row = Object.entries(batch).map(([name, value]) => [name, rowOf(name, value, r)]);
    const result = OPERATIONS[operation].run(diffusion, Object.fromEntries(row));
    const named = typeof result === "number" || Array.isArray(result) ? { value: result } : result;
    for (const [name, value] of Object.entries(named)) (outputs[name] ??= []).push(value);
  }
  return outputs;
}
