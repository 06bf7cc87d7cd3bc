// Every access to memory, with its checks of bounds, alignment and races.
#pragma once

#include "warp.h"

// Global addresses are the host's own. The other spaces have windows below them.
constexpr u64 SHARED_WINDOW = 1 << 24, LOCAL_WINDOW = 2 << 24, PARAMETER_WINDOW = 3 << 24;

enum Access : u8 { READ, WRITE, ATOMIC };

struct Span {
    u64 start, stop;
};

// What a launch has done. `decoder.py` has the same fields.
struct Counts {
    u64 instructions;  // one for a whole warp
    u64 barriers;
    u64 bytes_read, bytes_written;  // of global memory
    u64 atomics;
    u64 atomic_sectors;  // the runs of 32 bytes that each warp's atomics touch
};

struct Memory {
    const Span* allocations;  // that the kernel was given
    s64 n_allocations;
    u8* parameters;
    u64 parameter_bytes, shared_bytes, local_bytes;
    bool checks_races;
};

extern Counts counts;

void begin_launch(const Memory& memory);
void begin_block();
void pass_barrier();

// Returns where the bytes are. A write passes the bytes that it is about to store.
u8* access(const Warp& warp, int lane, u64 address, u32 size, Access kind, const void* stored = nullptr);

template <class T>
T load(const Warp& warp, int lane, u64 address) {
    T value;
    std::memcpy(&value, access(warp, lane, address, sizeof value, READ), sizeof value);
    return value;
}

template <class T>
void store(const Warp& warp, int lane, u64 address, const T& value) {
    std::memcpy(access(warp, lane, address, sizeof value, WRITE, &value), &value, sizeof value);
}
