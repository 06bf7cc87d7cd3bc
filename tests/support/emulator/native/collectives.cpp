// Instructions in which the lanes of a warp exchange values.
#include <algorithm>
#include <array>

#include "memory.h"

namespace {

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

// With HAS_FLAG, a second result says whether the source lane was in range.
template <Shuffle MODE, bool HAS_FLAG>
void shuffle(Warp& warp) {
    Register values;
    std::memcpy(values, warp[1 + HAS_FLAG], sizeof values);
    FOR_LANES(lane, warp.active) {
        int own = lane, step = warp[2 + HAS_FLAG][lane] % LANES, control = warp[3 + HAS_FLAG][lane];
        int segment = control >> 8 & 31, first = own & segment, limit = first | (control & 31 & ~segment);
        int source = MODE == UP          ? own - step
                     : MODE == DOWN      ? own + step
                     : MODE == BUTTERFLY ? own ^ step
                                         : first | (step & ~segment);
        bool is_in_range = MODE == UP ? source >= limit : source <= limit;
        if (!is_in_range) source = own;
        warp[0][lane] = warp.active >> source & 1 ? u32(values[source]) : 0x01010101u * POISON;
        if (HAS_FLAG) warp[1][lane] = is_in_range;
    }
}

template <Shuffle MODE>
void define_shuffle(const string& mode) {
    define("shfl." + mode + ".b32 r,r,r,r,r", shuffle<MODE, false>, COLLECTIVE);
    define("shfl." + mode + ".b32 {2},r,r,r,r", shuffle<MODE, true>, COLLECTIVE);
}

template <class T, class Function>
void define_reduction(const string& operation, Function) {
    auto reduce = [](Warp& warp) {
        Register values;
        std::memcpy(values, warp[1], sizeof values);
        FOR_LANES(lane, warp.active) {
            T total = values[lane];
            FOR_LANES(other, warp.active & warp[2][lane] & ~(1u << lane))
                total = Function{}(total, T(values[other]));
            warp[0][lane] = total;
        }
    };
    define("redux." + operation + " r,r,r", reduce, COLLECTIVE);
}

// The matrices are 8 x 8 elements of 16 bits. Lane 8m + i gives the address of row i of matrix m,
// and each lane holds two neighboring elements of every matrix.
using MatrixRow = std::array<u16, 8>;

template <bool TRANSPOSED>
u16& element_of(MatrixRow* matrix, int lane, int half) {
    int row = lane / 4, column = lane % 4 * 2 + half;
    return TRANSPOSED ? matrix[column][row] : matrix[row][column];
}

template <int COUNT, bool TRANSPOSED>
void load_matrices(Warp& warp) {
    MatrixRow rows[8 * COUNT];
    for (int i = 0; i < 8 * COUNT; i++) rows[i] = load<MatrixRow>(warp, i, warp[COUNT][i] + warp[COUNT + 1][i]);
    for (int m = 0; m < COUNT; m++)
        for (int lane = 0; lane < LANES; lane++)
            warp[m][lane] = element_of<TRANSPOSED>(rows + 8 * m, lane, 0) |
                            u32(element_of<TRANSPOSED>(rows + 8 * m, lane, 1)) << 16;
}

template <int COUNT, bool TRANSPOSED>
void store_matrices(Warp& warp) {
    MatrixRow rows[8 * COUNT];
    for (int m = 0; m < COUNT; m++)
        for (int lane = 0; lane < LANES; lane++)
            for (int half : {0, 1})
                element_of<TRANSPOSED>(rows + 8 * m, lane, half) = warp[2 + m][lane] >> 16 * half;
    for (int i = 0; i < 8 * COUNT; i++) store(warp, i, warp[0][i] + warp[1][i], rows[i]);
}

template <int COUNT>
void define_matrix_transfers() {
    string count = std::to_string(COUNT), values = COUNT > 1 ? "{" + count + "}" : "r";
    string plain = ".m8n8.x" + count + ".b16 ", transposed = ".m8n8.x" + count + ".trans.b16 ";
    define("ldmatrix" + plain + values + ",[]", load_matrices<COUNT, false>, COLLECTIVE);
    define("ldmatrix" + transposed + values + ",[]", load_matrices<COUNT, true>, COLLECTIVE);
    define("stmatrix" + plain + "[]," + values, store_matrices<COUNT, false>, COLLECTIVE);
    define("stmatrix" + transposed + "[]," + values, store_matrices<COUNT, true>, COLLECTIVE);
}

}  // namespace

void define_collectives() {
    define_shuffle<UP>("up");
    define_shuffle<DOWN>("down");
    define_shuffle<BUTTERFLY>("bfly");
    define_shuffle<INDEX>("idx");
    for_types<u32, s32>([]<class T> {
        define_reduction<T>("add" + suffix<T>(), [](T a, T b) { return a + b; });
        define_reduction<T>("min" + suffix<T>(), [](T a, T b) { return std::min(a, b); });
        define_reduction<T>("max" + suffix<T>(), [](T a, T b) { return std::max(a, b); });
    });
    define_matrix_transfers<1>();
    define_matrix_transfers<2>();
    define_matrix_transfers<4>();
    define("bar.warp r", [](Warp&) {}, COLLECTIVE);
}
