// Two accesses race if one writes and nothing orders them: they are in different blocks, or in
// different warps with no barrier between them. Atomics do not race with each other, and neither
// do stores of the same value.
#include "memory.h"

#include <algorithm>
#include <vector>

Counts counts;

namespace {

constexpr u32 WORD = 4;
constexpr u8 SEVERAL_WARPS = 255;

// Time advances with each block and each barrier, and is never reset.
u64 now, launch_began, block_began;
Memory memory;
std::vector<u8> shared_memory;
Span last_allocation;

// The accesses of one kind to a word.
struct Record {
    u64 time : 48;
    u64 warp : 8;
    u64 bytes : 4;  // a bit for each
    u64 is_atomic : 1;

    bool is_unordered(u32 other_warp, u64 since) const {
        return time >= since && (time < block_began || (time == now && warp != other_warp));
    }
};

// Words share the entries of the table, so a race over a long distance can be missed.
struct History {
    u64 word;
    Record read, write;
};
std::vector<History> global_history(1 << 19), shared_history(1 << 16);

[[noreturn]] void refuse(const string& what, u64 address) {
    char digits[20];
    snprintf(digits, sizeof digits, "%#lx", address);
    throw Fault{what + " at " + digits};
}

void check_word(u32 warp, u64 address, u32 size, Access kind, bool changes) {
    bool is_shared = address < LOCAL_WINDOW;
    auto& table = is_shared ? shared_history : global_history;
    u64 word = address / WORD, since = is_shared ? block_began : launch_began;
    u32 bytes = ((1 << size) - 1) << address % WORD;
    History& history = table[word & (table.size() - 1)];
    if (history.word != word) history = {word, {}, {}};
    Record &read = history.read, &write = history.write;

    if (write.bytes & bytes && write.is_unordered(warp, since)) {
        if (kind == READ) refuse("race: read after write", address);
        if (kind == ATOMIC ? !write.is_atomic : changes) refuse("race: write after write", address);
    }
    if (kind != READ && read.bytes & bytes && read.is_unordered(warp, since))
        refuse("race: write after read", address);

    Record& record = kind == READ ? read : write;
    if (kind == READ && record.is_unordered(warp, since) && record.bytes & bytes) {
        // The earlier read must stay on record, since a write may yet race with it.
        record.bytes &= bytes;
        record.warp = SEVERAL_WARPS;
    } else {
        bool continues = record.time == now && record.warp == warp;
        record = {now, warp, bytes | (continues ? u32(record.bytes) : 0), kind == ATOMIC};
    }
}

bool holds(const Span& span, u64 address, u32 size) {
    return span.start <= address && address < span.stop && size <= span.stop - address;
}

u8* in_global_memory(u64 address, u32 size, Access kind) {
    if (!holds(last_allocation, address, size)) {
        const Span* end = memory.allocations + memory.n_allocations;
        auto found = std::find_if(memory.allocations, end, [&](auto& s) { return holds(s, address, size); });
        if (found == end) refuse(kind == READ ? "read out of bounds" : "write out of bounds", address);
        last_allocation = *found;
    }
    if (kind == ATOMIC) counts.atomics++;
    else (kind == READ ? counts.bytes_read : counts.bytes_written) += size;
    return reinterpret_cast<u8*>(address);
}

}  // namespace

void begin_launch(const Memory& given) {
    memory = given;
    launch_began = now + 1;
    last_allocation = {};
    counts = {};
}

void begin_block() {
    block_began = ++now;
    shared_memory.assign(memory.shared_bytes, POISON);
}

void pass_barrier() {
    now++;
    counts.barriers++;
}

u8* access(const Warp& warp, int lane, u64 address, u32 size, Access kind, const void* stored) {
    if (address & (size - 1)) refuse("misaligned access", address);
    auto is_in = [&](u64 window, u64 bytes) { return holds({window, window + bytes}, address, size); };
    if (kind == READ && is_in(PARAMETER_WINDOW, memory.parameter_bytes))
        return memory.parameters + (address - PARAMETER_WINDOW);
    if (is_in(LOCAL_WINDOW, memory.local_bytes))
        return warp.local_memory + lane * memory.local_bytes + (address - LOCAL_WINDOW);

    u8* place = is_in(SHARED_WINDOW, memory.shared_bytes) ? &shared_memory[address - SHARED_WINDOW]
                                                          : in_global_memory(address, size, kind);
    if (memory.checks_races) {
        bool changes = kind == WRITE && std::memcmp(place, stored, size);
        for (u32 at = 0; at < size; at += WORD)
            check_word(warp.index, address + at, std::min(size, WORD), kind, changes);
    }
    return place;
}
