"""The weight of one path, W = log p(x_{0:T}) − log q(x_{1:T} | x_0), and its telescoping."""

from alphabar.backends.adapters.base import Array, Backend
from alphabar.backends.gaussians import LOG_ROOT_TAU, log_density

PATH_COLUMNS = ("mean_x0", "mean_x_t", "beta_tilde", "decay", "beta", "signal", "variance")


def require_path(
    total: int, path: tuple[int, ...], means: tuple[int, ...], variances: tuple[int, ...]
) -> None:
    if len(path) < 2 or path[0] != total + 1:
        raise ValueError(f"path must hold x_0..x_T, shape ({total + 1}, batch, ...); got {path}")
    if means != (total, *path[1:]):
        raise ValueError(f"means must have shape {(total, *path[1:])}; got {means}")
    if variances != (total,):
        raise ValueError(f"variances must have shape ({total},); got {variances}")


def path_weight(
    backend: Backend, columns: dict[str, Array], path: Array, means: Array, variances: Array
) -> dict[str, Array]:
    """W in its joint form and as Luo's eqs 53 and 54, each summed as it is written, and their parts."""
    xp = backend.xp
    by_step, axes = (-1,) + (1,) * (len(path.shape) - 1), (0, *range(2, len(path.shape)))

    def column(name: str, first: int = 1) -> Array:
        return xp.reshape(columns[name][first:-1], by_step)

    def total(values: Array) -> Array:
        return xp.sum(values, axis=axes)

    x0, before, after = path[:1], path[:-1], path[1:]
    gap = before[1:] - column("mean_x0", 2) * x0 - column("mean_x_t", 2) * after[1:]
    posterior = log_density(xp, gap, column("beta_tilde", 2))
    forward = log_density(xp, after - column("decay") * before, column("beta"))
    marginal = log_density(xp, after - column("signal") * x0, column("variance"))
    model = log_density(xp, before - means, xp.reshape(variances, by_step))
    prior = -0.5 * path[-1:] * path[-1:] - LOG_ROOT_TAU
    ends = total(prior + model[:1] - marginal[:1])
    remainder = total(marginal[:1] - marginal[-1:])
    return {
        "joint": total(prior) + total(model - forward),
        "eq53": ends + total(model[1:] - (posterior + marginal[1:] - marginal[:-1])),
        "eq54": ends + remainder + total(model[1:] - posterior),
        "remainder": remainder,
        "remainder_sum": total(marginal[:-1] - marginal[1:]),
        "log_prior": total(prior),
        "log_decoder": total(model[:1]),
        "log_reverse": total(model[1:]),
        "log_forward": total(forward),
        "log_posterior": total(posterior),
        "log_q_first": total(marginal[:1]),
        "log_q_last": total(marginal[-1:]),
    }
