// What all instructions work on: a warp's registers, and the table in which they are defined.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using std::string;

constexpr int LANES = 32;
using Mask = u32;  // a bit for each lane
constexpr Mask ALL_LANES = ~0u;
constexpr u8 POISON = 0xFB;  // fills whatever a kernel may not rely on

#define FOR_LANES(lane, mask) \
    for (Mask left = (mask), lane; left && (lane = std::countr_zero(left), true); left &= left - 1)

// Thrown for anything that a card would get wrong or refuse. It ends the launch.
struct Fault {
    string message;
};

// One register of all lanes. A value is extended to 64 bits, and each reader takes its own width.
using Register = u64[LANES];

// An instruction's operands are register numbers, in the order of the PTX. A vector gives one
// operand for each element, and an address gives two: its base and its offset. Literals and
// labels are in registers too.
struct Warp {
    Register* registers;
    u8* local_memory;
    u32 index;  // in the block
    const s32* operands;  // of the current instruction
    Mask active;          // the lanes that run it

    u64* operator[](int operand) const { return registers[operands[operand]]; }
};

using Handler = void (*)(Warp&);

enum Flow : s32 {
    NEXT,
    COLLECTIVE,  // lanes on other paths must catch up first
    BRANCH,
    BARRIER,
    EXIT,
};

// `form` is the opcode and the shape of its operands, as `decoder.py` writes them.
void define(const string& form, Handler handler, Flow flow = NEXT);

void define_arithmetic();
void define_conversions();
void define_data_movement();
void define_collectives();
void define_tensor_cores();

// Types that C++ lacks. Both are computed as float.
struct Flushed;  // float32 under .ftz
struct BFloat;

inline float flush(float x) { return std::fabs(x) < 0x1p-126f ? std::copysign(0.0f, x) : x; }

template <class T>
auto from_bits(u64 bits) {
    if constexpr (std::is_same_v<T, bool>) return bool(bits & 1);
    else if constexpr (std::is_integral_v<T>) return T(bits);
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
    else if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(u32(bits));
    else if constexpr (std::is_same_v<T, Flushed>) return flush(from_bits<float>(bits));
    else if constexpr (std::is_same_v<T, BFloat>) return from_bits<float>(bits << 16);
    else return float(std::bit_cast<_Float16>(u16(bits)));
}

// Rounds to the nearest, where T is narrower than the value.
template <class T>
u64 to_bits(auto value) {
    if constexpr (std::is_integral_v<T>) return u64(T(value));
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<u64>(double(value));
    else if constexpr (std::is_same_v<T, float>) return std::bit_cast<u32>(float(value));
    else if constexpr (std::is_same_v<T, Flushed>) return to_bits<float>(flush(float(value)));
    else if constexpr (std::is_same_v<T, BFloat>) {
        u64 bits = to_bits<float>(value);
        return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    } else return std::bit_cast<u16>(_Float16(value));
}

// Defines `opcode d, a, b, ...` as d = function(a, b, ...) in each lane.
template <class Result, class... Inputs, class Function>
void elementwise(const string& opcode, Function, const char* shape = nullptr) {
    string form = opcode + " r";
    for (size_t i = 0; i < sizeof...(Inputs); i++) form += ",r";
    define(shape ? opcode + " " + shape : form, [](Warp& warp) {
        [&]<size_t... I>(std::index_sequence<I...>) {
            const u64* inputs[] = {warp[I + 1]...};
            u64 *out = warp[0], active = warp.active;
#pragma GCC ivdep
            for (u64 lane = 0; lane < LANES; lane++) {
                u64 found = to_bits<Result>(Function{}(from_bits<Inputs>(inputs[I][lane])...));
                out[lane] = active >> lane & 1 ? found : out[lane];
            }
        }(std::index_sequence_for<Inputs...>{});
    });
}

// Returns a type's suffix, such as ".s32".
template <class T>
string suffix() {
    if constexpr (std::is_same_v<T, BFloat>) return ".bf16";
    else if constexpr (std::is_same_v<T, Flushed>) return ".f32";
    else {
        string kind = !std::is_integral_v<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u";
        return kind + std::to_string(8 * sizeof(T));
    }
}

template <class T>
string untyped_suffix() {
    return ".b" + std::to_string(8 * sizeof(T));
}

template <class... T>
string ftz() {
    return (std::is_same_v<T, Flushed> || ...) ? ".ftz" : "";
}

// Calls `function.operator()<T>()` for each type.
template <class... T>
void for_types(auto function) {
    (function.template operator()<T>(), ...);
}
