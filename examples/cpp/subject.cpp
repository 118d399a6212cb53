// A float32 subject that speaks spec/protocol.md. The maths is in diffusion.hpp.
//
//     g++ -std=c++17 -O2 -o subject examples/cpp/subject.cpp
//     alphabar check --command ./subject

#include <cstdio>
#include <iostream>
#include <optional>

#include "diffusion.hpp"
#include "json.hpp"

namespace {

// The checker detects the other conventions, such as the clipping and the spacing.
const std::string DESCRIPTION =
    R"({"protocol": 1, "name": "cpp", "constructor": ["betas"], "dtypes": ["float32"], "first_step": 1,)"
    R"( "conventions": {"prediction": "v"}, "methods": {)"
    R"("q_sample": ["x0", "t", "noise"], "q_posterior": ["x0", "x_t", "t"], "v_target": ["x0", "t", "noise"],)"
    R"( "ddpm_step": ["x_t", "output", "t", "s", "noise"],)"
    R"( "ddim_step": ["x_t", "output", "t", "s", "eta", "noise"], "timesteps": ["steps"]}})";

struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <class T>
std::vector<T> numbers(const Json& list) {
    std::vector<T> values;
    // A text is "nan", "inf" or "-inf", which strtod reads, or null.
    for (const Json& item : list.items) {
        const char* text = item.text == "null" ? "nan" : item.text.c_str();
        values.push_back(static_cast<T>(*text ? std::strtod(text, nullptr) : item.number));
    }
    return values;
}

std::string write_number(double value) {
    if (std::isnan(value)) return R"("nan")";
    if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
    char text[32];
    std::snprintf(text, sizeof text, "%.17g", value);
    return text;
}

template <class T>
std::string write_list(const std::vector<T>& values) {
    std::string text;
    for (T value : values) text += (text.empty() ? "" : ",") + write_number(value);
    return "[" + text + "]";
}

template <class T>
std::string write_array(const std::vector<T>& data, const std::vector<size_t>& shape) {
    return R"({"shape": )" + write_list(shape) + R"(, "data": )" + write_list(data) + "}";
}

template <class T>
std::string write_array(const std::vector<T>& data) {
    return write_array(data, {data.size()});
}

std::string write_text(const std::string& text) {
    std::string escaped;
    for (char c : text) {
        if (c == '"' || c == '\\') escaped += '\\';
        escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
    return '"' + escaped + '"';
}

// The array of f(element, row), in the shape of `like`.
template <class F>
std::string each_element(const Json& like, F f) {
    const auto shape = numbers<size_t>(like.at("shape"));
    std::vector<float> data(like.at("data").items.size());
    for (size_t i = 0; i < data.size(); ++i) data[i] = f(i, i * shape.at(0) / data.size());
    return write_array(data, shape);
}

std::string call(const Diffusion& d, const std::string& method, const Json& args) {
    const auto floats = [&](const char* name) { return numbers<float>(args.at(name).at("data")); };
    const auto levels = [&](const char* name) { return numbers<int>(args.at(name).at("data")); };

    if (method == "timesteps") return write_array(d.timesteps(static_cast<int>(args.at("steps").number)));
    if (method == "q_sample" || method == "v_target") {
        const auto x0 = floats("x0"), noise = floats("noise");
        const auto t = levels("t");
        const auto formula = method == "q_sample" ? &Diffusion::q_sample : &Diffusion::v_target;
        return each_element(args.at("x0"), [&](size_t i, size_t row) {
            return (d.*formula)(x0.at(i), t.at(row), noise.at(i));
        });
    }
    if (method == "q_posterior") {
        const auto x0 = floats("x0"), x_t = floats("x_t");
        const auto t = levels("t");
        const std::string mean = each_element(args.at("x0"), [&](size_t i, size_t row) {
            return d.posterior_mean(x0.at(i), x_t.at(i), t.at(row), t.at(row) - 1);
        });
        std::vector<float> variance;
        for (int level : t) variance.push_back(d.posterior_variance(level, level - 1));
        return "[" + mean + ", " + write_array(variance) + "]";
    }
    if (method == "ddpm_step" || method == "ddim_step") {
        const auto x_t = floats("x_t"), v = floats("output"), noise = floats("noise");
        const auto t = levels("t"), s = levels("s");
        if (method == "ddpm_step")
            return each_element(args.at("x_t"), [&](size_t i, size_t row) {
                return d.ddpm_step(x_t.at(i), v.at(i), t.at(row), s.at(row), noise.at(i));
            });
        const float eta = static_cast<float>(args.at("eta").number);
        return each_element(args.at("x_t"), [&](size_t i, size_t row) {
            return d.ddim_step(x_t.at(i), v.at(i), t.at(row), s.at(row), eta, noise.at(i));
        });
    }
    throw Unsupported("no method " + method);
}

std::string answer(std::optional<Diffusion>& diffusion, const Json& request) {
    const std::string& kind = request.at("request").text;
    if (kind == "describe") return DESCRIPTION;
    if (kind == "create") {
        diffusion.emplace(numbers<float>(request.at("arguments").at("betas").at("data")));
        return R"({"alpha_bars": )" + write_array(diffusion->alpha_bars()) + "}";
    }
    if (kind != "call") throw Unsupported("no request " + kind);
    if (!diffusion) throw std::runtime_error("call before create");
    return call(*diffusion, request.at("method").text, request.at("arguments"));
}

}  // namespace

int main() {
    std::ios::sync_with_stdio(false);
    std::optional<Diffusion> diffusion;
    for (std::string line; std::getline(std::cin, line);) {
        std::string member;
        try {
            member = R"("result": )" + answer(diffusion, JsonReader::parse(line));
        } catch (const Refusal& refusal) {
            member = R"("refused": )" + write_text(refusal.what());
        } catch (const Unsupported& unsupported) {
            member = R"("unsupported": )" + write_text(unsupported.what());
        } catch (const std::exception& error) {
            member = R"("error": )" + write_text(error.what());
        }
        std::cout << '{' << member << '}' << std::endl;  // endl flushes, as PROTO-1 asks
    }
}
