// Samples on flow in float32, and records the run as a folder of .npy files (RUN-1 in spec/levels.md).
//
//     g++ -std=c++17 -O2 -o record_run examples/cpp/record_run.cpp
//     ./record_run run dpmpp_2m
//     alphabar check run --declare prediction=velocity
//
// With --fault, one step in the middle goes 2% too far.

#include <cmath>
#include <iostream>
#include <random>

#include "npy.hpp"

namespace {

using Floats = std::vector<float>;

constexpr size_t STEPS = 12, CHANNELS = 4, SIDE = 16, FAULTY_STEP = 6;
constexpr float SHIFT = 3;

// LEVEL-3. Entry STEPS is the end, on clean data.
float shifted_sigma(size_t i) {
    const float u = static_cast<float>(STEPS - i) / STEPS;
    return SHIFT * u / (1 + (SHIFT - 1) * u);
}

float lambda(float sigma) { return std::log((1 - sigma) / sigma); }

// In place of a network: the exact velocity for data that is normal around +1 or -1, with variance 1/4.
float model(float x, float sigma) {
    const float alpha = 1 - sigma, variance = alpha * alpha / 4 + sigma * sigma;
    const float centre = std::tanh(alpha * x / variance);
    return (sigma - alpha / 4) / variance * (x - alpha * centre) - centre;
}

void record(const std::filesystem::path& folder, bool second_order, bool fault) {
    std::mt19937 generator(2022);
    std::normal_distribution<float> normal;
    Floats x(CHANNELS * SIDE * SIDE), earlier_data(x.size()), inputs, outputs, alphas, sigmas;
    for (float& value : x) value = normal(generator);

    for (size_t i = 0; i < STEPS; ++i) {
        const float sigma = shifted_sigma(i), next = shifted_sigma(i + 1);
        const float length = (next - sigma) * (fault && i == FAULTY_STEP ? 1.02f : 1.0f);
        // STEP-3 adds this times the change in the estimate of x_0 to Euler's step.
        float weight = 0;
        if (second_order && i > 0 && next > 0) {
            const float h = lambda(next) - lambda(sigma), before = lambda(sigma) - lambda(sigmas.back());
            weight = -(1 - next) * std::expm1(-h) * h / (2 * before);
        }
        alphas.push_back(1 - sigma);
        sigmas.push_back(sigma);
        for (size_t j = 0; j < x.size(); ++j) {
            const float velocity = model(x[j], sigma), data = x[j] - sigma * velocity;
            inputs.push_back(x[j]);
            outputs.push_back(velocity);
            x[j] += length * velocity + weight * (data - earlier_data[j]);
            earlier_data[j] = data;
        }
    }

    std::filesystem::create_directories(folder);
    write_npy(folder / "x.npy", inputs, {STEPS, CHANNELS, SIDE, SIDE});
    write_npy(folder / "output.npy", outputs, {STEPS, CHANNELS, SIDE, SIDE});
    write_npy(folder / "result.npy", x, {CHANNELS, SIDE, SIDE});
    write_npy(folder / "t.npy", sigmas, {STEPS});
    write_npy(folder / "alpha.npy", alphas, {STEPS});
    write_npy(folder / "sigma.npy", sigmas, {STEPS});
}

}  // namespace

int main(int count, char** words) {
    const std::vector<std::string> args(words + 1, words + count);
    const bool fault = args.size() == 3 && args[2] == "--fault";
    if ((args.size() != 2 && !fault) || (args[1] != "euler" && args[1] != "dpmpp_2m")) {
        std::cerr << "usage: record_run FOLDER euler|dpmpp_2m [--fault]\n";
        return 2;
    }
    try {
        record(args[0], args[1] == "dpmpp_2m", fault);
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
