// `mma` and `wgmma`, for float16 and int8. A step multiplies lines of 32 bytes.
// As on a card, a float32 result is truncated, not rounded.
#include <array>

#include "memory.h"

namespace {

constexpr int ROWS = 16, MAX_COLUMNS = 256, LINE_WORDS = 8;
using Line = std::array<u32, LINE_WORDS>;  // a row of A, or a column of B

template <class T>
double element(const Line& line, int index) {
    constexpr int PER_WORD = 4 / sizeof(T);
    return from_bits<T>(line[index / PER_WORD] >> 8 * sizeof(T) * (index % PER_WORD));
}

u32 truncate(double exact) {
    float rounded = exact;
    return to_bits<float>(rounded) - (std::fabs(rounded) > std::fabs(exact));
}

// The results go to the first operands, and the addends begin at operand `addends`, if any.
template <class T>
void multiply(Warp& warp, const Line* a, const Line* b, int n_columns, int addends) {
    double products[ROWS][MAX_COLUMNS], b_values[MAX_COLUMNS];
    for (auto& row : products) std::fill_n(row, n_columns, 0.0);
    for (size_t depth = 0; depth < sizeof(Line) / sizeof(T); depth++) {
        for (int j = 0; j < n_columns; j++) b_values[j] = element<T>(b[j], depth);
        for (int i = 0; i < ROWS; i++) {
            double a_value = element<T>(a[i], depth);
            for (int j = 0; j < n_columns; j++) products[i][j] += a_value * b_values[j];
        }
    }
    // Of each 8 columns a lane holds two neighbors, in two rows.
    for (int r = 0; r < n_columns / 2; r++)
        for (int lane = 0; lane < LANES; lane++) {
            double product = products[lane / 4 + r / 2 % 2 * 8][r / 4 * 8 + lane % 4 * 2 + r % 2];
            u64 addend = addends < 0 ? 0 : warp[addends + r][lane];
            warp[r][lane] = std::is_integral_v<T> ? u32(addend) + s32(product)
                                                  : truncate(from_bits<float>(addend) + product);
        }
}

void read_a_from_registers(const Warp& warp, int first_operand, Line* a) {
    for (int r = 0; r < 4; r++)
        for (int lane = 0; lane < LANES; lane++)
            a[lane / 4 + r % 2 * 8][lane % 4 + r / 2 * 4] = warp[first_operand + r][lane];
}

// Operands: D (4), A (4), B (2), C (4).
template <class T>
void mma(Warp& warp) {
    Line a[ROWS], b[8];
    read_a_from_registers(warp, 4, a);
    for (int r = 0; r < 2; r++)
        for (int lane = 0; lane < LANES; lane++) b[lane / 4][lane % 4 + 4 * r] = warp[8 + r][lane];
    multiply<T>(warp, a, b, 8, 10);
}

// A descriptor tells where a matrix lies in shared memory, in groups of 8 lines.
Line read_line(const Warp& warp, u64 descriptor, int index) {
    auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) << 4; };
    u64 group = field(0) + index / 8 * field(32), swizzle = descriptor >> 62;
    std::array<std::array<u32, LINE_WORDS / 2>, 2> halves;
    for (int half : {0, 1}) {
        u64 offset = group + half * field(16) + index % 8 * 16;
        if (swizzle) {
            u64 width = 256 >> swizzle;
            offset = group + index % 8 * width + half * 16;
            offset ^= (offset >> 7) % (width / 16) << 4;
        }
        halves[half] = load<decltype(halves)::value_type>(warp, 0, SHARED_WINDOW + offset);
    }
    return std::bit_cast<Line>(halves);
}

// Operands: D, A (4 registers or a descriptor), B, whether to add to D, and for floats the signs
// of A and B and whether those in shared memory are transposed. Each of 4 warps takes 16 rows.
template <class T, int COLUMNS, bool A_IN_REGISTERS>
void wgmma(Warp& warp) {
    constexpr int A = COLUMNS / 2, B = A + (A_IN_REGISTERS ? 4 : 1), ADDS = B + 1;
    if constexpr (!std::is_integral_v<T>) {
        bool is_transposed = warp[ADDS + 3][0] || (!A_IN_REGISTERS && warp[ADDS + 4][0]);
        if (warp[ADDS + 1][0] != 1 || warp[ADDS + 2][0] != 1 || is_transposed)
            throw Fault{"unknown instruction: wgmma that negates or transposes"};
    }
    Line a[ROWS], b[COLUMNS];
    if (A_IN_REGISTERS) read_a_from_registers(warp, A, a);
    else for (int i = 0; i < ROWS; i++) a[i] = read_line(warp, warp[A][0], warp.index % 4 * ROWS + i);
    for (int j = 0; j < COLUMNS; j++) b[j] = read_line(warp, warp[B][0], j);
    multiply<T>(warp, a, b, COLUMNS, warp[ADDS][0] & 1 ? 0 : -1);
}

template <int COLUMNS>
void define_wgmma() {
    string start = "wgmma.mma_async.m64n" + std::to_string(COLUMNS);
    string d = " {" + std::to_string(COLUMNS / 2) + "},";
    string halves = start + "k16.f32.f16.f16" + d, bytes = start + "k32.s32.s8.s8" + d;
    define(halves + "{4},r,r,r,r,r", wgmma<_Float16, COLUMNS, true>, COLLECTIVE);
    define(halves + "r,r,r,r,r,r,r", wgmma<_Float16, COLUMNS, false>, COLLECTIVE);
    define(bytes + "{4},r,r", wgmma<s8, COLUMNS, true>, COLLECTIVE);
    define(bytes + "r,r,r", wgmma<s8, COLUMNS, false>, COLLECTIVE);
}

}  // namespace

void define_tensor_cores() {
    define("mma.m16n8k16.row.col.f32.f16.f16.f32 {4},{4},{2},{4}", mma<_Float16>, COLLECTIVE);
    // No sum of our bytes reaches the end of int32, so `satfinite` has nothing to do.
    define("mma.m16n8k32.row.col.satfinite.s32.s8.s8.s32 {4},{4},{2},{4}", mma<s8>, COLLECTIVE);
    define_wgmma<32>();
    define_wgmma<64>();
    define_wgmma<128>();
    for (string form : {"wgmma.fence ", "wgmma.commit_group ", "wgmma.wait_group r"})
        define(form, [](Warp&) {});
}
