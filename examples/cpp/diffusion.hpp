// The core of spec/process.md and spec/steps.md in float32, with float32 tables, one element at a time.
// Levels count from 1, the model predicts v, and the x_0 that it implies is clipped to [-1, 1].
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

// A schedule or a step count that cannot be served.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Diffusion {
public:
    // SCHED-1.
    explicit Diffusion(const std::vector<float>& betas) : alpha_bar{1.0f} {
        if (betas.empty()) throw Refusal("the schedule is empty");
        for (float beta : betas) {
            if (!(beta > 0 && beta <= 1)) throw Refusal("each beta must be in (0, 1]");
            if (alpha_bar.back() == 0) throw Refusal("alpha_bar reaches zero before the last step");
            alpha_bar.push_back(alpha_bar.back() * (1 - beta));
        }
        if (alpha_bar[1] == 1) throw Refusal("the first beta is too small for float32");
    }

    std::vector<float> alpha_bars() const { return {alpha_bar.begin() + 1, alpha_bar.end()}; }

    // FWD-2.
    float q_sample(float x0, int t, float noise) const { return signal(t) * x0 + spread(t) * noise; }

    // PRED-1.
    float v_target(float x0, int t, float noise) const { return signal(t) * noise - spread(t) * x0; }

    // POST-1, for the whole move from t down to s.
    float posterior_mean(float x0, float x_t, int t, int s) const {
        const float x0_weight = signal(s) * (1 - alpha(t, s)) / rest(t);
        const float x_t_weight = std::sqrt(alpha(t, s)) * rest(s) / rest(t);
        return x0_weight * x0 + x_t_weight * x_t;
    }

    float posterior_variance(int t, int s) const { return rest(s) / rest(t) * (1 - alpha(t, s)); }

    // DDPM-1. The variance is zero at s = 0, so the last step adds no noise.
    float ddpm_step(float x_t, float v, int t, int s, float noise) const {
        return posterior_mean(predict_x0(x_t, v, t), x_t, t, s) + std::sqrt(posterior_variance(t, s)) * noise;
    }

    // DDIM-1, with epsilon rederived from the clipped x_0.
    float ddim_step(float x_t, float v, int t, int s, float eta, float noise) const {
        const float x0 = predict_x0(x_t, v, t);
        const float epsilon = (x_t - signal(t) * x0) / spread(t);
        const float variance = eta * eta * posterior_variance(t, s);
        const float direction = std::sqrt(std::max(rest(s) - variance, 0.0f));
        return signal(s) * x0 + direction * epsilon + std::sqrt(variance) * noise;
    }

    // TIME-1: trailing spacing, with halves rounded up.
    std::vector<int> timesteps(int count) const {
        const long long total = static_cast<long long>(alpha_bar.size()) - 1;
        if (count < 1 || count > total) throw Refusal("the step count must be in 1.." + std::to_string(total));
        std::vector<int> levels;
        for (int i = count; i >= 1; --i)
            levels.push_back(static_cast<int>((2 * total * i + count) / (2 * count)));
        return levels;
    }

private:
    std::vector<float> alpha_bar;  // by level, from 0

    float alpha(int t, int s) const { return alpha_bar.at(t) / alpha_bar.at(s); }
    float rest(int t) const { return 1 - alpha_bar.at(t); }
    float signal(int t) const { return std::sqrt(alpha_bar.at(t)); }
    float spread(int t) const { return std::sqrt(rest(t)); }

    // PRED-2 and PRED-3.
    float predict_x0(float x_t, float v, int t) const {
        return std::clamp(signal(t) * x_t - spread(t) * v, -1.0f, 1.0f);
    }
};
