// The ELBO's terms, the loss weights and the path weight (spec/elbo.md). `d` is a Diffusion.

import { logDensity, logMass } from "./normal.mjs";

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The mean of a row's terms, in the units of the conventions. */
const meanTerm = (d, nats) => sum(nats) / nats.length / (d.conventions.units === "bits" ? Math.LN2 : 1);

/** r − 1 − log r, given both r and r − 1. Near r = 1 it is a series, since the plain form cancels. */
function varianceGap(ratio, excess) {
  if (Math.abs(excess) > 0.25) return excess - Math.log(ratio);
  let series = 0;
  for (let n = 30; n >= 2; n--) series = 1 / n - excess * series;
  return excess * excess * series;
}

/** ELBO-1. */
export function priorTerm(d, x0) {
  const alphaBar = d.alphaBar[d.total];
  const gap = varianceGap(d.rest[d.total], -alphaBar);
  return meanTerm(d, x0.map((x) => 0.5 * (alphaBar * x * x + gap)));
}

/** ELBO-3, for one element. */
function decoderTerm(d, x, mean, fraction) {
  const { decoder, decoder_variance: choice, variance: kind, cdf, bin_floor: floor } = d.conventions;
  const standIn = d.firstVariance(choice);
  const variance = kind === "beta" ? standIn : d.variance({ beta: d.beta[1], betaTilde: standIn }, fraction);
  if (decoder === "gaussian") return -logDensity(x, mean, variance);
  const sigma = Math.sqrt(variance);
  const low = x < -254 / 255 ? -Infinity : (x - mean - 1 / 255) / sigma;
  const high = x > 254 / 255 ? Infinity : (x - mean + 1 / 255) / sigma;
  return -Math.max(logMass(low, high, cdf), Math.log(floor ?? 0));
}

/** ELBO-2, and ELBO-3 at t = 1. */
export function vlbTerm(d, x0, xt, output, t, fraction = []) {
  const guess = d.clipped(d.predict(xt, output, t).x0, d.conventions.elbo_clip);
  if (t === 1) return meanTerm(d, x0.map((x, j) => decoderTerm(d, x, guess[j], fraction[j])));
  const move = d.move(t);
  const terms = x0.map((x, j) => {
    const variance = d.variance(move, fraction[j]);
    const gap = varianceGap(move.betaTilde / variance, (move.betaTilde - variance) / variance);
    // The two means share their x_t part, so only the difference of the x_0 parts is formed.
    return 0.5 * (gap + (move.x0Weight * (x - guess[j])) ** 2 / variance);
  });
  return meanTerm(d, terms);
}

/** ELBO-4. */
export function lossWeight(d, t) {
  const { prediction, weighting, variance, snr_gamma: gamma } = d.conventions;
  const snr = d.alphaBar[t] / d.rest[t];
  const move = d.move(t);
  const weight =
    weighting === "min_snr"
      ? Math.min(snr, gamma)
      : move.x0Weight ** 2 / (2 * (variance === "beta" ? move.beta : move.betaTilde));
  return weight / { x0: 1, epsilon: snr, v: snr + 1 }[prediction];
}

/** PATH-1, for one row: `path` holds x_0..x_T, and `means` and `variances` are for t = 1..T. */
export function pathTerms(d, path, means, variances) {
  const logNormal = (x, mean, variance) => sum(x.map((value, j) => logDensity(value, mean[j], variance)));
  const scaled = (factor, x) => x.map((value) => factor * value);
  const reverse = (t) => logNormal(path[t - 1], means[t - 1], variances[t - 1]);
  const forward = (t) => logNormal(path[t], scaled(Math.sqrt(1 - d.beta[t]), path[t - 1]), d.beta[t]);
  const marginal = (t) => logNormal(path[t], scaled(Math.sqrt(d.alphaBar[t]), path[0]), d.rest[t]);
  const posterior = (t) => {
    const { mean, variance } = d.qPosterior(path[0], path[t], t);
    return logNormal(path[t - 1], mean, variance);
  };
  const fromSecond = (term) => sum(Array.from({ length: d.total - 1 }, (_, i) => term(i + 2)));

  const p = {
    log_prior: sum(path[d.total].map((value) => logDensity(value, 0, 1))),
    log_decoder: reverse(1),
    log_reverse: fromSecond(reverse),
    log_forward: forward(1) + fromSecond(forward),
    log_posterior: fromSecond(posterior),
    log_q_first: marginal(1),
    log_q_last: marginal(d.total),
    remainder_sum: fromSecond((t) => marginal(t - 1) - marginal(t)),
  };
  const ends = p.log_prior + p.log_decoder;
  const remainder = p.log_q_first - p.log_q_last;
  return {
    ...p,
    remainder,
    joint: ends + p.log_reverse - p.log_forward,
    eq53: ends - p.log_q_first + fromSecond((t) => reverse(t) + marginal(t - 1) - posterior(t) - marginal(t)),
    eq54: ends - p.log_q_first + remainder + p.log_reverse - p.log_posterior,
  };
}
