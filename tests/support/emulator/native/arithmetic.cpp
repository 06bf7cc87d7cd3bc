// Instructions that compute each lane by itself.
#include <algorithm>

#include "warp.h"

namespace {

// Some instructions are allowed to miss by an ulp. Here they do, so that nothing relies on them.
float approximate(float exact) {
    return std::isnormal(exact) ? from_bits<float>(to_bits<float>(exact) ^ 1) : exact;
}

template <class T>
void define_integer() {
    constexpr u32 BITS = 8 * sizeof(T);
    constexpr bool SIGNED = std::is_signed_v<T>;
    using Huge = std::conditional_t<SIGNED, __int128, unsigned __int128>;
    using Long = std::conditional_t<SIGNED, s64, u64>;
    using Wide = std::conditional_t<BITS == 16, std::conditional_t<SIGNED, s32, u32>, Long>;
    string t = suffix<T>();

    elementwise<T, T, T>("add" + t, [](u64 a, u64 b) { return a + b; });
    elementwise<T, T, T>("sub" + t, [](u64 a, u64 b) { return a - b; });
    elementwise<T, T, T>("mul.lo" + t, [](u64 a, u64 b) { return a * b; });
    elementwise<T, T, T>("mul.hi" + t, [](Huge a, Huge b) { return a * b >> BITS; });
    elementwise<T, T, T, T>("mad.lo" + t, [](u64 a, u64 b, u64 c) { return a * b + c; });
    elementwise<T, T, T>("div" + t, [](Huge a, Huge b) { return b ? a / b : -1; });
    elementwise<T, T, T>("rem" + t, [](Huge a, Huge b) { return b ? a % b : -1; });
    elementwise<T, T, T>("min" + t, [](T a, T b) { return std::min(a, b); });
    elementwise<T, T, T>("max" + t, [](T a, T b) { return std::max(a, b); });
    if constexpr (BITS < 64) {
        elementwise<Wide, T, T>("mul.wide" + t, [](u64 a, u64 b) { return a * b; });
        elementwise<Wide, T, T, Wide>("mad.wide" + t, [](u64 a, u64 b, u64 c) { return a * b + c; });
    }
    if constexpr (SIGNED) {
        elementwise<T, T>("neg" + t, [](u64 a) { return -a; });
        elementwise<T, T>("abs" + t, [](T a) { return a < 0 ? -u64(a) : u64(a); });
    }

    auto shift_right = [](Long a, u32 count) { return count < 64 ? a >> count : -Long(a < 0); };
    elementwise<T, T, u32>("shr" + t, shift_right);
    if constexpr (!SIGNED) elementwise<T, T, u32>("shr" + untyped_suffix<T>(), shift_right);
    elementwise<T, T, u8, u8>("bfe" + t, [](Huge a, u32 start, u32 length) -> Huge {
        u32 unused = 128 - std::min(length, u32(BITS));
        return length ? a >> std::min(start, u32(BITS)) << unused >> unused : 0;
    });
}

template <class T>
void define_bitwise() {
    constexpr u32 BITS = 8 * sizeof(T);
    string t = untyped_suffix<T>();
    elementwise<T, T, T>("and" + t, [](T a, T b) { return a & b; });
    elementwise<T, T, T>("or" + t, [](T a, T b) { return a | b; });
    elementwise<T, T, T>("xor" + t, [](T a, T b) { return a ^ b; });
    elementwise<T, T>("not" + t, [](T a) { return ~a; });
    elementwise<T, T, u32>("shl" + t, [](u64 a, u32 count) { return count < BITS ? a << count : 0; });
    elementwise<u32, T>("popc" + t, [](T a) { return std::popcount(a); });
    elementwise<u32, T>("clz" + t, [](T a) { return std::countl_zero(a); });
    elementwise<T, T, T, u8, u8>("bfi" + t, [](u64 field, u64 base, u32 start, u32 length) {
        u64 mask = start < BITS ? (length < 64 ? (1ull << length) - 1 : ~0ull) << start : 0;
        return (base & ~mask) | (field << start % 64 & mask);
    });
}

u32 permute(u64 low, u64 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++) {
        u32 selector = selectors >> 4 * i;
        s8 byte = (high << 32 | low) >> 8 * (selector & 7);
        result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
}

u32 look_up(u32 a, u32 b, u32 c, u32 truth_table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (truth_table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

void define_word_operations() {
    auto words = [](const char* opcode, auto function) {
        elementwise<u32, u32, u32, u32>(opcode, function);
    };
    words("prmt.b32", [](u32 a, u32 b, u32 c) { return permute(a, b, c); });
    words("shf.l.wrap.b32", [](u64 a, u64 b, u32 n) { return (b << 32 | a) << n % 32 >> 32; });
    words("shf.r.wrap.b32", [](u64 a, u64 b, u32 n) { return (b << 32 | a) >> n % 32; });
    words("shf.l.clamp.b32", [](u64 a, u64 b, u32 n) { return (b << 32 | a) << std::min(n, 32u) >> 32; });
    words("shf.r.clamp.b32", [](u64 a, u64 b, u32 n) { return (b << 32 | a) >> std::min(n, 32u); });
    elementwise<u32, u32, u32, u32, u32>("lop3.b32", [](auto... x) { return look_up(x...); });
    elementwise<u32, u32>("abs.f16x2", [](u32 pair) { return pair & 0x7FFF7FFF; });
    elementwise<u32, u32>("abs.bf16x2", [](u32 pair) { return pair & 0x7FFF7FFF; });

    elementwise<bool, bool, bool>("and.pred", [](bool a, bool b) { return a & b; });
    elementwise<bool, bool, bool>("or.pred", [](bool a, bool b) { return a | b; });
    elementwise<bool, bool, bool>("xor.pred", [](bool a, bool b) { return a ^ b; });
    elementwise<bool, bool>("not.pred", [](bool a) { return !a; });
}

template <class T>
void define_float() {
    string t = ftz<T>() + suffix<T>();
    for (string rounding : {"", ".rn"}) {
        elementwise<T, T, T>("add" + rounding + t, [](auto a, auto b) { return a + b; });
        elementwise<T, T, T>("sub" + rounding + t, [](auto a, auto b) { return a - b; });
        elementwise<T, T, T>("mul" + rounding + t, [](auto a, auto b) { return a * b; });
    }
    elementwise<T, T>("neg" + t, [](auto a) { return -a; });
    elementwise<T, T>("abs" + t, [](auto a) { return std::fabs(a); });
    // Either ignores a NaN, and takes -0 to be less than +0.
    elementwise<T, T, T>("min" + t, [](auto a, auto b) {
        return (a < b) | (b != b) | ((a == b) & (std::copysign(1.0f, a) < 0)) ? a : b;
    });
    elementwise<T, T, T>("max" + t, [](auto a, auto b) {
        return (a > b) | (b != b) | ((a == b) & (std::copysign(1.0f, a) > 0)) ? a : b;
    });
}

template <class T>
void define_wide_float() {
    string t = ftz<T>() + suffix<T>();
    elementwise<T, T, T, T>("fma.rn" + t, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
    elementwise<T, T, T>("div.rn" + t, [](auto a, auto b) { return a / b; });
    elementwise<T, T>("rcp.rn" + t, [](auto a) { return 1 / a; });
    elementwise<T, T>("sqrt.rn" + t, [](auto a) { return std::sqrt(a); });
    elementwise<T, T, T>("copysign" + t, [](auto sign, auto a) { return std::copysign(a, sign); });
    elementwise<bool, T>("testp.finite" + t, [](auto a) { return std::isfinite(a); });
    elementwise<bool, T>("testp.infinite" + t, [](auto a) { return std::isinf(a); });
    elementwise<bool, T>("testp.notanumber" + t, [](auto a) { return std::isnan(a); });
    if constexpr (!std::is_same_v<T, double>) {
        elementwise<T, T, T>("div.full" + t, [](float a, float b) { return approximate(a / b); });
        elementwise<T, T, T>("div.approx" + t, [](float a, float b) { return approximate(a / b); });
        elementwise<T, T>("sqrt.approx" + t, [](float a) { return approximate(std::sqrt(a)); });
        elementwise<T, T>("ex2.approx" + t, [](float a) { return approximate(std::exp2(a)); });
        elementwise<T, T>("lg2.approx" + t, [](float a) { return approximate(std::log2(a)); });
    }
}

template <class T>
void define_comparisons() {
    auto compare = [](string name, auto function) {
        elementwise<bool, T, T>("setp." + name + ftz<T>() + suffix<T>(), function);
        if constexpr (std::is_unsigned_v<T>)
            elementwise<bool, T, T>("setp." + name + untyped_suffix<T>(), function);
    };
    compare("eq", [](auto a, auto b) { return a == b; });
    compare("ne", [](auto a, auto b) { return (a < b) | (a > b); });
    compare("lt", [](auto a, auto b) { return a < b; });
    compare("le", [](auto a, auto b) { return a <= b; });
    compare("gt", [](auto a, auto b) { return a > b; });
    compare("ge", [](auto a, auto b) { return a >= b; });
    if constexpr (!std::is_integral_v<T>) {  // these also hold where either side is NaN
        compare("equ", [](auto a, auto b) { return !((a < b) | (a > b)); });
        compare("neu", [](auto a, auto b) { return a != b; });
        compare("ltu", [](auto a, auto b) { return !(a >= b); });
        compare("leu", [](auto a, auto b) { return !(a > b); });
        compare("gtu", [](auto a, auto b) { return !(a <= b); });
        compare("geu", [](auto a, auto b) { return !(a < b); });
        compare("nan", [](auto a, auto b) { return (a != a) | (b != b); });
        compare("num", [](auto a, auto b) { return (a == a) & (b == b); });
    }
}

}  // namespace

void define_arithmetic() {
    for_types<u16, u32, u64, s16, s32, s64>([]<class T> {
        define_integer<T>();
        define_comparisons<T>();
    });
    for_types<u16, u32, u64>([]<class T> { define_bitwise<T>(); });
    for_types<_Float16, BFloat, float, Flushed, double>([]<class T> {
        define_float<T>();
        define_comparisons<T>();
    });
    for_types<float, Flushed, double>([]<class T> { define_wide_float<T>(); });
    define_word_operations();
}
