// The forward process, the reverse steps and the loop (spec/process.md, spec/steps.md), in float64.
// A row is a flat array of numbers. Levels count from 1, and 0 is clean data.

import { checkBetas } from "./schedules.mjs";

/** The choices of CONV-1, under the spec's own keys. */
export const DEFAULTS = Object.freeze({
  prediction: "epsilon",
  variance: "beta_tilde",
  first_variance: "zero",
  clip: null,
  dynamic_quantile: 0.995,
  dynamic_max: null,
  clipped_epsilon: "rederived",
  final_alpha_bar: "one",
  eta: "std",
  spacing: "trailing",
  offset: 0,
  sampler: "ddim",
  units: "nats",
  elbo_clip: null,
  decoder: "8bit",
  decoder_variance: "beta_tilde_2",
  cdf: "exact",
  bin_floor: null,
  weighting: "elbo",
  snr_gamma: 5,
});

/** The row a x + b y. */
export const mix = (a, x, b, y) => x.map((value, j) => a * value + b * y[j]);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** 1 − p for a product p of α. Near p = 1 that cancels, so there it is `sum`, which adds up the β. */
const complement = (p, sum) => (p < 0.5 ? 1 - p : sum);

function quantile(values, q) {
  const sorted = [...values].sort((a, b) => a - b);
  const position = q * (sorted.length - 1);
  const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
  return below + (position % 1) * (above - below);
}

export class Diffusion {
  constructor(betas, conventions = {}) {
    checkBetas(betas);
    this.conventions = { ...DEFAULTS, ...conventions };
    this.total = betas.length;
    // The tables are indexed by level. `rest` is 1 − ᾱ.
    this.beta = [0, ...betas];
    this.alphaBar = [1];
    this.rest = [0];
    betas.forEach((beta, s) => {
      this.alphaBar.push(this.alphaBar[s] * (1 - beta));
      this.rest.push(complement(this.alphaBar[s + 1], this.rest[s] + this.alphaBar[s] * beta));
    });
  }

  /** α, β and β̃ of the whole move from level t down to s, and the two weights of its posterior mean. */
  move(t, s = t - 1) {
    let [alpha, sum] = [1, 0];
    for (let level = s + 1; level <= t; level++) {
      sum += alpha * this.beta[level];
      alpha *= 1 - this.beta[level];
    }
    const beta = t === s + 1 ? this.beta[t] : complement(alpha, sum);
    return {
      alpha,
      beta,
      betaTilde: (this.rest[s] / this.rest[t]) * beta,
      x0Weight: (Math.sqrt(this.alphaBar[s]) * beta) / this.rest[t],
      xtWeight: (Math.sqrt(alpha) * this.rest[s]) / this.rest[t],
    };
  }

  /** √ᾱ_t and √(1 − ᾱ_t). */
  roots(t) {
    return [Math.sqrt(this.alphaBar[t]), Math.sqrt(this.rest[t])];
  }

  /** FWD-1. */
  forwardTransition(xs, t, noise) {
    return mix(Math.sqrt(1 - this.beta[t]), xs, Math.sqrt(this.beta[t]), noise);
  }

  /** FWD-2. */
  qSample(x0, t, noise) {
    const [p, q] = this.roots(t);
    return mix(p, x0, q, noise);
  }

  /** POST-1. */
  qPosterior(x0, xt, t) {
    const { x0Weight, xtWeight, betaTilde } = this.move(t);
    const variance = t === 1 ? this.firstVariance(this.conventions.first_variance) : betaTilde;
    return { mean: mix(x0Weight, x0, xtWeight, xt), variance };
  }

  /** What stands in for β̃_1 = 0 (POST-1, ELBO-3). */
  firstVariance(choice) {
    const second = this.total > 1 ? this.move(2).betaTilde : this.beta[1];
    return { zero: 0, floor: 1e-20, beta_1: this.beta[1], beta_tilde_2: second }[choice];
  }

  /** PRED-1. */
  vTarget(x0, t, noise) {
    const [p, q] = this.roots(t);
    return mix(p, noise, -q, x0);
  }

  /** PRED-2: the x̂_0 and ε̂ that a model's output means. */
  predict(xt, output, t) {
    const [p, q] = this.roots(t);
    switch (this.conventions.prediction) {
      case "epsilon":
        return { x0: mix(1 / p, xt, -q / p, output), epsilon: output };
      case "x0":
        return { x0: output, epsilon: mix(1 / q, xt, -p / q, output) };
      case "v":
        return { x0: mix(p, xt, -q, output), epsilon: mix(p, output, q, xt) };
      default:
        throw new Error(`unknown prediction ${this.conventions.prediction}`);
    }
  }

