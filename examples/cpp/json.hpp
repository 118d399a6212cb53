// Just enough JSON to read the checker's requests. Escapes in strings are kept as they are written.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

struct Json {
    double number = 0;
    std::string text;               // a string, or the word true, false or null
    std::vector<Json> items;        // an array's items, or an object's values
    std::vector<std::string> keys;  // an object's keys

    const Json& at(const std::string& key) const {
        for (size_t i = 0; i < keys.size(); ++i)
            if (keys[i] == key) return items[i];
        throw std::runtime_error("the request has no member " + key);
    }
};

class JsonReader {
public:
    static Json parse(const std::string& line) {
        JsonReader reader(line.c_str());
        Json json = reader.value();
        if (reader.peek() != '\0') fail();
        return json;
    }

private:
    const char* next;

    explicit JsonReader(const char* start) : next(start) {}

    [[noreturn]] static void fail() { throw std::runtime_error("the request is not JSON"); }

    char peek() {
        while (*next == ' ' || *next == '\t' || *next == '\r') ++next;
        return *next;
    }

    bool take(char wanted) {
        if (peek() != wanted) return false;
        ++next;
        return true;
    }

    void expect(char wanted) {
        if (!take(wanted)) fail();
    }

    std::string string() {
        expect('"');
        const char* start = next;
        for (; *next != '"'; ++next) {
            if (*next == '\\') ++next;
            if (*next == '\0') fail();
        }
        return std::string(start, next++);
    }

    Json members(char close) {
        Json json;
        if (take(close)) return json;
        do {
            if (close == '}') {
                json.keys.push_back(string());
                expect(':');
            }
            json.items.push_back(value());
        } while (take(','));
        expect(close);
        return json;
    }

    Json value() {
        if (take('{')) return members('}');
        if (take('[')) return members(']');
        Json json;
        if (peek() == '"') {
            json.text = string();
        } else if (*next >= 'a' && *next <= 'z') {
            while (*next >= 'a' && *next <= 'z') json.text += *next++;
            if (json.text != "true" && json.text != "false" && json.text != "null") fail();
        } else {
            char* end;
            json.number = std::strtod(next, &end);
            if (end == next) fail();
            next = end;
        }
        return json;
    }
};
