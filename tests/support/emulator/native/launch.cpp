// Runs a kernel: one block after another, and within a block each warp up to the next barrier.
// Both orders are shuffled.
#include <algorithm>
#include <numeric>
#include <random>
#include <unordered_map>
#include <vector>

#include "memory.h"

// These two have the same fields in `decoder.py`.
struct Instruction {
    Handler handler;
    Flow flow;
    s32 first_operand;
    s32 guard;  // a register, or -1
    s32 is_guard_negated;
};

struct Launch {
    const Instruction* instructions;
    const s32* operands;
    const u64* initial_values;  // of the registers
    u8* was_run;                // for each instruction
    s64 n_registers;
    u32 grid[3], block[3];
    Memory memory;
};

namespace {

// The first registers, as `decoder.py` numbers them.
enum Special { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANEID = 12, WARPID = 13 };

std::unordered_map<string, Instruction> definitions;
s32 current_instruction;

// Lanes that are at the same instruction.
struct Path {
    s32 next;
    Mask lanes;
    Flow waits_at = NEXT;
};

struct RunningWarp : Warp {
    std::vector<Path> paths;

    Mask lanes_for(const Instruction& instruction, Mask lanes) const {
        if (instruction.guard < 0) return lanes;
        Mask holds = 0;
        for (int lane = 0; lane < LANES; lane++) holds |= Mask(registers[instruction.guard][lane] & 1) << lane;
        return lanes & (instruction.is_guard_negated ? ~holds : holds);
    }

    void add(Path path) {
        if (!path.lanes) return;
        for (Path& other : paths)
            if (other.next == path.next && (other.waits_at == BARRIER) == (path.waits_at == BARRIER)) {
                other.lanes |= path.lanes;
                return;
            }
        paths.push_back(path);
    }

    // The earliest path goes first, so that lanes meet again after a branch.
    void run_to_barrier(const Launch& launch) {
        auto rank = [](const Path& path) { return std::pair(path.waits_at, path.next); };
        while (!paths.empty()) {
            auto first = std::ranges::min_element(paths, {}, rank);
            if (first->waits_at == BARRIER) return;
            Path path = *first;
            paths.erase(first);
            follow(launch, path);
        }
    }

    // Runs a path until its lanes part or stop. Beside other paths it takes only one step.
    void follow(const Launch& launch, Path path) {
        do {
            const Instruction& instruction = launch.instructions[current_instruction = path.next];
            if (instruction.flow == COLLECTIVE && !paths.empty() && path.waits_at != COLLECTIVE)
                return add({path.next, path.lanes, COLLECTIVE});
            operands = launch.operands + instruction.first_operand;
            active = lanes_for(instruction, path.lanes);
            counts.instructions++;
            launch.was_run[path.next] = true;
            path = {path.next + 1, path.lanes};
            if (!active) continue;
            if (instruction.handler) {
                instruction.handler(*this);
                continue;
            }
            if (instruction.flow == BRANCH) add({s32((*this)[0][0]), active});
            if (instruction.flow == BARRIER) add({path.next, active, BARRIER});
            return add({path.next, path.lanes & ~active});
        } while (paths.empty());
        add(path);
    }
};

void set_coordinates(Warp& warp, int lane, Special first, u64 index, const u32* sizes) {
    for (int axis = 0; axis < 3; index /= sizes[axis++]) {
        warp.registers[first + axis][lane] = index % sizes[axis];
        warp.registers[first + 3 + axis][lane] = sizes[axis];
    }
}

void run_block(const Launch& launch, std::vector<RunningWarp>& warps, u32 block, std::mt19937& random) {
    u32 n_threads = launch.block[0] * launch.block[1] * launch.block[2];
    begin_block();
    for (RunningWarp& warp : warps) {
        u32 n_lanes = std::min<u32>(n_threads - warp.index * LANES, LANES);
        for (u32 lane = 0; lane < n_lanes; lane++) {
            set_coordinates(warp, lane, TID, warp.index * LANES + lane, launch.block);
            set_coordinates(warp, lane, CTAID, block, launch.grid);
            warp.registers[LANEID][lane] = lane;
            warp.registers[WARPID][lane] = warp.index;
        }
        warp.paths = {{0, ALL_LANES >> (LANES - n_lanes)}};
    }
    while (true) {
        std::ranges::shuffle(warps, random);
        for (RunningWarp& warp : warps) warp.run_to_barrier(launch);
        if (std::ranges::all_of(warps, [](auto& warp) { return warp.paths.empty(); })) return;
        pass_barrier();
        for (RunningWarp& warp : warps)
            for (Path& path : warp.paths) path.waits_at = NEXT;
    }
}

void run_grid(const Launch& launch, u32 seed) {
    static std::vector<u64> registers;
    u32 n_warps = (launch.block[0] * launch.block[1] * launch.block[2] + LANES - 1) / LANES;
    u64 n_values = launch.n_registers * LANES, local_bytes = launch.memory.local_bytes * LANES;
    registers.resize(std::max(registers.size(), n_warps * n_values));
    std::vector<u8> local_memory(n_warps * local_bytes, POISON);
    std::vector<RunningWarp> warps(n_warps);
    for (u32 index = 0; index < n_warps; index++) {
        Warp& warp = warps[index];
        warp.registers = reinterpret_cast<Register*>(&registers[index * n_values]);
        warp.local_memory = local_memory.data() + index * local_bytes;
        warp.index = index;
        for (s64 r = 0; r < launch.n_registers; r++) std::fill_n(warp.registers[r], LANES, launch.initial_values[r]);
    }

    std::mt19937 random(seed);
    std::vector<u32> blocks(u64(launch.grid[0]) * launch.grid[1] * launch.grid[2]);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random);
    begin_launch(launch.memory);
    for (u32 block : blocks) run_block(launch, warps, block, random);
}

void define_all() {
    define_arithmetic();
    define_conversions();
    define_data_movement();
    define_collectives();
    define_tensor_cores();
    define("bra r", nullptr, BRANCH);
    define("bar r", nullptr, BARRIER);
    define("barrier r", nullptr, BARRIER);
    define("ret ", nullptr, EXIT);
    define("exit ", nullptr, EXIT);
    define("trap ", [](Warp&) { throw Fault{"trap"}; });
}

}  // namespace

void define(const string& form, Handler handler, Flow flow) {
    definitions[form] = {handler, flow};
}

// Returns null for an unknown form.
extern "C" const Instruction* look_up(const char* form) {
    if (definitions.empty()) define_all();
    auto found = definitions.find(form);
    return found == definitions.end() ? nullptr : &found->second;
}

// Returns null, or else the fault, with its instruction in `stopped_at`.
extern "C" const char* run(const Launch* launch, u32 seed, Counts* counted, s32* stopped_at) {
    static string message;
    try {
        run_grid(*launch, seed);
    } catch (const Fault& fault) {
        *stopped_at = current_instruction;
        return (message = fault.message).c_str();
    }
    *counted = counts;
    return nullptr;
}