  /** PRED-3. */
  clipped(x0, clip = this.conventions.clip) {
    if (clip === null) return x0;
    if (clip === "dynamic") {
      const { dynamic_quantile: q, dynamic_max: most } = this.conventions;
      const r = clamp(quantile(x0.map(Math.abs), q), 1, most ?? Infinity);
      return x0.map((value) => clamp(value, -r, r) / r);
    }
    const [low, high] = Array.isArray(clip) ? clip : [-clip, clip];
    return x0.map((value) => clamp(value, low, high));
  }

  /** σ² of DDPM-1, for one element. */
  variance({ beta, betaTilde }, fraction) {
    switch (this.conventions.variance) {
      case "beta_tilde":
        return betaTilde;
      case "beta":
        return beta;
      case "learned_range":
        return betaTilde * (beta / betaTilde) ** fraction;
      case "learned":
        return fraction;
      default:
        throw new Error(`unknown variance ${this.conventions.variance}`);
    }
  }

  /** DDPM-1 without σ z. */
  noiselessDdpmStep(xt, output, t, s) {
    const { x0Weight, xtWeight } = this.move(t, s);
    return mix(x0Weight, this.clipped(this.predict(xt, output, t).x0), xtWeight, xt);
  }

  /** DDPM-1. `fraction` is read only by the learned variances. */
  ddpmStep(xt, output, t, s, noise, fraction = []) {
    const mean = this.noiselessDdpmStep(xt, output, t, s);
    if (s === 0) return mean;
    const move = this.move(t, s);
    return mean.map((value, j) => value + Math.sqrt(this.variance(move, fraction[j])) * noise[j]);
  }

  /** The level whose ᾱ the DDIM steps read for level t. */
  ddimLevel(t) {
    return t === 0 && this.conventions.final_alpha_bar === "first" ? 1 : t;
  }

  /** The x̂_0 and ε̂ of the DDIM steps, after clipping. */
  ddimPredict(xt, output, t) {
    const { x0, epsilon } = this.predict(xt, output, t);
    if (this.conventions.clip === null) return { x0, epsilon };
    const limited = this.clipped(x0);
    if (this.conventions.clipped_epsilon === "kept") return { x0: limited, epsilon };
    const [p, q] = this.roots(t);
    return { x0: limited, epsilon: mix(1 / q, xt, -p / q, limited) };
  }

  /** DDIM-1. */
  ddimStep(xt, output, t, s, eta, noise) {
    const landing = this.ddimLevel(s);
    const { x0, epsilon } = this.ddimPredict(xt, output, t);
    const { alpha, betaTilde } = this.move(t, landing);
    const share = this.conventions.eta === "variance" ? eta : eta * eta;
    // 1 − ᾱ_s − σ², as a sum of two terms that are never negative.
    const rest = this.rest[landing];
    const radicand = rest * (1 - share + (share * alpha * rest) / this.rest[t]);
    const mean = mix(Math.sqrt(this.alphaBar[landing]), x0, Math.sqrt(radicand), epsilon);
    return mix(1, mean, Math.sqrt(share * betaTilde), noise);
  }

  /** DDIM-2. */
  ddimInversionStep(xt, output, t, s) {
    const { x0, epsilon } = this.ddimPredict(xt, output, this.ddimLevel(t));
    return this.qSample(x0, s, epsilon);
  }

  /**
   * LOOP-1 over `levels`, from the batch `start`. For step i, from level t, `model(batch, t, i)` gives the
   * model's output, or a promise of it, and `noiseOf(t, i)` gives the noise. Yields each step's result.
   */
  async *loop(model, start, levels, eta, noiseOf) {
    const ancestral = this.conventions.sampler === "ddpm" && eta === 1;
    let x = start;
    for (const [i, t] of levels.entries()) {
      const s = levels[i + 1] ?? 0;
      const output = await model(x, t, i);
      const noise = noiseOf(t, i);
      x = x.map((row, r) =>
        ancestral
          ? this.ddpmStep(row, output[r], t, s, noise[r])
          : this.ddimStep(row, output[r], t, s, eta, noise[r]),
      );
      yield x;
    }
  }
}
