// Moves between registers, loads, stores and atomics.
#include <algorithm>
#include <array>

#include "memory.h"

namespace {

constexpr u64 SECTOR = 32;

u64 address_at(const Warp& warp, int operand, int lane) {
    return warp[operand][lane] + warp[operand + 1][lane];
}

// Returns all the suffixes that mean an unsigned T when it is only moved.
template <class T>
std::array<string, 3> names_of() {
    return {suffix<T>(), untyped_suffix<T>(), ".f" + std::to_string(8 * sizeof(T))};
}

template <class T>
void define_moves(const string& t) {
    elementwise<T, T>("mov" + t, [](T a) { return a; });
    elementwise<T, T, T, bool>("selp" + t, [](T a, T b, bool takes_a) { return takes_a ? a : b; });
}

template <class Whole, class Part>
void define_packing() {
    constexpr int COUNT = sizeof(Whole) / sizeof(Part), BITS = 8 * sizeof(Part);
    string opcode = "mov" + untyped_suffix<Whole>(), vector = "{" + std::to_string(COUNT) + "}";
    define(opcode + " r," + vector, [](Warp& warp) {
        FOR_LANES(lane, warp.active) {
            u64 whole = 0;
            for (int i = 0; i < COUNT; i++) whole |= u64(Part(warp[1 + i][lane])) << BITS * i;
            warp[0][lane] = whole;
        }
    });
    define(opcode + " " + vector + ",r", [](Warp& warp) {
        FOR_LANES(lane, warp.active) {
            u64 whole = warp[COUNT][lane];
            for (int i = 0; i < COUNT; i++) warp[i][lane] = Part(whole >> BITS * i);
        }
    });
}

template <class T, int COUNT>
void define_transfers(const string& t) {
    using Vector = std::array<T, COUNT>;
    string count = std::to_string(COUNT);
    string type = (COUNT > 1 ? ".v" + count : "") + t, values = COUNT > 1 ? "{" + count + "}" : "r";
    define("ld" + type + " " + values + ",[]", [](Warp& warp) {
        FOR_LANES(lane, warp.active) {
            auto vector = load<Vector>(warp, lane, address_at(warp, COUNT, lane));
            for (int i = 0; i < COUNT; i++) warp[i][lane] = vector[i];
        }
    });
    define("st" + type + " []," + values, [](Warp& warp) {
        FOR_LANES(lane, warp.active) {
            Vector vector;
            for (int i = 0; i < COUNT; i++) vector[i] = warp[2 + i][lane];
            store(warp, lane, address_at(warp, 0, lane), vector);
        }
    });
}

// The address is operand AT. Before it, `atom` has a place for the old value.
template <class T, class Function, int AT, int N_INPUTS>
void run_atomic(Warp& warp) {
    u64 sectors[LANES];
    int n_sectors = 0;
    FOR_LANES(lane, warp.active) {
        u64 address = address_at(warp, AT, lane), old = 0;
        u8* place = access(warp, lane, address, sizeof(T), ATOMIC);
        std::memcpy(&old, place, sizeof(T));
        auto first = from_bits<T>(warp[AT + 2][lane]), last = from_bits<T>(warp[AT + 1 + N_INPUTS][lane]);
        u64 updated = to_bits<T>(Function{}(from_bits<T>(old), first, last));
        std::memcpy(place, &updated, sizeof(T));
        if (AT) warp[0][lane] = old;
        if (address >= LOCAL_WINDOW) sectors[n_sectors++] = address / SECTOR;
    }
    std::sort(sectors, sectors + n_sectors);
    counts.atomic_sectors += std::unique(sectors, sectors + n_sectors) - sectors;
}

template <class T, class Function>
void define_atomic(const string& operation, Function) {
    define("atom." + operation + " r,[],r", run_atomic<T, Function, 1, 1>);
    define("red." + operation + " [],r", run_atomic<T, Function, 0, 1>);
}

void define_atomics() {
    for_types<u32, u64, s32, s64, float, double>([]<class T> {
        define_atomic<T>("add" + suffix<T>(), [](T old, T a, T) { return old + a; });
    });
    for_types<u32, u64, s32, s64>([]<class T> {
        define_atomic<T>("min" + suffix<T>(), [](T old, T a, T) { return std::min(old, a); });
        define_atomic<T>("max" + suffix<T>(), [](T old, T a, T) { return std::max(old, a); });
    });
    for_types<u32, u64>([]<class T> {
        string t = untyped_suffix<T>();
        define_atomic<T>("exch" + t, [](T, T a, T) { return a; });
        auto swap = [](T old, T expected, T a) { return old == expected ? a : old; };
        define("atom.cas" + t + " r,[],r,r", run_atomic<T, decltype(swap), 1, 2>);
    });
}

// Copies at once, which is the earliest that a card may. Bytes that are not read become zero.
template <int READ_SIZE_OPERAND>
void copy_to_shared(Warp& warp) {
    FOR_LANES(lane, warp.active) {
        u8 bytes[16] = {};
        u32 size = warp[4][lane], n_read = warp[READ_SIZE_OPERAND][lane];
        if (n_read) std::memcpy(bytes, access(warp, lane, address_at(warp, 2, lane), size, READ), n_read);
        std::memcpy(access(warp, lane, address_at(warp, 0, lane), size, WRITE, bytes), bytes, size);
    }
}

}  // namespace

void define_data_movement() {
    for_types<u8, u16, u32, u64, s8, s16, s32, s64>([]<class T> {
        for (const string& t : names_of<T>()) {
            if (std::is_signed_v<T> && t != suffix<T>()) continue;
            define_moves<T>(t);
            define_transfers<T, 1>(t);
            define_transfers<T, 2>(t);
            define_transfers<T, 4>(t);
        }
    });
    define_moves<bool>(".pred");
    define_packing<u16, u8>();
    define_packing<u32, u8>();
    define_packing<u32, u16>();
    define_packing<u64, u16>();
    define_packing<u64, u32>();
    // An address means the same in every space.
    for (string opcode : {"cvta.u64", "cvta.to.u64"}) elementwise<u64, u64>(opcode, [](u64 a) { return a; });

    define_atomics();
    define("cp.async [],[],r", copy_to_shared<4>);
    define("cp.async [],[],r,r", copy_to_shared<5>);
    for (string form : {"cp.async.commit_group ", "cp.async.wait_group r", "cp.async.wait_all ",
                        "fence.proxy.async "})
        define(form, [](Warp&) {});
}
