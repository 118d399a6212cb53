// Writes an array of floats as a .npy file of format 1.0.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

// `data` is flat, with the last axis fastest.
inline void write_npy(const std::filesystem::path& path, const std::vector<float>& data,
                      const std::vector<size_t>& shape) {
    std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
    for (size_t size : shape) header += std::to_string(size) + ",";
    header += ")}";
    // With the 10 bytes before it and its newline, the header fills a multiple of 64.
    header += std::string(63 - (10 + header.size()) % 64, ' ') + '\n';

    std::ofstream file(path, std::ios::binary);
    const auto little_endian = [&](uint32_t bits, int bytes) {
        for (int i = 0; i < bytes; ++i) file.put(static_cast<char>(bits >> 8 * i));
    };
    file.write("\x93NUMPY\x01\x00", 8);
    little_endian(static_cast<uint32_t>(header.size()), 2);
    file << header;
    for (float value : data) {
        uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        little_endian(bits, 4);
    }
    if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
}
